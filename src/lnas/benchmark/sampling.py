"""Images scored against estimator error, on a finished search's supernet: `python -m lnas.benchmark.sampling <run>`.

Error is the expected squared distance from Algorithm 1 with many independent permutations of 1,024 images, so bias
counts. That reference's own variance is subtracted.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

from lnas.report.text import table
from lnas.runs import build, config, terminal
from lnas.runs.request import Request
from lnas.training import checkpoints
from lnas.training.shapley import Shapley, ShapleyUpdate
from lnas.training.supernet import SupernetModule

BLURRED = Shapley(smoothing=0.25, reach=1, pooling=False, renormalise=False)
"""The default sampling on the paper's game, since only estimates of one game can be compared."""
PAPER = replace(BLURRED, permutations=10, batch_size=1024, sampling="independent", smoothing=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--reference", type=int, default=60, help="permutations of the reference")
    parser.add_argument("--repeats", type=int, default=8)
    parser.add_argument("--also", nargs="*", default=[], metavar="PERMUTATIONS,IMAGES,SMOOTHING")
    arguments = parser.parse_args()
    terminal.set_up_logging()
    method, run = build.prepare(Request(config.load(arguments.run), arguments.run, resumes=True))
    if not isinstance(method, Shapley):
        parser.error("the run must be one of Shapley-NAS")
    module = SupernetModule(run.space, run.proxy.task)
    module.load_state_dict(checkpoints.load(arguments.run / "checkpoints" / "search.ckpt")["state_dict"])
    module.trainer = replace(run.fitter, folder=None).trainer("sampling")

    paper = replace(PAPER, threshold=method.threshold, statistics=method.statistics)
    many = replace(paper, permutations=arguments.reference)
    reference, counts = ShapleyUpdate(many, run.proxy.valid).estimate(module, epoch=1000)
    noise, share = float(np.square(reference.stderr).sum()), paper.permutations / many.permutations
    paper_images, paper_error = counts["images"] * share, noise / share
    print(f"{counts['removals']:.1f} of {len(reference.values)} removals survive truncation.")
    print(f"The paper's sampling scores {paper_images:,.0f} images for an error of {paper_error:.3g}.", flush=True)

    default = replace(BLURRED, threshold=paper.threshold, statistics=paper.statistics)
    others = [text.split(",") for text in arguments.also]
    rows = []
    for settings in [default, *(replace(default, permutations=m, batch_size=b, smoothing=s) for m, b, s in others)]:
        update = ShapleyUpdate(settings, run.proxy.valid)
        estimates = [update.estimate(module, epoch=1001 + repeat) for repeat in range(arguments.repeats)]
        values = np.array([estimate.values for estimate, _ in estimates])
        error = float(np.square(values - reference.values).sum(1).mean()) - noise
        rows.append(
            {"Permutations": settings.permutations, "Images each": settings.batch_size, "Smoothing": settings.smoothing}
            | {"Fewer images, ×": paper_images / float(np.mean([counts["images"] for _, counts in estimates]))}
            | {"Error / paper's": error / paper_error}
            | {"Of which bias": (error - float(values.var(0, ddof=1).sum())) / paper_error}
        )
    print(table(rows))


if __name__ == "__main__":
    main()
