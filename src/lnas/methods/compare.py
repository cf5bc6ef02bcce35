"""Did the search help? It is set against random search at equal cost and a plain ResNet of the same size."""

from bisect import bisect_right
from dataclasses import replace
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from lnas.core.errors import InputError
from lnas.core.settings import settings
from lnas.core.statistics import interval, percent
from lnas.methods import retraining
from lnas.methods.base import Search
from lnas.methods.context import Record, Run
from lnas.methods.evolution import RandomSearch
from lnas.methods.studies import Study
from lnas.nn.cost import Cost, count
from lnas.nn.resnet import resnet

MOST_QUERIES, WIDEST = 10_000, 512
SHALLOW_BELOW = 100_000
"""A smaller ResNet gets one block a stage, not three, so that it is not left too narrow."""


@settings
class Compare(Study):
    search: Search
    seeds: Annotated[int, Field(ge=2)] = 3

    def needs_data(self, run: Run) -> bool:
        return True

    def check(self, run: Run) -> None:
        if run.data.modality != "images" or run.looks_up or run.settings.retrain.epochs == 0:
            raise InputError(
                "experiment=compare trains on images: it needs evaluator=train and retrain.epochs above 0."
            )
        self.search.check(run)
        if run.data.test is None:
            raise InputError("experiment=compare needs a test split.")

    def result(self, run: Run) -> Record:
        s, arms = run.settings, dict[str, list[Record]]()
        for seed in range(s.seed, s.seed + self.seeds):
            export = replace(s.export, onnx=s.export.onnx is True)  # It is slow, so `auto` leaves it out.
            searched = self.search(run.child(f"search-{seed}", seed=seed, export=export))
            # A supernet's epochs are not a candidate's, which come from pnas.proxy_epochs.
            trainer = s.trainer if "evaluated" in searched else s.trainer | {"max_epochs": None}
            evaluator = replace(s.evaluator, queries=MOST_QUERIES)
            part = self.part(run, f"random-{seed}", seed=seed, trainer=trainer, evaluator=evaluator, progress=False)
            # Candidates' seconds are summed over devices, and a supernet's are not.
            seconds = searched["search_seconds"] * (1 if "evaluated" in searched else searched["world_size"])
            random = RandomSearch(batch=searched["world_size"], seconds=seconds)(part)
            part = self.part(run, f"resnet-{seed}", seed=seed)
            plain = part.stage("result", partial(_resnet, part, searched["params"]))
            for arm in (searched, random, plain):
                arms.setdefault(arm["method"] if arm is not searched else "Search", []).append(arm)
        tests = {name: np.array([arm["test"] for arm in results]) for name, results in arms.items()}
        rows = [
            {
                "Method": name,
                "Test accuracy, %": percent(tests[name]),
                "Search minus it, points": "" if name == "Search" else percent(tests["Search"] - tests[name]),
                "Parameters": round(np.mean([arm["params"] for arm in results])),
                "Search seconds": round(np.mean([arm["search_seconds"] for arm in results]), 1),
            }
            for name, results in arms.items()
        ]
        conclusion = " ".join(verdict(tests["Search"] - tests[name], name) for name in tests if name != "Search")
        best = max(arms["Search"], key=lambda arm: arm["valid"] or 0)
        examples = best["test_examples"]
        return best | {
            "method": f"Comparison of {best['method']} with two baselines",
            "conclusion": conclusion,
            "tables": {f"Means and 95 % intervals over {self.seeds} seeds, on {examples:,} test examples": rows},
            "comparison": {name: values.tolist() for name, values in tests.items()},
        }


def verdict(gains: np.ndarray, baseline: str) -> str:
    mean, half = interval(gains)
    name = {"Random search": "random search", "ResNet": "the ResNet"}.get(baseline, baseline)
    if mean > (half or 0):
        return f"The search beat {name}."
    if mean < -(half or 0):
        return f"The search did not help: {name} was better."
    return f"The search did not measurably beat {name}."


def _resnet(run: Run, params: int) -> Record:
    task, blocks = run.data.task, 1 if params < SHALLOW_BELOW else 3

    def cost(width: int) -> Cost:
        with torch.random.fork_rng(devices=[]):
            return count(resnet(task, width, blocks), task)

    # The bound keeps the bisection from building networks far larger than the one that it looks for.
    widths = range(1, min(WIDEST, int((params / 100) ** 0.5)) + 2)
    width = max(1, bisect_right(widths, params, key=lambda width: cost(width).params))
    module = retraining.train(run, "retrain", partial(resnet, task, width, blocks))
    scores = {"valid": retraining.validate(run, module), **retraining.measure(run, module)}
    return {"method": "ResNet", "search_seconds": 0, **cost(width)._asdict(), **scores}
