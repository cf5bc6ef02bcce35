"""Write a run's model in another format: `lnas export <run folder> onnx`. It prints the file's path."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from lnas.core.errors import InputError, RunError
from lnas.result import Result
from lnas.runs import terminal


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="lnas export", description=__doc__)
    parser.add_argument("run", type=Path, help="a run's folder")
    parser.add_argument("target", nargs="?", default="onnx", help="onnx, pt2, or a new file that ends in either")
    parser.add_argument("--images", type=Path, help="what the file is compared with the model on, in place of noise")
    arguments = parser.parse_args(argv)
    terminal.print_any_text()
    try:
        if (path := Path(arguments.target).expanduser()).suffix and path.exists():
            raise InputError(f"{path} exists already. Choose another name, or delete it.")
        print(Result.open(arguments.run, {}).export(arguments.target, arguments.images))
    except InputError as error:
        parser.exit(terminal.REFUSED, f"Error: {error}\n")
    except (RunError, OSError, ValueError) as error:
        parser.exit(terminal.FAILED, f"Error: {error}\n")


if __name__ == "__main__":
    main()
