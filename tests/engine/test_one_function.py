"""Whatever an operation does, the engine, eager PyTorch and an export compute one function."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lnas import Architecture, InputError
from lnas.core.task import Task
from lnas.engine import check, sweeps, trace
from lnas.engine.executor import Executor
from lnas.nn.cell import Fixed
from lnas.nn.network import Network
from lnas.nn.operations import OPERATIONS
from lnas.spaces.base import Size
from lnas.spaces.darts import DartsSpace
from lnas.spaces.dense import DenseSpace
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.nb201 import NB201Space
from lnas.spaces.pnas import PnasSpace

TASK = Task((3, 6, 6), ("a", "b", "c"))
CELL = Architecture.parse("|own~0|+|skip_connect~0|own~1|+|skip_connect~0|skip_connect~1|own~2|")


def network_of(operation):
    torch.manual_seed(0)
    return NB201Space(custom={"own": lambda channels, stride, affine: operation(channels)}).network(
        CELL, TASK, Size(4, 3)
    )


def body(channels, inplace=False, **norm):
    convolution = nn.Conv2d(channels, channels, 3, 1, 1, bias=False)
    return nn.Sequential(nn.ReLU(inplace), convolution, nn.BatchNorm2d(channels, **norm))


def step(forward, network, images):
    """The logits, the gradient and the running statistics of one training step."""
    network.zero_grad()
    logits = forward(images)
    F.cross_entropy(logits, torch.arange(len(images)) % 3).backward()
    gradient = [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in network.parameters()]
    # The engine skips a node that the output does not read, so that only eager PyTorch moves its statistics.
    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    statistics = [torch.cat([norm.running_mean, norm.running_var]) for norm in norms]
    return logits.detach(), torch.cat([part.flatten() for part in gradient]), statistics, norms


def error(found, expected):
    return float((found.double() - expected).norm() / (expected.norm() + 1e-9))


class Wrapper(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.body, self.calls = body(channels), 0


class Residual(Wrapper):
    def forward(self, x):
        return x + self.body(x)


class Accumulating(Wrapper):
    def forward(self, x):
        x += self.body(x)
        return x


class PythonCoin(Wrapper):
    def forward(self, x):
        return x if random.random() < 0.5 else self.body(x)


class TorchCoin(Wrapper):
    def forward(self, x):
        return x if torch.rand(1) < 0.5 else self.body(x)


class Counter(Wrapper):
    def forward(self, x):
        self.calls += 1
        return self.body(x) if self.calls < 3 else x


class HiddenCoin(Wrapper):
    def __init__(self, channels):
        super().__init__(channels)
        self.relu = lambda x: F.relu(x) if random.random() < 0.5 else x

    def forward(self, x):
        return self.relu(self.body(x))


class ComputedScale(nn.BatchNorm2d):
    def forward(self, x):
        return F.batch_norm(
            x, self.running_mean, self.running_var, 2 * self.weight, self.bias, self.training, 0.1, 1e-5
        )


class Detached(Wrapper):
    def forward(self, x):
        with torch.no_grad():
            y = self.body(x)
        return x + y


def hooked(channels):
    operation = body(channels)
    operation.register_forward_hook(lambda module, inputs, output: output + output if random.random() < 0.5 else None)
    return operation


def cumulative(channels):
    return body(channels, momentum=None)


class Aliased(Wrapper):
    def forward(self, x):
        y = alias = self.body(x)
        alias += x
        return y


class SliceInPlace(Wrapper):
    def forward(self, x):
        y = self.body(x)
        F.relu(y[:, :1], inplace=True)
        return y


class Discarding(Wrapper):
    def forward(self, x):
        self.body(x)
        return x


class AlwaysFrozen(nn.BatchNorm2d):
    def train(self, mode=True):
        return super().train(False)


def twice(channels):
    return nn.Sequential(*[body(channels)] * 2)


def tied(channels):
    first, second = body(channels), body(channels)
    second[1].weight = first[1].weight
    return nn.Sequential(first, second)


def reflecting(channels):
    return nn.Conv2d(channels, channels, 3, 1, 1, bias=False, padding_mode="reflect")


def parametrised(channels):
    return nn.utils.parametrizations.weight_norm(body(channels)[1])


def assert_trains_as_eager_pytorch(operation):
    network, plain, images = network_of(operation), network_of(operation), torch.rand(5, *TASK.shape)
    executor = Executor(network)
    for seed in range(4):
        results = []
        for forward, owner in ((lambda x: executor(x)[0], network), (plain, plain)):
            random.seed(seed), torch.manual_seed(seed)
            logits, gradient, statistics, _ = step(forward, owner, images)
            results.append([logits, gradient, *statistics])
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    "operation", [PythonCoin, TorchCoin, Counter, HiddenCoin, ComputedScale, Detached, hooked, cumulative]
)
def test_an_operation_that_a_trace_would_misread_gets_eagers_result(operation):
    assert_trains_as_eager_pytorch(operation)
    with pytest.raises(InputError, match="compile=true"):
        Executor(network_of(operation), compile=True)(torch.rand(5, *TASK.shape))


@pytest.mark.parametrize(
    "operation", [Aliased, SliceInPlace, Discarding, AlwaysFrozen, twice, tied, reflecting, parametrised]
)
def test_aliases_shared_weights_and_rare_options_get_eagers_result(operation):
    assert_trains_as_eager_pytorch(operation)


@pytest.mark.parametrize(("in_place", "clean"), [(lambda c: body(c, inplace=True), body), (Accumulating, Residual)])
def test_an_operation_in_place_is_its_clean_twin_on_the_tape_eagerly_and_exported(in_place, clean):
    network, twin, images = network_of(in_place), network_of(clean), torch.rand(5, *TASK.shape)
    expected, executor = step(twin, twin, images), Executor(network, compile=True)
    for forward in (lambda x: executor(x)[0], network):
        torch.testing.assert_close(step(forward, network, images)[:2], expected[:2], atol=1e-4, rtol=1e-3)
    network.load_state_dict(twin.state_dict())
    exported = torch.export.export(network.eval(), (images,)).module()
    with torch.no_grad():
        for logits in (executor(images)[0], network(images), exported(images)):
            torch.testing.assert_close(logits, twin.eval()(images), atol=1e-4, rtol=1e-3)


def test_a_hook_or_a_frozen_norm_that_comes_later_is_noticed():
    for change in (lambda norm: norm.eval(), lambda norm: norm.register_forward_hook(lambda m, x, y: -y)):
        network, images = network_of(body), torch.rand(5, *TASK.shape)
        executor = Executor(network)
        executor(images)
        change(network.operations[0][2])
        torch.testing.assert_close(executor(images)[0], network(images), atol=1e-4, rtol=1e-3)


def test_a_rule_that_disagrees_with_pytorch_is_caught_before_use(monkeypatch):
    monkeypatch.setattr(check, "_verdicts", {})
    monkeypatch.setitem(trace._RULES, F.relu, lambda x, inplace=False: trace._clamp(x, 0.1))
    network, images = network_of(body), torch.rand(5, *TASK.shape)
    torch.testing.assert_close(Executor(network)(images)[0], network(images), atol=1e-4, rtol=1e-3)
    with pytest.raises(InputError, match="otherwise than PyTorch"):
        Executor(network, compile=True)(images)


def test_a_variance_that_is_small_beside_the_mean_keeps_its_digits():
    torch.manual_seed(0)
    network = Network(Task((2, 6, 6), ()), [Fixed(nn.BatchNorm2d(2))], nn.Identity())
    images = 100 + 0.05 * torch.randn(19, 2, 6, 6)
    expected = F.batch_norm(images.double(), None, None, training=True)
    assert error(Executor(network, compile=True)(images)[0].detach(), expected) < 1e-3


@pytest.mark.parametrize("shape", [(), (1,), (7,)])
def test_norms_after_weightless_operations_and_gradients_of_each_examples_gates(shape):
    def normed(name):
        return lambda c, stride, affine: nn.Sequential(
            OPERATIONS[name](c, stride, affine), nn.BatchNorm2d(c, affine=False)
        )

    torch.manual_seed(0)
    custom = {name: normed(name) for name in ("skip_connect", "max_pool_3x3", "avg_pool_3x3")}
    network = (
        DartsSpace(channels=8, cells=3, blocks=2, operations=("dil_conv_3x3",), custom=custom).supernet(TASK).network
    )
    plain, images = copy.deepcopy(network).double(), torch.rand(7, *TASK.shape)
    gates = torch.rand(len(network.edges), *shape)
    gates[::5] = 0
    found = []
    for executor, kind in ((Executor(network, compile=True), torch.float32), (Executor(plain, False), torch.float64)):
        own = gates.to(kind).detach().requires_grad_()
        found.append(torch.autograd.grad(executor(images.to(kind), own)[0].square().sum(), own)[0])
        assert bool(executor.programs) == (kind == torch.float32)
    assert error(*found) < 1e-2


def random_operation(rng):
    """A factory of a chain of up to four random layers, which may work in place and may have a residual."""
    kinds, seed, is_residual = rng.integers(7, size=rng.integers(1, 5)), rng.integers(1 << 30), rng.random() < 0.3

    def factory(channels, stride, affine):
        own = np.random.default_rng(seed)

        def layer(kind):
            kernel, dilation, flag = own.choice([1, 3, 5], 2).tolist(), int(own.integers(1, 3)), bool(own.integers(2))
            window = kernel, 1, [dilation * (side // 2) for side in kernel], dilation
            return [
                nn.Conv2d(channels, channels, *window, bias=False),
                nn.Conv2d(channels, channels, *window, groups=channels, bias=False),
                nn.BatchNorm2d(channels, affine=flag, momentum=0.3),
                nn.ReLU(inplace=flag and len(layers) == 0),
                nn.ReLU6(),
                nn.MaxPool2d(3, 1, 1),
                nn.AvgPool2d(3, 1, 1, count_include_pad=flag),
            ][kind]

        layers = []
        for kind in kinds:
            layers.append(layer(kind))
        operation = nn.Sequential(*layers)
        if is_residual:
            (operation := Residual(channels)).body = nn.Sequential(*layers)
        return nn.Sequential(operation, nn.AvgPool2d(3, 2, 1)) if stride == 2 else operation

    return factory


@pytest.mark.parametrize("seed", range(15))
def test_random_networks_of_random_operations_are_as_exact_as_eager_pytorch(seed):
    """In 32 bits, either may round a value to the other side of a ReLU, which changes the gradient by up to a tenth.

    That depends on the images, and a fault does not. So one of three batches must agree.
    """
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    custom = {f"own{number}": random_operation(rng) for number in range(4)}
    spaces = [kind(blocks=2, custom=custom) for kind in (DartsSpace, PnasSpace, DenseSpace)]
    space = [*spaces, NB201Space(custom=custom), MobileSpace(cells=6)][seed % 5]
    task = Task((int(rng.integers(1, 4)), *rng.integers(4, 13, 2).tolist()), TASK.classes)
    start = space.network(space.sample(rng), task, Size(int(rng.integers(4, 8)), space.smallest.cells))
    for _ in range(3):
        fast, single, double = copy.deepcopy(start), copy.deepcopy(start), copy.deepcopy(start).double()
        images, executor = torch.rand(int(rng.integers(2, 20)), *task.shape), Executor(fast, compile=True)
        found, plain = step(lambda x, run=executor: run(x)[0], fast, images), step(single, single, images)
        exact = step(double, double, images.double())
        if all(error(found[at], exact[at]) < 1e-4 + 3 * error(plain[at], exact[at]) for at in (0, 1)):
            break
    else:
        pytest.fail("The outputs or the gradients differ on every batch.")
    # Statistics differ only where they cannot matter: the output stays the same when those norms give NaN.
    for ours, theirs, norm in zip(found[2], exact[2], exact[3], strict=True):
        if error(ours, theirs) > 1e-3:
            norm.running_mean.fill_(torch.nan)
    with torch.no_grad():
        fast.eval()
        assert error(executor(images)[0], double.eval()(images.double())) < 1e-3


def test_kernels_run_where_no_cache_can_be_written():
    scope = {}
    exec("def twice(x): return 2 * x", scope)  # Numba finds no place to cache a function without a file either.
    assert sweeps.cached(scope["twice"])(4) == 8
