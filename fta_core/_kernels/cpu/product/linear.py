"""Plan the fused product: which kernels to run, and in what blocks."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...._table import Layout, Table
from ...._types import Array, Shape
from ...interface import Gradients, Wanted, table_shape
from ..activation.chunks import ChunkForm
from ..activation.windows import BLOCK, Form, describe, padded_width
from ..language.memory import VECTOR
from ..runtime.jit import compiled
from ..runtime.launch import Host, Plan, Work
from . import by_tile, forward, gradients, narrow
from .panels import MOST_EXAMPLES
from .rows import gradient_rows

BLOCK_COLUMNS = 128  # of the output, which one search for the tiles serves
NARROW_BYTES = 1 << 14  # of a narrow weight at a time, so that it stays in the L1 cache
SHORTEST_RUN = 4096  # examples whose part of the weight's gradient is one running sum
ZEROED_BYTES = 1 << 17  # of the weight's gradient at a time, so that it stays in the L2 cache


class _Sizes(NamedTuple):
    """What both passes derive from the shapes. The weight is a matrix, or one per matrix of z."""

    inputs: dict[str, Shape]
    layout: Layout
    is_directed: bool
    members: int
    batch: int
    features: int
    outputs: int

    @classmethod
    def of(cls, z: Shape, weight: Shape, layout: Layout, is_directed: bool) -> "_Sizes":
        ensemble, rows = z[:-2] if len(weight) > 2 else (), table_shape(z, layout)
        inputs = {"z": tuple(z), "weight": (*ensemble, z[-1] * layout.k, weight[-1]), "rows": rows}
        if weight != inputs["weight"]:  # also where no kernel is to read it
            raise ValueError(f"weight must have shape {inputs['weight']}, got {tuple(weight)}")
        inputs |= {"direction": tuple(z)} if is_directed else {}
        batch = z[-2] if ensemble else math.prod(z[:-1])
        return cls(inputs, layout, is_directed, math.prod(ensemble), batch, z[-1], weight[-1])

    @property
    def out(self) -> Shape:
        return *self.inputs["z"][:-1], self.outputs

    @property
    def itemsize(self) -> int:
        return np.dtype(self.layout.dtype).itemsize

    @property
    def lanes(self) -> int:
        return VECTOR // self.itemsize

    @property
    def bytes_per_feature(self) -> int:
        return self.layout.k * self.outputs * self.itemsize

    @property
    def nanoseconds(self) -> float:
        """Roughly, of the forward pass."""
        inputs = self.members * self.batch * self.features
        return inputs * self.layout.width / 4 * (3 + self.outputs * self.itemsize / 64)

    @property
    def are_narrow(self) -> bool:
        return self.outputs <= narrow.MOST_OUTPUTS

    @property
    def narrow_features(self) -> int:
        """How many features the narrow kernels take at a time. It is a whole number of vectors."""
        fitting = NARROW_BYTES // self.bytes_per_feature
        return min(max(32, fitting // 16 * 16), BLOCK)

    @property
    def width(self) -> int:
        return padded_width(self.layout)

    @property
    def form(self) -> Form:
        return describe(self.inputs["z"], self.layout, self.width, self.is_directed)[0]

    def padded(self, columns: int) -> int:
        """The width of the panels that hold this many columns."""
        lanes = self.lanes
        return next(
            (n for n in (lanes // 4, lanes // 2) if columns <= n), -(-columns // lanes) * lanes
        )

    def numbers(self, most_examples: int, block_features: int) -> dict[str, int]:
        """The arguments of `Product`, with blocks of examples that are as even as can be."""
        blocks = math.ceil(self.batch / min(most_examples, MOST_EXAMPLES))
        sizes = {"batch": self.batch, "features": self.features, "outputs": self.outputs}
        table = {"row_count": self.layout.rows, "k": self.layout.k, "width": self.width}
        examples = math.ceil(self.batch / max(blocks, 1))
        return sizes | table | {"block_examples": examples, "block_features": block_features}


@functools.lru_cache(maxsize=1024)
def plan_forward(
    z: Shape, weight: Shape, layout: Layout, has_bias: bool, is_directed: bool
) -> Plan:
    sizes = _Sizes.of(z, weight, layout, is_directed)
    if sizes.are_narrow:
        kernel = compiled(narrow.multiply_narrow, layout.dtype, sizes.form, sizes.outputs)
        numbers = sizes.numbers(MOST_EXAMPLES, sizes.narrow_features)
    else:
        kernel = compiled(forward.multiply, layout.dtype, ChunkForm.of(layout, is_directed))
        numbers = _blocks_of_panels(sizes)
    numbers["bias_size"] = has_bias * sizes.outputs
    inputs = sizes.inputs | ({"bias": (sizes.outputs,)} if has_bias else {})
    items = sizes.members * sizes.batch * math.ceil(sizes.outputs / BLOCK_COLUMNS)
    # A last block that is narrow takes less time, so no thread should be left with it alone.
    turns = 2 if sizes.outputs > BLOCK_COLUMNS and sizes.outputs % BLOCK_COLUMNS else 1
    return Plan(kernel, inputs, {"out": sizes.out}, Work(items, sizes.nanoseconds, turns), numbers)


def _blocks_of_panels(sizes: _Sizes) -> dict[str, int]:
    """The sizes of the blocks that `forward.multiply` works in."""
    columns, k = min(sizes.outputs, BLOCK_COLUMNS), sizes.layout.k
    stride = sizes.padded(columns)
    if stride * sizes.itemsize % 512 == 0:  # such rows would crowd into a few sets of the cache
        stride += sizes.lanes
    # A copy pays if a row spans several panels, and each copy serves many examples and features.
    panel = forward.VECTORS * VECTOR
    features = 1 << max(1, forward.PACKED_BYTES // (k * panel)).bit_length() - 1
    can_pack = sizes.outputs * sizes.itemsize > panel and features >= 4
    examples = forward.SUMS_BYTES // (stride * sizes.itemsize)
    return sizes.numbers(examples, features if can_pack else sizes.lanes) | {
        "block_columns": columns,
        "block_stride": stride,
        "packing_pays": 4 * k if can_pack else MOST_EXAMPLES + 1,
    }


@functools.lru_cache(maxsize=1024)
def plan_backward(
    z: Shape, weight: Shape, layout: Layout, wanted: Wanted, is_directed: bool
) -> Plan:
    sizes = _Sizes.of(z, weight, layout, is_directed)
    inputs, items = sizes.inputs | {"grad": sizes.out}, sizes.members * sizes.features
    run = max(SHORTEST_RUN, math.isqrt(sizes.batch))
    # The sparse kernels have only one running sum, so a long batch goes by way of the dense one.
    wanted = Wanted(wanted.z, wanted.weight and (sizes.batch > run or not wanted.sparse))
    outputs = {"dz": tuple(z)} if wanted.z else {}
    if wanted.weight:
        outputs |= dict.fromkeys(
            ["dw", "partial_dw"] if sizes.batch > run else ["dw"], inputs["weight"]
        )
    if not wanted.z:
        del inputs["weight"]
    if sizes.are_narrow:
        constants = sizes.form, sizes.outputs, wanted
        kernel = compiled(narrow.pull_back_narrow, layout.dtype, *constants)
        features, turns = sizes.narrow_features, 1
    else:
        form = ChunkForm.of(layout, is_directed)
        kernel = compiled(_backward_on_panels(sizes), layout.dtype, form, wanted)
        features = max(1, min(ZEROED_BYTES // sizes.bytes_per_feature, sizes.lanes))
        turns = max(1, min(items // 64, sizes.batch // 4, 4))
    zeroing = wanted.weight * math.prod(sizes.inputs["weight"])
    work = Work(items, 2 * sizes.nanoseconds + zeroing / 10, turns)
    if sizes.are_narrow and items < 8:  # threads would lose more on sharing dz than they gain
        work = work._replace(nanoseconds=0)
    return Plan(
        kernel, inputs, outputs, work, sizes.numbers(MOST_EXAMPLES, features) | {"run": run}
    )


def _backward_on_panels(sizes: _Sizes) -> Callable[..., None]:
    # Sorting pays if a tile has several examples, and the sooner the more vectors a row has.
    k, vectors = sizes.layout.k, min(math.ceil(sizes.outputs / sizes.lanes), 4)
    sorts = sizes.batch * vectors >= 5 * k and k <= by_tile.MOST_SORTED_TILES
    return by_tile.pull_back_sorted if sorts else gradients.pull_back


class Linear:
    """Results have the table's type."""

    def __init__(self, host: Host) -> None:
        self.host = host

    def forward(
        self, z: Array, weight: Array, bias: Array, table: Table, direction: Array = None
    ) -> Array:
        plan = plan_forward(
            z.shape, weight.shape, table.layout, bias is not None, direction is not None
        )
        return self.host.run(
            plan, z=z, direction=direction, weight=weight, bias=bias, rows=table.rows
        )["out"]

    def backward(
        self, z: Array, weight: Array, grad: Array, table: Table, wanted: Wanted,
        direction: Array = None,
    ) -> Gradients:  # fmt: skip
        plan = plan_backward(z.shape, weight.shape, table.layout, wanted, direction is not None)
        found = {}
        if plan.outputs:
            found = self.host.run(
                plan, z=z, direction=direction, weight=weight, grad=grad, rows=table.rows
            )
        if wanted.sparse:
            found["dw"] = gradient_rows(
                self.host, z, grad, table, weight.shape[-1], found.get("dw")
            )
        return Gradients(found.get("dz"), found.get("dw"))
