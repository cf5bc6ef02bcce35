"""Each kind of task owns its head, loss, metrics and a coalition's worth. Nothing else asks which kind it is."""

from lnas.core.task import Task
from lnas.tasks.base import Objective
from lnas.tasks.multi_label import MultiLabel
from lnas.tasks.regression import Regression
from lnas.tasks.single_label import MOST_CLASSES, ManyClasses, SingleLabel

__all__ = ["Objective", "objective_of"]


def objective_of(task: Task) -> Objective:
    if task.kind == "single_label":
        return SingleLabel(task) if len(task.classes) <= MOST_CLASSES else ManyClasses(task)
    return {"multi_label": MultiLabel, "regression": Regression}[task.kind](task)
