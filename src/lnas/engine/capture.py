"""A network's forward and backward passes as two CUDA graphs, bound to its PyTorch parameters and to autograd."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.modules.batchnorm import _BatchNorm

from lnas.engine.branches import Branches
from lnas.engine.cuda import Recorder
from lnas.engine.watch import Watch
from lnas.nn.network import Network

Pass = Callable[[Tensor, Tensor | None], tuple[Tensor, Tensor | None]]
"""From images and gates to the logits of both heads."""

TOLERANCE, HALF_TOLERANCE = 1e-2, 5e-2
"""A graph runs eager PyTorch's kernels, but some of those add in an order that changes from run to run."""


class DisagreementError(RuntimeError):
    """A replay did not give what eager PyTorch does."""


class Capture:
    """Of `compute` on batches like `images`, in the modes that the network, autograd and autocast are in now.

    Making one changes no weight, statistic or random generator.
    """

    def __init__(self, network: Network, compute: Pass, images: Tensor, gates: Tensor | None) -> None:
        self.gradients, self.passes = torch.is_grad_enabled(), 0
        self.weights = [weight for weight in network.parameters() if weight.requires_grad and self.gradients]
        self.of_gates = self.gradients and gates is not None and gates.requires_grad
        norms = [module for module in network.modules() if isinstance(module, _BatchNorm)]
        self.pads = not (self.gradients or any(norm.training or norm.running_mean is None for norm in norms))
        """Whether a smaller batch can run beside the rest of an earlier one."""
        kind = images.device.type
        # Autocast's cache would freeze the weights of the moment into the graph.
        autocast = torch.autocast(kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind), False)
        with torch.inference_mode(False), torch.set_grad_enabled(self.gradients), autocast:
            self.images = images.clone()
            self.gates = None if gates is None else gates.detach().clone(memory_format=torch.contiguous_format)
            self._record(network, compute)
        self.watch = Watch(network)

    def serves(self, images: int) -> bool:
        return (images <= len(self.images) if self.pads else images == len(self.images)) and self.watch.is_unchanged()

    def __call__(self, images: Tensor, gates: Tensor | None) -> tuple[Tensor, Tensor | None]:
        if self.gradients:
            logits, *rest = _Function.apply(self, images, gates, *self.weights)
        else:
            logits, *rest = self.forward(images, gates)
        return logits, rest[0] if rest else None

    def forward(self, images: Tensor, gates: Tensor | None) -> list[Tensor]:
        count = len(images)
        self.images[:count].copy_(images)
        if self.gates is not None and gates is not None:
            (self.gates if gates.dim() == 1 else self.gates[:, :count]).copy_(gates, non_blocking=True)
        self._forward.replay()
        self.passes += 1
        return [output[:count].clone() for output in self._outputs]

    def backward(self, grads: Sequence[Tensor]) -> list[Tensor | None]:
        """For the gates and then each weight."""
        torch._foreach_copy_(self._directions, list(grads))
        self._backward.replay()
        # A copy, since the optimiser keeps these. Each weight takes its slice without a kernel of its own.
        sources = [self.gates] * self.of_gates + self.weights
        used: Any = [source for source, is_used in zip(sources, self._used, strict=True) if is_used]
        parts = iter(torch._utils._unflatten_dense_tensors(self._gradient.clone(), used))
        found = [next(parts) if is_used else None for is_used in self._used]
        return found if self.of_gates else [None, *found]

    def _record(self, network: Network, compute: Pass) -> None:
        device = self.images.device
        recorder, here = Recorder(device), torch.get_device_module(device).current_stream(device)
        # Two branches must not update one norm's statistics at the same time.
        is_shared = len(list(network.buffers())) < len(list(network.named_buffers(remove_duplicate=False)))
        streams = recorder.streams[:1] if is_shared else recorder.streams
        in_turn, at_once = Branches(device, [here] * len(streams)), Branches(device, streams)

        # This pass also lets cuDNN choose its algorithms, which it cannot do during a capture.
        with _undone(network, device):
            outputs, sources = self._pass(network, compute, in_turn)
            expected = [*(output.detach() for output in outputs), _statistics(network)]
            if self.gradients:
                self._directions = [torch.randn_like(output) / len(output) for output in outputs]
                expected.append(self._differentiate(outputs, sources))
            del outputs, sources
            in_turn.held.clear()
            with recorder.refusing_waits(), torch.no_grad():
                compute(self.images, self.gates)

        with _undone(network, device):
            with recorder.recording() as self._forward:
                outputs, sources = self._pass(network, compute, at_once)
            self._outputs = [output.detach() for output in outputs]
            if self.gradients:
                with recorder.recording() as self._backward:
                    self._gradient = self._differentiate(outputs, sources)

        with _undone(network, device):
            self._forward.replay()
            found = [*self._outputs, _statistics(network)]
            if self.gradients:
                self._backward.replay()
                found.append(self._gradient)
        tolerance = HALF_TOLERANCE if found[0].itemsize < 4 else TOLERANCE
        if (largest := max(map(_difference, found, expected))) > tolerance:
            raise DisagreementError(f"its replay differs from eager PyTorch by {largest:.0%}")

    def _pass(self, network: Network, compute: Pass, branches: Branches) -> tuple[list[Tensor], list[Tensor]]:
        """The outputs, and what they are differentiated by."""
        gates: Any = None if self.gates is None else self.gates.detach().requires_grad_(self.of_gates)
        with _aliased(network, self.weights) as weights, branches.within(network):
            outputs = [output for output in compute(self.images, gates) if output is not None]
        return outputs, [gates] * self.of_gates + weights

    def _differentiate(self, outputs: list[Tensor], sources: list[Tensor]) -> Tensor:
        live = [index for index, output in enumerate(outputs) if output.requires_grad]
        roots, directions = ([each[index] for index in live] for each in (outputs, self._directions))
        with torch.autocast(self.images.device.type, enabled=False):
            # Were saved tensors freed on the way, one stream could overwrite what another has yet to read.
            grads = torch.autograd.grad(roots, sources, directions, retain_graph=True, allow_unused=True)
            self._used = [grad is not None for grad in grads]
            return torch._utils._flatten_dense_tensors([grad for grad in grads if grad is not None])


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, capture: Capture, images: Tensor, gates: Tensor | None, *weights: Tensor) -> Any:
        outputs = capture.forward(images, gates)
        context.capture, context.passes = capture, capture.passes
        return tuple(outputs)

    @staticmethod
    @once_differentiable
    def backward(context: Any, *grads: Tensor) -> Any:
        if context.capture.passes != context.passes:
            raise RuntimeError("The engine keeps one pass at a time. Call backward after each, or set compile=false.")
        return None, None, *context.capture.backward(grads)


