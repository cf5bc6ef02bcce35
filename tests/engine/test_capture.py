"""Captured graphs against eager PyTorch in double precision: on a GPU, and replayed operator by operator on a CPU."""

import copy
import gc
import random
import weakref
from contextlib import contextmanager, nullcontext

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from lnas import Architecture, InputError
from lnas.core.task import Task
from lnas.engine import capture, executor
from lnas.engine.executor import Executor
from lnas.spaces.base import Size
from lnas.spaces.darts import DartsSpace
from lnas.spaces.mobilenet import MobileSpace
from lnas.spaces.nb201 import NB201Space
from lnas.spaces.pnas import PnasSpace

TASK = Task((3, 12, 12), ("a", "b", "c"), (0.5,) * 3, (0.3,) * 3)
CELL = Architecture.parse("|own~0|+|skip_connect~0|own~1|+|skip_connect~0|avg_pool_3x3~1|own~2|")
SUPERNETS = {
    "darts": DartsSpace(channels=4, cells=3, blocks=2),
    "partial": DartsSpace(channels=8, cells=3, blocks=2, partial_channels=4, normalise_pools=False),
    "nb201": NB201Space(channels=4, cells=3),
    "mobilenet": MobileSpace(channels=4, cells=7),
}


class Replayed(TorchDispatchMode):
    """Like a CUDA graph, it runs no Python of the network again, and reads and writes the same memory each time."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not function.is_view:
            self.calls.append((function, args, kwargs or {}, result))
        return result

    def replay(self):
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            for function, args, kwargs, result in self.calls:
                for old, new in zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True):
                    if old is not None:
                        old.data.copy_(new)


class SimulatedRecorder:
    refusing_waits = nullcontext

    def __init__(self, device):
        self.streams = [torch.cpu.Stream() for _ in range(3)]

    @contextmanager
    def recording(self):
        with Replayed() as graph:
            yield graph


needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if request.param == "cpu":
        monkeypatch.setattr(capture, "Recorder", SimulatedRecorder)
        monkeypatch.setattr(executor, "_is_capturable", lambda inputs: True)
    return torch.device(request.param)


def images_on(device, count=10):
    return torch.rand(count, *TASK.shape, device=device)


def error(found, expected):
    return float((found.detach().double() - expected.detach()).norm() / (expected.detach().norm() + 1e-9))


def gradient(network):
    return torch.cat([(p * 0 if p.grad is None else p.grad).flatten() for p in network.parameters()])


def statistics(network):
    return torch.cat([buffer.flatten().double() for buffer in network.buffers()])


def loss_of(outputs):
    labels = torch.arange(len(outputs[0]), device=outputs[0].device) % 3
    return sum(F.cross_entropy(logits, labels) for logits in outputs if logits is not None)


def network_of(operation, device):
    torch.manual_seed(0)
    space = NB201Space(custom={"own": lambda channels, stride, affine: operation(channels)})
    return space.network(CELL, TASK, Size(4, 3)).to(device)


def body(channels):
    return nn.Sequential(nn.ReLU(), nn.Conv2d(channels, channels, 3, 1, 1), nn.BatchNorm2d(channels))


def assert_steps_are_exact(network, device, gates_of):
    """Weights move between the steps, and the second one adds to the gradient of the first."""
    plain, fast = copy.deepcopy(network).double(), Executor(network, compile=True)
    for _ in range(2):
        images, gates = images_on(device), gates_of()
        exact_gates = None if gates is None else gates.detach().double().requires_grad_(gates.requires_grad)
        found, expected = fast(images, gates), Executor(plain, False)(images.double(), exact_gates)
        loss_of(found).backward(), loss_of(expected).backward()
        assert all(a is b is None or error(a, b) < 1e-3 for a, b in zip(found, expected, strict=True))
        assert error(gradient(network), gradient(plain)) < 3e-2  # Rounding may flip a ReLU or a maximum.
        assert error(statistics(network), statistics(plain)) < 1e-5
        assert gates is None or not gates.requires_grad or error(gates.grad, exact_gates.grad) < 3e-2
        with torch.no_grad():
            for weight, exact in zip(network.parameters(), plain.parameters(), strict=True):
                exact.copy_(weight.add_(0.05 * torch.randn_like(weight)))
    assert [program.passes for program in fast.programs.values()] == [2]
    assert fast.compile_seconds > 0


@pytest.mark.parametrize(
    ("name", "each", "learnt"),
    [("darts", (), True), ("partial", (10,), False), ("nb201", (10,), True), ("mobilenet", (), False)],
)
def test_a_supernets_step(device, name, each, learnt):
    network = SUPERNETS[name].supernet(TASK).network.to(device)
    shape = (len(network.edges), *each)
    assert_steps_are_exact(network, device, lambda: torch.rand(shape, device=device).requires_grad_(learnt))


@pytest.mark.parametrize("drops", [False, True])
@pytest.mark.parametrize(("space", "name"), [(DartsSpace(), "darts_v2"), (PnasSpace(), "pnasnet5")])
def test_a_retraining_step_with_the_auxiliary_head(device, space, name, drops):
    network = space.network(Architecture.parse(name), TASK, Size(4, 3), auxiliary=True).to(device)
    shape = (len(network.edges), 10)
    assert_steps_are_exact(network, device, lambda: (torch.rand(shape, device=device) < 0.8) / 0.8 if drops else None)


class Excited(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.body, self.squeeze = body(channels), nn.Conv2d(channels, channels, 1)

    def forward(self, x):
        y = F.silu(self.body(x))
        return x + y * self.squeeze(y.mean((2, 3), True)).sigmoid()


def test_squeeze_excite_and_a_norm_on_several_edges(device):
    assert_steps_are_exact(network_of(Excited, device), device, lambda: None)
    shared = {}
    network = network_of(lambda channels: shared.setdefault(channels, body(channels)), device)
    assert_steps_are_exact(network, device, lambda: None)


@pytest.mark.parametrize("batch_statistics", [False, True])
def test_coalitions(device, batch_statistics):
    supernet, images = SUPERNETS["partial"].supernet(TASK).to(device), images_on(device)
    supernet.network(images)  # So that the running statistics are not trivial.
    plain, fast = copy.deepcopy(supernet.network).double().train(batch_statistics), Executor(supernet.network, True)
    before, rng = statistics(supernet.network), np.random.default_rng(0)
    with fast.scoring(supernet.gates(), supernet.owners, batch_statistics) as batches:
        for batch in (images, images[3:8]):
            coalition = batches(batch)
            for present in rng.random((2, len(supernet.players))) < 0.7:
                gates = supernet.gates().double() * torch.from_numpy(present[supernet.owners]).to(device)
                assert error(coalition(present), plain(batch.double(), gates.unbind())) < 1e-3
    assert torch.equal(statistics(supernet.network), before)
    assert sum(program.passes for program in fast.programs.values()) == 4


def test_a_shrinking_batch_of_coalitions_needs_one_graph(device):
    supernet = SUPERNETS["nb201"].supernet(TASK).to(device)
    plain, fast = Executor(copy.deepcopy(supernet.network).double().eval(), False), Executor(supernet.network, True)
    for _ in range(2):
        with fast.scoring(supernet.gates(), supernet.owners, False):
            for count in (12, 8, 4):
                images, gates = images_on(device, count), torch.rand(count, len(supernet.owners), device=device).T
                assert error(fast(images, gates)[0], plain(images.double(), gates.double())[0]) < 1e-3
    assert [program.passes for program in fast.programs.values()] == [6]


@pytest.mark.parametrize("kind", [torch.bfloat16, torch.float16])
def test_autocast_sees_the_weights_of_each_step(device, kind):
    network, images = network_of(body, device), images_on(device)
    plain, fast = copy.deepcopy(network), Executor(network, compile=True)
    for _ in range(2):
        network.zero_grad(), plain.zero_grad()
        with torch.autocast(device.type, kind):
            found, expected = fast(images), Executor(plain, False)(images)
        loss_of(found).backward(), loss_of(expected).backward()
        assert found[0].dtype == kind
        assert error(found[0], expected[0].double()) < 3e-2
        assert error(gradient(network), gradient(plain).double()) < 0.1
        with torch.no_grad():
            for weight in (*network.parameters(), *plain.parameters()):
                weight.neg_()


def test_dropout_draws_what_eager_pytorch_would(device):
    network, images = network_of(lambda c: nn.Sequential(body(c), nn.Dropout(0.5)), device), images_on(device)
    found = []
    for compile in (True, False):
        torch.manual_seed(1)
        run = Executor(network, compile)
        found.append(torch.stack([run(images)[0] for _ in range(3)]))
    assert error(*found) < 1e-4
    assert error(found[0][0], found[0][1]) > 1e-2


class Coin(nn.Module):
    def forward(self, x):
        return x if random.random() < 0.5 else -x


class Counter(nn.Module):
    calls = 0

    def forward(self, x):
        self.calls += 1
        return x * self.calls


class Branching(nn.Module):
    def forward(self, x):
        return x if x.mean() > 0 else -x


@pytest.mark.parametrize("operation", [Coin, Counter, Branching])
def test_an_operation_that_a_graph_would_misread_runs_eagerly(device, operation):
    if operation is Branching and device.type == "cpu":
        pytest.skip("Only a GPU's host waits for a value.")
    network, plain = (network_of(lambda channels: operation(), device) for _ in range(2))
    run, images = Executor(network), images_on(device)
    for seed in range(3):
        found = []
        for forward in (lambda x: run(x)[0], plain):
            random.seed(seed)
            found.append(forward(images))
        assert error(*found) < 1e-4
    assert not run.programs
    with pytest.raises(InputError, match="compile=true"):
        Executor(network, compile=True)(images)


def test_a_replay_that_disagrees_is_not_used(device, monkeypatch):
    network, images = network_of(body, device), images_on(device)
    plain, forward, scales = copy.deepcopy(network), nn.ReLU.forward, iter(range(1, 1000))
    with monkeypatch.context() as patch:
        patch.setattr(nn.ReLU, "forward", lambda self, x: forward(self, x) * next(scales))
        with pytest.raises(InputError, match="differs from eager"):
            Executor(network, compile=True)(images)
    assert torch.equal(statistics(network), statistics(plain))


CHANGES = {
    "a frozen norm": lambda network: network.operations[0][2].eval(),
    "a hook": lambda network: network.head.register_forward_hook(lambda module, inputs, output: -output),
    "a new layer": lambda network: network.operations[0].__setitem__(0, nn.Tanh()),
    "moved weights": lambda network: [setattr(weight, "data", -weight.data) for weight in network.parameters()],
    "frozen weights": lambda network: network.layers.requires_grad_(False),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_later_change_is_noticed(device, change):
    network, images = network_of(body, device), images_on(device)
    run = Executor(network)
    run(images)
    CHANGES[change](network)
    plain = copy.deepcopy(network)
    found, expected = run(images), Executor(plain, False)(images)
    loss_of(found).backward(), loss_of(expected).backward()
    assert error(found[0], expected[0]) < 1e-4
    assert error(gradient(network), gradient(plain)) < 3e-2


def test_batches_of_ever_new_sizes_end_the_capturing(device, monkeypatch):
    monkeypatch.setattr(executor, "MOST_CAPTURES", 2)
    monkeypatch.setattr(executor, "MOST_WASTED", 2)
    network = network_of(body, device)
    run = Executor(network)
    for count in range(2, 8):
        seconds, images = run.compile_seconds, images_on(device, count)
        assert error(run(images)[0], network(images)) < 1e-4
    assert run.compile_seconds == seconds


def test_evaluation_in_inference_mode_and_then_outside_it(device):
    network = network_of(body, device).eval()
    run = Executor(network, compile=True)
    for mode, count in ((torch.inference_mode, 8), (torch.no_grad, 5), (torch.inference_mode, 1)):
        with mode():
            images = images_on(device, count)
            assert error(run(images)[0], network(images)) < 1e-4
    assert [program.passes for program in run.programs.values()] == [3]


def test_a_second_pass_before_the_backward_one_is_refused(device):
    run = Executor(network_of(body, device), compile=True)
    first, _ = run(images_on(device)), run(images_on(device))
    with pytest.raises(RuntimeError, match="one pass at a time"):
        loss_of(first).backward()


def test_clearing_frees_the_graphs_without_a_collection(device):
    def reserved():
        torch.cuda.empty_cache()
        return torch.cuda.memory_reserved()

    run, images = (
        Executor(network_of(body, device), compile=True),
        images_on(device, 2000 if device.type == "cuda" else 4),
    )
    gc.collect()
    before = reserved()
    loss_of(run(images)).backward()
    held, (program,) = reserved(), map(weakref.ref, run.programs.values())
    run.programs.clear()
    assert program() is None
    assert reserved() - before <= (held - before) / 4
