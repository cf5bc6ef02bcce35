"""A traced network, bound to its PyTorch parameters and to autograd."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from lnas.engine import sweeps
from lnas.engine.lanes import LANES
from lnas.engine.layout import pitch
from lnas.engine.plan import MOST_THREADS, Plan, blocks_for
from lnas.engine.tape import UNGATED
from lnas.engine.trace import Norm


def _flat(tensors: Sequence[Any]) -> np.ndarray:
    with torch.no_grad():
        return torch._utils._flatten_dense_tensors(tensors).numpy() if tensors else np.zeros(0, np.float32)


def _shaped(flat: np.ndarray, like: Sequence[Any]) -> list[Tensor]:
    return list(torch._utils._unflatten_dense_tensors(torch.from_numpy(flat), like)) if like else []


def _planes(norms: Sequence[Norm]) -> np.ndarray:
    return np.concatenate([np.zeros(0, np.int64), *(norm.planes for norm in norms)])


class Program:
    """Allocates a plan's buffer, and computes `network.features` in it."""

    def __init__(self, plan: Plan) -> None:
        trace, layout = plan.trace, plan.layout
        self.plan, self.layout, self.outputs = plan, layout, np.array(layout.outputs)
        self.workers, self.batch_statistics = layout.workers, trace.batch_statistics
        self.tape, self.transposition = layout.allocate(), layout.transposition()
        gates = self.tape.memory[self.tape.gates :][: layout.gates * layout.blocks * LANES]
        self.gates = gates.reshape(layout.gates, -1)
        self.valid, self.stale, self.run = np.zeros((3, len(trace.steps)), bool)

        scaled = [norm for norm in trace.norms if norm.gamma is not None]
        shifted = [norm for norm in trace.norms if norm.beta is not None]
        self.scaled, self.gammas = _planes(scaled), [norm.gamma for norm in scaled]
        self.shifted, self.betas = _planes(shifted), [norm.beta for norm in shifted]
        self.frozen = _planes([norm for norm in trace.norms if norm.is_frozen])
        self.stored = [norm for norm in trace.norms if norm.is_frozen and norm.mean is not None]
        tracked = [norm for norm in trace.norms if not norm.is_frozen and norm.mean is not None]
        self.tracked, self.stored_planes = _planes(tracked), _planes(self.stored)
        self.means: list[Any] = [norm.mean for norm in tracked]
        self.vars: list[Any] = [norm.var for norm in tracked]
        self.widths = [len(norm.planes) for norm in tracked]
        self.momenta = np.repeat([norm.momentum for norm in tracked], self.widths)
        self.parameters: list[Any] = [*layout.weights, *self.gammas, *self.betas]
        self.modules = {index: step.module for index, step in enumerate(trace.steps) if step.module is not None}
        """What PyTorch computes, by its step."""
        self.graphs: dict[int, tuple[Tensor, Tensor]] = {}
        self.images = self.passes = 0
        # With no image there is nothing to do but compile, or load, the kernels: start-up is then counted as such.
        sweeps.schedule(self.tape, self.tape.open, self.outputs, self.valid, self.stale, self.run)
        self._sweep(sweeps.BLOCKWISE, self.tape, 0, 0)
        self.valid[:] = False

    def __call__(self, images: Tensor, gates: Tensor | None) -> list[Tensor]:
        return list(_Function.apply(self, images, gates, *self.parameters, *self._module_weights()))

    def load_weights(self) -> None:
        memory, planes, count = self.tape.memory, self.tape.planes, self.layout.weight_count
        memory[:count] = _flat(self.layout.weights)
        memory[count:][: len(self.transposition)] = memory[self.transposition]
        planes["gamma"][self.scaled], planes["beta"][self.shifted] = _flat(self.gammas), _flat(self.betas)
        for name in ("mean", "var"):
            planes[name][self.stored_planes] = _flat([getattr(norm, name) for norm in self.stored])
        at = self.frozen
        planes["scale"][at] = planes["gamma"][at] / np.sqrt(planes["var"][at] + planes["eps"][at])
        planes["shift"][at] = planes["beta"][at] - planes["mean"][at] * planes["scale"][at]

    def load_images(self, images: Tensor) -> None:
        self.images, self.valid[:] = len(images), False
        self._write("value", 0, images)

    def forward(self, gates: np.ndarray | None) -> list[Tensor]:
        """`gates` has a row for each of the network's gates, of one number or of one for each image."""
        rows = np.zeros_like(self.gates)
        rows[UNGATED, : self.images] = 1
        if gates is not None:
            rows[UNGATED + 1 :, : self.images] = gates.reshape(len(gates), gates.size // max(1, len(gates)))
        changed = (rows != self.gates).any(1)
        self.gates[:] = rows
        # In training, a gate of zero still has a gradient, and the norms behind it must still see the batch.
        self.tape.open[:] = rows.any(1) | self.layout.gradients | (gates is not None and gates.ndim > 1)
        sweeps.schedule(self.tape, changed, self.outputs, self.valid, self.stale, self.run)
        self.graphs.clear()
        task, first = sweeps.FORWARD if self.batch_statistics else sweeps.BLOCKWISE, 0
        for index in filter(self.run.__getitem__, self.modules):
            self._sweep(task, self.tape, first, index)
            self._call(index)
            first = index + 1
        self._sweep(task, self.tape, first, len(self.run))
        if self.batch_statistics and self.means:
            self._track_statistics()
        self.passes += 1
        return [self._read("value", index) for index in self.outputs]

    def backward(self, grads: Sequence[Tensor], of_gates: bool) -> tuple[Tensor | None, list[Tensor | None]]:
        tape, planes = self.tape, self.tape.planes
        if of_gates:
            tape = tape._replace(gate_grads=np.zeros(self.gates.size, np.float32))
        scratch = tape.memory[tape.scratch :][: self.workers * tape.worker_size].reshape(self.workers, -1)
        weight_grads = scratch[:, tape.weight_grads :][:, : self.layout.weight_count]
        weight_grads[:] = planes["grad_gamma"] = planes["grad_beta"] = 0
        for index, grad in zip(self.outputs, grads, strict=True):
            self._write("grad", self.plan.trace.steps[index].output, grad)
        last, others = len(self.run), dict[int, list[Tensor | None]]()
        for index in reversed(self.graphs):
            self._sweep(sweeps.BACKWARD, tape, index + 1, last)
            others[index], last = self._differentiate(index), index
        self._sweep(sweeps.BACKWARD, tape, 0, last)
        rest = [grad for index in self.modules for grad in others.get(index, [None] * len(self._weights_of(index)))]
        parts = [weight_grads.sum(0), planes["grad_gamma"][self.scaled], planes["grad_beta"][self.shifted]]
        gate_grads = torch.from_numpy(tape.gate_grads).view(self.gates.shape) if of_gates else None
        return gate_grads, [*_shaped(np.concatenate(parts), self.parameters), *rest]

    def _weights_of(self, index: int) -> list[Tensor]:
        return [weight for weight in self.modules[index].parameters() if weight.requires_grad]

    def _module_weights(self) -> list[Tensor]:
        return [weight for index in self.modules for weight in self._weights_of(index)]

    def _call(self, index: int) -> None:
        step, module, x = self.plan.trace.steps[index], self.modules[index], self._read("value", index - 1)
        with torch.set_grad_enabled(self.layout.gradients):
            # A leaf may not be changed in place.
            y = module(x.requires_grad_().clone() if self.layout.gradients else x)
        if y.shape != (self.images, step.channels, *step.window.output):
            raise RuntimeError(f"The shape of {type(module).__name__}'s output changes. Set compile=false.")
        self._write("value", step.output, y)
        if self.layout.gradients:
            self.graphs[index] = x, y

    def _differentiate(self, index: int) -> list[Tensor | None]:
        """Like a kernel, it takes its output's gradient, leaves zeros, and gives one to its input."""
        (x, y), weights, steps = self.graphs[index], self._weights_of(index), self.plan.trace.steps
        grad = self._read("grad", index)
        self._view("grad", steps[index].output, y.shape[1], y.shape[2:]).zero_()
        if not y.requires_grad:
            return [None] * len(weights)
        given, *grads = torch.autograd.grad(y, [x, *weights], grad, retain_graph=True, allow_unused=True)
        if given is not None:
            self._write("grad", steps[index - 1].output, given)
        return list(grads)

    def _sweep(self, task: int, tape: Any, first: int, last: int) -> None:
        run, threads = np.zeros_like(self.run), torch.get_num_threads()
        run[first:last] = self.run[first:last]
        numba.set_num_threads(min(threads, MOST_THREADS))
        sweeps.sweep(tape, task, run, self.images, blocks_for(self.images), self.workers)
        if torch.get_num_threads() != threads:  # Numba resets OpenMP's thread count when it starts its own.
            torch.set_num_threads(threads)

    def _track_statistics(self) -> None:
        planes = self.tape.planes[self.tracked]
        count = self.images * self.tape.steps["pixels"][planes["step"]]
        rate = (self.momenta * self.run[planes["step"]]).astype(np.float32)
        unbiased = planes["var"] * (count / np.maximum(count - 1, 1)).astype(np.float32)
        for buffers, batch in ((self.means, planes["mean"]), (self.vars, unbiased)):
            old = torch.cat(buffers).numpy()
            torch.split_with_sizes_copy(torch.from_numpy(old + rate * (batch - old)), self.widths, out=buffers)
        torch._foreach_add_(self.plan.counters, 1)

    def _view(self, name: str, first: int, channels: int, sides: Sequence[int]) -> Tensor:
        """Consecutive planes, or their gradients, shaped (block, channel, pixel, lane)."""
        plane, pixels = self.tape.planes[first], prod(sides)
        strides = (int(plane[f"{name}_block"]), pitch(pixels), LANES, 1)
        shape = (blocks_for(self.images), channels, pixels, LANES)
        return torch.from_numpy(self.tape.memory).as_strided(shape, strides, int(plane[name]))

    def _read(self, name: str, index: int) -> Tensor:
        """A copy of one step's output, or of its gradient."""
        step = self.plan.trace.steps[index]
        view = self._view(name, step.output, step.channels, step.window.output).permute(0, 3, 1, 2)
        return view.clone(memory_format=torch.contiguous_format).view(-1, step.channels, *step.window.output)[
            : self.images
        ]

    def _write(self, name: str, first: int, values: Tensor) -> None:
        values = values.detach().flatten(2)
        if padding := -len(values) % LANES:
            values = torch.cat([values, values.new_zeros(padding, *values.shape[1:])])
        view = self._view(name, first, values.shape[1], values.shape[2:])
        view.copy_(values.unflatten(0, (-1, LANES)).permute(0, 2, 3, 1))


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, program: Program, images: Tensor, gates: Tensor | None, *parameters: Tensor) -> Any:
        program.load_weights()
        program.load_images(images)
        results = program.forward(None if gates is None else gates.detach().numpy())
        context.program, context.passes, context.gates = program, program.passes, getattr(gates, "shape", None)
        return tuple(results)

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        if context.program.passes != context.passes:
            raise RuntimeError("The engine keeps one pass at a time. Call backward after each, or set compile=false.")
        gate_grads, parameter_grads = context.program.backward(grads, of_gates=context.needs_input_grad[2])
        if gate_grads is not None:
            by_image = gate_grads[UNGATED + 1 :, : context.program.images]
            gate_grads = by_image.sum_to_size(len(by_image), prod(context.gates[1:])).reshape(context.gates)
        return None, None, gate_grads, *parameter_grads