@contextmanager
def _aliased(network: nn.Module, weights: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """New leaves on the weights' memory. Autograd ties a leaf to the stream that first used it, and runs its hooks."""
    aliases: dict[int, Any] = {id(weight): weight.detach().requires_grad_() for weight in weights}
    tables = [(module._parameters, dict(module._parameters)) for module in network.modules() if module._parameters]
    try:
        for table, own in tables:
            table.update({name: aliases.get(id(weight), weight) for name, weight in own.items()})
        yield list(aliases.values())
    finally:
        for table, own in tables:
            table.update(own)


@contextmanager
def _undone(network: nn.Module, device: torch.device) -> Iterator[None]:
    """Afterwards the norms' statistics and the random generators are as they were."""
    buffers = [buffer for module in network.modules() if module.training for buffer in module.buffers(recurse=False)]
    before = [buffer.clone() for buffer in buffers]
    try:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
    finally:
        if buffers:
            torch._foreach_copy_(buffers, before)


def _statistics(network: nn.Module) -> Tensor:
    return torch._utils._flatten_dense_tensors([buffer for buffer in network.buffers() if buffer.is_floating_point()])


def _difference(found: Tensor, expected: Tensor) -> float:
    """An overflow is for the loss scaler or the check of divergence to deal with, so it counts as zero."""
    a, b = (tensor.double().nan_to_num(0, 0, 0) for tensor in (found, expected))
    return float((a - b).norm() / (b.norm() + 1e-4))
