"""Score a run's model on other labelled images: `lnas evaluate <run folder> <data>`."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path

from lnas.core.errors import InputError
from lnas.report.text import metrics_table, table
from lnas.runs import build, terminal


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="lnas evaluate", description=__doc__)
    parser.add_argument("run", type=Path, help="a run's folder")
    parser.add_argument("data", type=Path, help="a labelled folder or an .npz file. Of several splits, the last counts")
    parser.add_argument("--json", action="store_true", help="print the metrics as result.json has them")
    arguments = parser.parse_args(argv)
    terminal.print_any_text()
    try:
        metrics = build.served(arguments.run, {}).evaluate(arguments.data).metrics
    except InputError as error:
        parser.exit(terminal.REFUSED, f"Error: {error}\n")
    print(json.dumps(metrics, indent=1) if arguments.json else table(metrics_table({"score": metrics})))


if __name__ == "__main__":
    main()
