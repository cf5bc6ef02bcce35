"""The records that a traced network becomes.

A *block* is LANES images. A *plane* is one channel of one block, with the images innermost, so that every
kernel is scalar code over whole vectors. Slicing, concatenating and shuffling channels only rename planes.
A plane holds its values before batch normalisation: whoever reads it applies `scale`, `shift` and the ReLU.
All addresses count floats from the start of `Tape.memory`.
"""

from typing import NamedTuple

import numpy as np

COPY, SUM, DEPTHWISE, DENSE, AVERAGE, MAXIMUM, ACTIVATION, PRODUCT = range(8)
SIGMOID, HARD_SIGMOID, NORMAL, NORMAL_BY_TANH = range(4)
"""The gates that an activation is made of."""
TILE = 8
"""Planes are padded to a multiple of this many pixels, which is how many a kernel computes at once."""
UNGATED = 0
"""The gate that is 1 for every real image and 0 in the lanes that pad the last block."""


def _record(integers: str, floats: str = "") -> np.dtype:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f4") for name in floats.split()]
    return np.dtype(fields, align=True)


# A plane lies at value + block × value_block + worker × value_worker, and its gradient likewise.
PLANE = _record(
    # A `frozen` norm, or a bias, has a scale and a shift that do not depend on the batch.
    "step normed frozen value value_block value_worker grad grad_block grad_worker",
    # The gradient before the norm is scale × (the gradient after it) + slope × value + offset.
    "gamma beta eps mean var scale shift slope offset grad_gamma grad_beta",
)
# One channel that a step reads: gate × clamp(normalised plane, low, high).
OPERAND = _record("plane gate normed", "low high")
STEP = _record(
    # Its operands and its output planes. A sum lists all the terms of one channel together.
    "kind first count output channels pixels_in pixels pitch normed "
    # An activation is its gate `function`, which may multiply its input. A product's operands are its planes, and
    # then a factor of one pixel for each.
    "function times_input "
    # A window copies its input into a padded stage, of `area` floats a channel. The tables give each input
    # pixel's place there (inner), each output pixel's window (origin) and each tap's offset from that.
    "inner origin taps tap_count stage area grad_stage grad_area margin span "
    # A depthwise step that is `fused` runs inside the next, and its output lives only that long.
    "weight transposed strided fused direct retained"
)


class Tape(NamedTuple):
    memory: np.ndarray
    steps: np.ndarray
    operands: np.ndarray
    planes: np.ndarray
    table: np.ndarray
    """Pixel positions, then each worker's room for the addresses of one step."""
    open: np.ndarray
    """By gate: whether it is other than zero for some image."""
    sums: np.ndarray
    """By worker and plane: the two partial sums behind batch statistics or their gradients."""
    gate_grads: np.ndarray
    """By gate and image, laid out like the gates. It is empty when gates need no gradient."""
    gates: int
    gates_block: int
    scratch: int
    """Each worker's area starts `worker_size` after the last. Stages, `spare` and `weight_grads` are inside it."""
    worker_size: int
    spare: int
    weight_grads: int
    addresses: int
    addresses_size: int
