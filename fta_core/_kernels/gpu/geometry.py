"""How the GPU kernels, CUDA C and Triton alike, spread their work over blocks of threads."""

import math

from ..._table import Layout

THREADS = 128  # per block
STORE = 16  # bytes that a thread writes at once
STEPS = 4  # stores per thread


def forward_blocks(outputs: int, itemsize: int, layout: Layout) -> int:
    """The grid of the forward kernel, which passes over the output `STEPS` times its own length.

    That length is a whole number of tables, so a thread meets the same tiles at every step, and
    loads their edges once.
    """
    block = THREADS * STORE // itemsize
    needed, unit = -(-outputs // block), shortest_pass(itemsize, layout) // block
    return int(min(needed, -(-needed // (STEPS * unit)) * unit))


def shortest_pass(itemsize: int, layout: Layout) -> int:
    """The fewest outputs that are whole blocks and whole tables. Up to this, one step does all."""
    return math.lcm(THREADS * STORE // itemsize, layout.k * layout.rows)


def backward_blocks(inputs: int) -> int:
    """The grid of the backward kernel, which has a thread per input."""
    return -(-inputs // THREADS)
