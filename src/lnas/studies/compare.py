"""Did the search help? It is set against random search at equal cost and a plain ResNet of the same size."""

from bisect import bisect_right
from dataclasses import field, replace
from functools import partial
from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from lnas import pipeline
from lnas.core.errors import InputError
from lnas.core.settings import Count, settings
from lnas.core.statistics import interval
from lnas.core.summary import Summary, oriented
from lnas.methods import retraining, summarising
from lnas.methods.base import Search
from lnas.methods.evolution import RandomSearch
from lnas.methods.problem import PROXY_EPOCHS, Problem
from lnas.methods.supernet_search import ShapleyNas
from lnas.nn.cost import Cost, count
from lnas.nn.resnet import resnet
from lnas.report.text import mean_text, metric_title
from lnas.studies.base import Study, part

MOST_QUERIES, WIDEST = 10_000, 512
SHALLOW_BELOW = 100_000
"""A smaller ResNet gets one block a stage, not three, so that it is not left too narrow."""


@settings
class Compare(Study):
    """Runs `search` and both baselines for each seed, and compares their test metrics."""

    needs_data = True

    search: Search = field(default_factory=ShapleyNas)
    seeds: Annotated[int, Field(ge=2)] = 3
    proxy_epochs: Count = PROXY_EPOCHS
    """That random search trains each candidate for."""

    def check(self, problem: Problem) -> None:
        if problem.data.modality != "images" or problem.looks_up or problem.settings.retrain.epochs == 0:
            raise InputError(
                "experiment=compare trains on images: it needs evaluator=train and retrain.epochs above 0."
            )
        pipeline.check(self.search, problem)
        if problem.data.test is None:
            raise InputError("experiment=compare needs a test split.")

    def conduct(self, problem: Problem) -> Summary:
        first, metric = problem.settings.seed, problem.task.metric
        by_seed = [self._arms(problem, seed) for seed in range(first, first + self.seeds)]
        arms = dict(zip(("Search", "Random search", "ResNet"), zip(*by_seed, strict=True), strict=True))
        tests = {name: np.array([run.headline("test") for run in runs], float) for name, runs in arms.items()}
        leads = {name: tests["Search"] - values for name, values in tests.items() if name != "Search"}
        rows = [
            {
                "Method": name,
                f"Test {metric_title(metric)}": mean_text(metric, tests[name]),
                "Search minus it": mean_text(metric, leads[name]) if name in leads else "",
                "Parameters": round(np.mean([run.params for run in runs])),
                "Search seconds": round(np.mean([run.search_seconds for run in runs]), 1),
            }
            for name, runs in arms.items()
        ]
        best = max(arms["Search"], key=lambda run: run.merit)
        title = f"Means and 95 % intervals over {self.seeds} seeds, on {best.test_examples:,} test examples"
        return best.updated(
            method=f"Comparison of {best.method} with two baselines",
            conclusion=" ".join(verdict(oriented(metric, 1) * lead, name) for name, lead in leads.items()),
            tables={title: rows},
            comparison={name: values.tolist() for name, values in tests.items()},
        )

    def _arms(self, problem: Problem, seed: int) -> tuple[Summary, Summary, Summary]:
        settings = problem.settings
        export = replace(settings.export, onnx=settings.export.onnx is True)  # It is slow, so `auto` leaves it out.
        searched = pipeline.run(self.search, problem.part(f"search-{seed}", seed=seed, export=export))
        trainer, seconds = settings.trainer, searched.search_seconds
        if searched.evaluated is None:
            # A supernet's epochs are not a candidate's, and its seconds are not summed over devices as theirs are.
            trainer, seconds = trainer | {"max_epochs": None}, seconds * searched.world_size
        sampler = RandomSearch(
            queries=MOST_QUERIES, batch=searched.world_size, seconds=seconds, proxy_epochs=self.proxy_epochs
        )
        random = pipeline.run(sampler, part(problem, f"random-{seed}", seed=seed, trainer=trainer, progress=False))
        plain = part(problem, f"resnet-{seed}", seed=seed)
        return searched, random, plain.store.stage("result", Summary, partial(_resnet, plain, searched.params or 0))


def verdict(gains: np.ndarray, baseline: str) -> str:
    mean, half = interval(gains)
    name = {"Random search": "random search", "ResNet": "the ResNet"}.get(baseline, baseline)
    if mean > (half or 0):
        return f"The search beat {name}."
    if mean < -(half or 0):
        return f"The search did not help: {name} was better."
    return f"The search did not measurably beat {name}."


def _resnet(problem: Problem, params: int) -> Summary:
    task, blocks = problem.task, 1 if params < SHALLOW_BELOW else 3

    def cost(width: int) -> Cost:
        with torch.random.fork_rng(devices=[]):
            return count(resnet(task, width, blocks), task)

    # The bound keeps the bisection from building networks far larger than the one that it looks for.
    widths = range(1, min(WIDEST, int((params / 100) ** 0.5)) + 2)
    width = max(1, bisect_right(widths, params, key=lambda width: cost(width).params))
    module = pipeline.train(problem, "retrain", partial(resnet, task, width, blocks))
    valid, test = retraining.validate(problem, module), pipeline.test(problem, module)
    return summarising.with_metrics(Summary(method="ResNet", **cost(width)._asdict()), problem, valid, test)
