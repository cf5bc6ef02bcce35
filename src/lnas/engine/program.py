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
        self.plan, self.layout, self.results, self.outputs = plan, layout, plan.results, np.array(layout.outputs)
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
        self.means, self.vars = [norm.mean for norm in tracked], [norm.var for norm in tracked]
        self.momenta = np.repeat([norm.momentum for norm in tracked], [len(norm.planes) for norm in tracked])
        self.parameters: list[Any] = [*layout.weights, *self.gammas, *self.betas]
        self.images = self.passes = 0
        # With no image there is nothing to do but compile, or load, the kernels: start-up is then counted as such.
        sweeps.schedule(self.tape, self.tape.open, self.outputs, self.valid, self.stale, self.run)
        self._sweep(sweeps.BLOCKWISE, self.tape)
        self.valid[:] = False

    def __call__(self, images: Tensor, gates: Tensor | None) -> list[Tensor]:
        return list(_Function.apply(self, images, gates, *self.parameters))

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
        self._sweep(sweeps.FORWARD if self.batch_statistics else sweeps.BLOCKWISE, self.tape)
        if self.batch_statistics and self.means:
            self._track_statistics()
        self.passes += 1
        results = []
        for result in self.results:
            view = self._view("value", int(result.terms[0]["plane"][0]), result.channels, result.sides)
            results.append(view.permute(0, 3, 1, 2).reshape(-1, result.channels, *result.sides)[: self.images].clone())
        return results

    def backward(self, grads: Sequence[Tensor], of_gates: bool) -> tuple[Tensor | None, list[Tensor]]:
        tape, planes = self.tape, self.tape.planes
        if of_gates:
            tape = tape._replace(gate_grads=np.zeros(self.gates.size, np.float32))
        scratch = tape.memory[tape.scratch :][: self.workers * tape.worker_size].reshape(self.workers, -1)
        weight_grads = scratch[:, tape.weight_grads :][:, : self.layout.weight_count]
        weight_grads[:] = planes["grad_gamma"] = planes["grad_beta"] = 0
        for result, grad in zip(self.results, grads, strict=True):
            self._write("grad", int(result.terms[0]["plane"][0]), grad)
        self._sweep(sweeps.BACKWARD, tape)
        parts = [weight_grads.sum(0), planes["grad_gamma"][self.scaled], planes["grad_beta"][self.shifted]]
        gate_grads = torch.from_numpy(tape.gate_grads).view(self.gates.shape) if of_gates else None
        return gate_grads, _shaped(np.concatenate(parts), self.parameters)

    def _sweep(self, task: int, tape: Any) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, MOST_THREADS))
        sweeps.sweep(tape, task, self.run, self.images, blocks_for(self.images), self.workers)
        if torch.get_num_threads() != threads:  # Numba resets OpenMP's thread count when it starts its own.
            torch.set_num_threads(threads)

    def _track_statistics(self) -> None:
        planes = self.tape.planes[self.tracked]
        count = self.images * self.tape.steps["pixels"][planes["step"]]
        rate = (self.momenta * self.run[planes["step"]]).astype(np.float32)
        unbiased = planes["var"] * (count / np.maximum(count - 1, 1)).astype(np.float32)
        for buffers, batch in ((self.means, planes["mean"]), (self.vars, unbiased)):
            old = _flat(buffers)
            torch._foreach_copy_(buffers, _shaped(old + rate * (batch - old), buffers))  # type: ignore[arg-type]
        torch._foreach_add_(self.plan.counters, 1)

    def _view(self, name: str, first: int, channels: int, sides: Sequence[int]) -> Tensor:
        """Consecutive planes, or their gradients, shaped (block, channel, pixel, lane)."""
        plane, pixels = self.tape.planes[first], prod(sides)
        strides = (int(plane[f"{name}_block"]), pitch(pixels), LANES, 1)
        shape = (blocks_for(self.images), channels, pixels, LANES)
        return torch.from_numpy(self.tape.memory).as_strided(shape, strides, int(plane[name]))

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
