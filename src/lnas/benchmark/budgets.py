"""Whether budgets hold: `python -m lnas.benchmark.budgets FOLDER setting ...`, with the data among the settings.

Each run is short. Its file is measured by a process that has ONNX Runtime and nothing of lnas.
"""

import argparse
import subprocess
import sys
from pathlib import Path

from lnas.benchmark.quality import Runs
from lnas.report.text import table
from lnas.runs import terminal

OUTSIDE = """
import statistics, sys, time, numpy, onnxruntime
options, medians = onnxruntime.SessionOptions(), {path: [] for path in sys.argv[1:]}
options.intra_op_num_threads = 1
for path in sys.argv[1:] * 30:
    session = onnxruntime.InferenceSession(path, options)
    feed, calls = {"images": numpy.random.rand(1, *session.get_inputs()[0].shape[1:]).astype("float32")}, []
    for _ in range(100):
        started = time.perf_counter()
        session.run(None, feed)
        calls.append(time.perf_counter() - started)
    medians[path].append(1e3 * statistics.median(calls))
for own in medians.values():
    print(min(own), statistics.median(own))
"""
"""Thirty passes over all the files. A shared machine's speed swings, so it gives the quietest and the usual."""
SHORT = "retrain.epochs=1 export.report=false trainer.max_epochs=1 trainer.limit_train_batches=3"
CANDIDATES, SUPERNET = "evaluator.queries=3", "shapley.permutations=2"
CASES = [
    f"budget.latency=0.05ms {CANDIDATES}",
    f"budget.latency=0.3ms {CANDIDATES} export.int8=true",
    f"budget.bytes=30kB {CANDIDATES}",
    f"budget.bytes=30kB budget.latency=0.1ms {CANDIDATES} export.int8=true",
    f"budget.latency=0.2ms budget.params=20k method=random {CANDIDATES}",
    f"budget.bytes=300kB budget.macs=2M method=regularised {CANDIDATES}",
    f"budget.latency=0.15ms method=shapley {SUPERNET}",
    "budget.bytes=100kB method=darts export.int8=true",
    "budget.latency=0.5ms budget.bytes=500kB method=naswot method.samples=3",
    f"budget.latency=0.3ms {CANDIDATES} shortlist.size=2 shortlist.combine=vote",
    f"space=darts budget.latency=1.5ms {SUPERNET}",
    "architecture=darts_v2 budget.bytes=150kB",
    f"space=nb201 budget.latency=0.4ms {SUPERNET}",
    f"space=nb201 method=random budget.bytes=60kB {CANDIDATES} export.int8=true",
    f"space=mobilenet budget.latency=0.25ms budget.bytes=400kB {SUPERNET}",
    f"space=pnas method=pnas pnas.surrogate_steps=5 budget.latency=1ms {CANDIDATES}",
    f"space=dense method=divs_evolution budget.bytes=80kB {CANDIDATES}",
    f"space=pretrained budget.latency=0.5ms screen.size=2 {SUPERNET}",
    f"space=pretrained budget.bytes=150kB screen.size=1 {SUPERNET} export.int8=true",
    f"space=pretrained budget.latency=0.3ms budget.bytes=300kB method=random {CANDIDATES}",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    arguments = parser.parse_intermixed_args()
    terminal.set_up_logging()
    runs, rows = Runs(arguments.folder, [*arguments.settings, *SHORT.split()]), []
    results = [runs.finish(str(number), *case.split()) for number, case in enumerate(CASES)]
    paths = [runs.folder / str(number) / "model.onnx" for number in range(len(CASES))]
    timed = subprocess.run([sys.executable, "-c", OUTSIDE, *paths], check=True, capture_output=True, text=True)
    for case, result, path, line in zip(CASES, results, paths, timed.stdout.splitlines(), strict=True):
        (quietest, usual), limits = map(float, line.split()), result.budget or {}
        found = {"latency": quietest, "bytes": path.stat().st_size, "params": result.params, "macs": result.macs}
        shares = {name: (found[name] or 0) / limit for name, limit in limits.items()}
        used = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        rows.append({"Settings": case, "Share of each limit": used, "Held": max(shares.values()) <= 1})
        rows[-1]["In the usual pass"] = f"{usual / limits['latency']:.0%}" if "latency" in limits else ""
    print(table(rows))


if __name__ == "__main__":
    main()
