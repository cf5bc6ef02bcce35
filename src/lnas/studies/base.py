"""What all studies share. Each part of a study is a run in a folder of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

from lnas import pipeline
from lnas.core.summary import Summary
from lnas.methods.problem import Problem

HEADLINE = ["architecture", "channels", "cells", "params", "macs", "task", "metric", "metrics", "valid", "test"]
HEADLINE += ["measured", "valid_examples", "test_examples", "world_size"]


class Study(ABC):
    needs_data: ClassVar[bool] = False
    """Whether it needs the data even where a table scores the candidates."""

    @abstractmethod
    def check(self, problem: Problem) -> None:
        """Raise InputError for whatever would stop the study later."""

    @abstractmethod
    def conduct(self, problem: Problem) -> Summary: ...

    def run(self, problem: Problem) -> Summary:
        return pipeline.conclude(problem, partial(self.conduct, problem))


def part(problem: Problem, name: str, **changes: Any) -> Problem:
    return problem.part(name, export=replace(problem.settings.export, pt2=False, onnx=False, report=False), **changes)


def headline(title: str, summaries: Sequence[Summary]) -> Summary:
    """A study's own architecture is that of its best part by validation."""
    best = max(summaries, key=lambda summary: summary.merit)
    return Summary(method=title, **{name: getattr(best, name) for name in HEADLINE})
