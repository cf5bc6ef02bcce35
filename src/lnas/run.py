"""The command line: `python -m lnas.run`, or `lnas`."""

import sys
from pathlib import Path

import hydra

from lnas.cli import sweep
from lnas.cli.arguments import normalise
from lnas.cli.execute import execute
from lnas.runs import terminal


def main() -> None:
    sys.path.append(str(Path.cwd()))  # So that `lnas` finds a user's package wherever `python -m` would.
    if sys.argv[1:2] == ["predict"]:
        from lnas import predict  # It imports torch, which --help need not wait for.

        return predict.main(sys.argv[2:])
    terminal.print_any_text()
    sys.argv[1:] = normalise(sys.argv[1:])
    finished = True
    try:
        hydra.main("pkg://lnas.conf", "config", "1.3")(execute)()
    finally:
        while sweep.Watcher.folders:
            finished = sweep.summarise(sweep.Watcher.folders.pop())
    if not finished:
        sys.exit(terminal.FAILED)


if __name__ == "__main__":
    main()
