"""Shapley values against magnitude pruning: `python -m lnas.benchmark.pretrained FOLDER setting ...`.

The settings are those of the command line. Both arms get the same budget, input, head and fine-tuning. Each run is an
ordinary one in FOLDER, so the same command continues after an interruption.
"""

import argparse
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn

import lnas
from lnas.core import storage
from lnas.core.architecture import Architecture
from lnas.core.settings import settings
from lnas.core.targets import fields_of
from lnas.nn.pruning.anatomy import Anatomy, Bundle
from lnas.nn.pruning.ranking import Ranking
from lnas.report.text import mean_text, table
from lnas.spaces.budget import Budget
from lnas.spaces.cut_sizer import CutSizer
from lnas.spaces.pretrained import PretrainedSpace

BLOCKS = 12
"""That magnitude pruning keeps. The whole network would be left with too few channels to be a rival."""


class ByMagnitude(Ranking):
    """The filters of the largest weights stay, and their readers are not refitted."""

    def order(self, bundle: Bundle) -> Tensor:
        weight = self.network.get_parameter(f"{bundle.writers[0].target}.weight")
        return weight.detach().abs().view(bundle.units, -1).sum(1).argsort(descending=True)

    def refitted(self, reader: fx.Node, layer: nn.Module, kept: Tensor) -> tuple[Tensor, Tensor]:
        weight = layer.get_parameter("weight").detach()
        return weight[:, kept], torch.zeros(len(weight))


@settings
class MagnitudeSpace(PretrainedSpace):
    def ranking(self, anatomy: Anatomy, images: Iterable[Tensor]) -> Ranking:
        return ByMagnitude(anatomy, images, adapts=True)


def even_cut(sizer: CutSizer) -> Architecture:
    """The same share of every block's hidden channels, to the eighth. The first blocks get what is left over."""
    space = sizer.space
    ends = [place for place, stop in enumerate(space.stops) if not stop.is_inside]
    side = space.decode(sizer.derive([0] * len(space.candidates.edges)))[0]
    stop, hidden = (
        ends[min(BLOCKS, len(ends)) - 1],
        {space.anatomy(None, space.search_side).carried.get(each.node) for each in space.stops if each.is_inside},
    )
    options = [sorted(filter(None, own.widths)) if own in hidden else [own.units] for own in space.bundles]
    widths = [own[0] for own in options]
    for _, place, width in sorted(
        (step, place, width) for place, own in enumerate(options) for step, width in enumerate(own)
    ):
        wider = [*widths[:place], width, *widths[place + 1 :]]
        if not sizer.admits(space.encode(side, stop, wider)):
            break
        widths = wider
    return space.encode(side, stop, widths)


def measure(folder: Path, arm: str, seed: int, overrides: list[str]) -> dict[str, Any]:
    """The CPU time runs from reading the data to the test score, and leaves out the exports and the report."""
    if not (path := folder / f"{arm}-{seed}.json").exists():
        quiet = ["progress=false", "export.pt2=false", "export.report=false"]
        call = lnas.compose("experiment=shapley_pretrained", *quiet, f"seed={seed}", *overrides)
        started = time.process_time()
        if arm == "magnitude":
            space, budget = MagnitudeSpace(**fields_of(call["space"])), call["budget"]
            assert isinstance(budget, Budget)
            call["data"] = call["data"].up_to(space.largest_side)
            cut = even_cut(CutSizer(space, call["data"].task, space.size, budget))
            call |= {"space": space, "method": None, "architecture": cut}
        result = lnas.search(**call, folder=folder / f"{arm}-{seed}")
        row = {"test": result.test, "params": result.params, "seconds": time.process_time() - started}
        storage.write_json(path, row)
    return storage.read_json(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1000, 1001, 1002])
    parser.add_argument("--arms", nargs="+", choices=["shapley", "magnitude"], default=["shapley", "magnitude"])
    given, rows = parser.parse_args(), []
    for arm in given.arms:
        runs = [measure(given.folder, arm, seed, given.settings) for seed in given.seeds]
        means = {name: round(np.mean([run[name] for run in runs])) for name in ("params", "seconds")}
        rows.append({"arm": arm, "test": mean_text("accuracy", np.array([run["test"] for run in runs]))} | means)
    print(table(rows))


if __name__ == "__main__":
    main()
