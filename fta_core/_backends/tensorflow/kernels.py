"""The CPU kernels on tensors: by way of NumPy in eager calls, and as operations in graphs."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ... import _plain
from ..._arrays import cast
from ..._kernels import probe
from ..._kernels.cpu.activation import position, tiles
from ..._kernels.cpu.product import linear
from ..._kernels.cpu.runtime.launch import Plan
from ..._kernels.cpu.runtime.tensorflow import MOST_AXES, Call
from ..._kernels.interface import Gradients, Positions, Unavailable, Wanted
from ..._spec import Spec
from ..._table import Layout, Table
from ..._tiling import Tiling
from ..._types import Array, Shape
from .. import rule
from ..check import check_on_cpu
from ..numpy import NUMPY
from ..operations import Operations
from ..rule import DIRECTION, GRAD, WEIGHT, Slots, Terms
from . import private, twins
from .namespace import undifferentiated as xp

TERMS = "z", "direction", "weight", "grad"  # as the kernels name them


class Activation:
    def forward(self, z: Array, table: Table) -> Array:
        return self.tangent(z, None, table)

    def tangent(self, z: Array, direction: Array, table: Table) -> Array:
        return _sum((z, direction, None, None), (GRAD,), table)[0]

    def backward(self, z: Array, grad: Array, table: Table) -> Array:
        return _sum((z, None, None, grad), (DIRECTION,), table)[0]


class Linear:
    def forward(
        self, z: Array, weight: Array, bias: None, table: Table, direction: Array = None
    ) -> Array:
        return _sum((z, direction, weight, None), (GRAD,), table)[0]

    def backward(
        self, z: Array, weight: Array, grad: Array, table: Table, wanted: Wanted,
        direction: Array = None,
    ) -> Gradients:  # fmt: skip
        opened = (DIRECTION,) * wanted.z + (WEIGHT,) * wanted.weight
        found = _sum((z, direction, weight, grad), opened, table)
        return Gradients(found[0] if wanted.z else None, found[-1] if wanted.weight else None)


class Position:
    """Where no gradient is wanted, as on a model's inputs."""

    def forward(self, z: Array, edges: Array, gaps: Array | None, wants_widths: bool) -> Positions:
        if tf.executing_eagerly():
            z, edges, gaps = _in_numpy([z, edges, gaps])
            return Positions(tf.convert_to_tensor(NUMPY.position(z, edges, gaps, "kernel")), None)

        def portable(z: Array, edges: Array, gaps: Array) -> list[Array]:
            return [_plain.position(xp, z, edges, gaps, tf.range(tf.shape(edges, tf.int64)[0]))]

        call = Call(_plan_position, (), z.dtype.name, ("z", "edges", "gaps"), ("out", "faults"))
        arrays = z, *_plain.with_faults_as_nan(xp, edges, gaps)  # as a graph is not to raise
        return Positions(twins.through_twin(call, 1, portable, *arrays)[0], None)


def why_no_operation(arrays: Sequence[Array]) -> Unavailable | None:
    """Why a graph cannot have a kernel for these arrays, or None."""
    if max(x.ndim for x in arrays) > MOST_AXES:
        return Unavailable(f"a graph has none for over {MOST_AXES} axes")
    with twins.REGISTERING:
        return probe.trusted("CPU kernels in TensorFlow's graphs", (), _check)


def _check() -> None:
    """Every kernel is reached in the same way, so the smallest two stand for all."""
    table = Spec(Tiling(-1, 1)).table("float32")

    def run(terms: Terms, slot: int) -> Array:
        present, arrays = rule.without_none(terms)
        function = twins.with_kernel(_call(present, (slot,), table.layout), 1)
        return function(*map(tf.constant, (table.rows, *arrays)))[0]

    with tf.init_scope(), tf.device("CPU"), private.unseen_by_tapes():
        check_on_cpu(lambda terms, opened: [run(terms, x) for x in opened], table, None, False)


def _sum(terms: Terms, opened: Slots, table: Table) -> Sequence[Array]:
    """The rule's sum, in the table's type."""
    if tf.executing_eagerly():
        terms = _in_numpy([x if x is None else cast(xp, x, table.layout.dtype) for x in terms])
        return list(map(tf.convert_to_tensor, rule.evaluate(NUMPY, terms, opened, table, "kernel")))
    present, arrays = rule.without_none(terms)

    def portable(rows: Array, *arrays: Array) -> Sequence[Array]:
        terms = rule.with_none(present, arrays)
        return rule.evaluate(Operations(xp), terms, opened, Table(rows, table.layout), "reference")

    arrays = [tf.constant(table.rows), *(cast(xp, x, table.layout.dtype) for x in arrays)]
    return twins.through_twin(_call(present, opened, table.layout), len(opened), portable, *arrays)


def _in_numpy(tensors: Sequence[Array]) -> list[np.ndarray | None]:
    return [x if x is None else np.asarray(x) for x in tensors]


def _call(present: Slots, opened: Slots, layout: Layout) -> Call:
    inputs, outputs = ("rows", *(TERMS[n] for n in present)), ["out"]
    if WEIGHT in present and opened != (GRAD,):
        outputs = ["dz"] * (DIRECTION in opened) + ["dw", "partial_dw"] * (WEIGHT in opened)
    return Call(_plan_sum, (opened, layout), layout.dtype, inputs, tuple(outputs))


def _plan_sum(shapes: dict[str, Shape], dtype: str, opened: Slots, layout: Layout) -> Plan:
    z, weight, is_directed = shapes["z"], shapes.get("weight"), "direction" in shapes
    if weight is None:
        return tiles.plan(z, layout, backward=opened == (DIRECTION,), is_directed=is_directed)
    if opened == (GRAD,):
        return linear.plan_forward(z, weight, layout, False, is_directed)
    wanted = Wanted(DIRECTION in opened, WEIGHT in opened)
    return linear.plan_backward(z, weight, layout, wanted, is_directed)


def _plan_position(shapes: dict[str, Shape], dtype: str) -> Plan:
    if (k := shapes["edges"][-1] - 1) < 1:
        raise ValueError(f"edges must have shape (d, k + 1), got {shapes['edges']}")
    return position.plan(shapes["z"], k, dtype, has_gaps=True, wants_widths=False)
