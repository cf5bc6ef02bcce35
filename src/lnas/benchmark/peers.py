"""The CPU engine beside the fastest other way to run the same network: eager or compiled, in 32 bits or in 16."""

import copy
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lnas.core.architecture import Architecture
from lnas.core.task import Task
from lnas.engine.executor import Executor
from lnas.methods.settings import Retrain
from lnas.nn.cost import count
from lnas.nn.network import Network
from lnas.spaces.base import Size, Space
from lnas.spaces.budget import Budget
from lnas.spaces.darts import DartsSpace
from lnas.spaces.dense import DenseSpace
from lnas.spaces.device import DeviceSpace
from lnas.spaces.device_sizer import DeviceSizer
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.nb201 import NB201Space
from lnas.spaces.pnas import PnasSpace
from lnas.spaces.pretrained import PretrainedSpace

Row = dict[str, Any]
Work = Callable[[nn.Module, Callable[[], Tensor]], Callable[[], object]]
"""From a model and a call of it, to what is timed."""

CLASSES, BATCH, ROUNDS = tuple("0123456789"), 64, 5
CELL_SIZES = (Size(12, 3), Size(24, 5), Size(48, 3))
"""They are shallow because `torch.compile` takes about half a minute for each cell."""
NB201 = "|nor_conv_3x3~0|+|nor_conv_3x3~0|nor_conv_3x3~1|+|skip_connect~0|nor_conv_3x3~1|nor_conv_1x1~2|"
TIMM = ("mobilenetv2_100", "mobilenetv3_large_100", "efficientnet_b0")
TIMM_SIDE = 96


def retraining() -> Iterator[Row]:
    for name, space, architecture, size, side in _networks():
        torch.manual_seed(0)
        task = Task((3, side, side), CLASSES)
        network = space.network(architecture, task, size)
        yield {"Retraining step": name, **race(network, copy.deepcopy(network), _step, side)}


def pretrained() -> Iterator[Row]:
    """Whole models, with every layer trained. The peers run timm's own module, and random weights serve both."""
    import timm

    task = Task((3, TIMM_SIDE, TIMM_SIDE), CLASSES)
    for name in TIMM:
        space = PretrainedSpace(model=name, sides=(TIMM_SIDE,), frozen=0)
        whole = space.encode(TIMM_SIDE, len(space.stops) - 1, [bundle.units for bundle in space.bundles])
        for title, work in (("fine-tuning", _step), ("scoring", _scoring)):
            torch.manual_seed(0)
            model = timm.create_model(name, num_classes=len(CLASSES))
            # lnas ends in a pool and a linear layer, so the peers are spared what MobileNetV3 has between them.
            if hasattr(model, "act2"):
                model.conv_head, model.classifier = nn.Identity(), nn.Linear(model.num_features, len(CLASSES))
            network = space.network(whole, task, space.largest)
            assert count(network, task).params == sum(weight.numel() for weight in model.parameters())
            yield {"Model": f"{name}, {title}", **race(network, model, work, TIMM_SIDE)}


def race(network: Network, model: nn.Module, work: Work, side: int) -> Row:
    """In milliseconds for each image. The paths take turns, so that a busy moment slows them all."""
    images = torch.rand(BATCH, 3, side, side)
    packed, executor = images.contiguous(memory_format=torch.channels_last), Executor(network, compile=True)
    model = model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True)
    paths = {"lnas": work(network, lambda: executor(images)[0]), "Eager": work(model, lambda: model(packed))}
    paths["Compiled"] = work(model, lambda: compiled(packed))
    half = work(model, partial(_in_bfloat16, model, packed))
    probe = _medians({"half": half, "full": paths["Eager"]}, 1)
    if probe["half"] < probe["full"]:  # Otherwise the CPU emulates bfloat16, and compiling does not change that.
        paths |= {"Eager, bfloat16": half, "Compiled, bfloat16": work(model, partial(_in_bfloat16, compiled, packed))}
    times = _medians(paths, ROUNDS)
    times.setdefault("Eager, bfloat16", probe["half"])
    fastest = min(value for name, value in times.items() if name != "lnas")
    return times | {"Compiled, bfloat16": times.get("Compiled, bfloat16"), "×": round(fastest / times["lnas"], 1)}


def _networks() -> Iterator[tuple[str, Space, Architecture, Size, int]]:
    rng, mobile, device = np.random.default_rng(0), MobileSpace(), DeviceSpace()
    cases: list[tuple[Space, Architecture, tuple[Size, ...], int]] = [
        (DartsSpace(), Architecture.parse("darts_v2"), CELL_SIZES, 32),
        (PnasSpace(), Architecture.parse("pnasnet5"), (Size(12, 3), Size(24, 3), Size(48, 3)), 32),
        (DenseSpace(), DenseSpace().sample(rng), CELL_SIZES, 32),
        (NB201Space(), Architecture.parse(NB201), (Size(8, 3), Size(16, 6), Size(32, 3)), 32),
        (mobile, mobile.sample(rng), (Size(8, 7), Size(16, 12), mobile.largest), 64),
    ]
    for space, architecture, sizes, side in cases:
        for size in sizes:
            yield f"{space.name}, {size.channels} × {size.cells}", space, architecture, size, side
    for millions in (2, 10, 50):
        sizer = DeviceSizer(device, Task((3, 64, 64), CLASSES), device.largest, Budget(macs=millions * 10**6))
        yield f"device, {millions}M multiply-adds", device, sizer.baselines()[0], device.largest, 64


def _step(model: nn.Module, forward: Callable[[], Tensor]) -> Callable[[], object]:
    recipe, weights, labels = Retrain(), list(model.parameters()), torch.arange(BATCH) % len(CLASSES)
    optimizer = recipe.build_optimizer(weights)

    def step() -> None:
        optimizer.zero_grad()
        F.cross_entropy(forward().float(), labels).backward()
        nn.utils.clip_grad_norm_(weights, recipe.clip, foreach=True)
        optimizer.step()

    return step


def _scoring(model: nn.Module, forward: Callable[[], Tensor]) -> Callable[[], object]:
    model.eval()
    return torch.no_grad()(forward)


def _in_bfloat16(model: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
    with torch.autocast("cpu", torch.bfloat16):
        return model(images)


def _medians(paths: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """After a round that warms up."""
    times: dict[str, list[float]] = {name: [] for name in paths}
    for _ in range(rounds + 1):
        for name, work in paths.items():
            started = time.perf_counter()
            work()
            times[name].append(time.perf_counter() - started)
    return {name: 1e3 * statistics.median(each[1:]) / BATCH for name, each in times.items()}
