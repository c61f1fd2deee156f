"""The rule, bound to TensorFlow as a custom gradient. A tape keeps only the terms."""

import functools
from collections.abc import Callable, Sequence

import tensorflow as tf

from ..._table import Table
from ..._types import Array, Impl
from .. import rule
from ..operations import Operations
from ..rule import Slots, Terms
from . import private
from .direct import KERNELS
from .namespace import xp


def apply(terms: Terms, opened: Slots, table: Table, impl: Impl) -> Sequence[Array]:
    present, arrays = rule.without_none(terms)
    if impl == "reference" or not private.CAN_TELL_MODES or private.have_tangents(arrays):
        return rule.evaluate(Operations(xp), terms, opened, table, "reference")

    @tf.custom_gradient
    def call(*arrays: Array) -> tuple[Sequence[Array], Callable[..., Sequence[Array]]]:
        terms = rule.with_none(present, arrays)

        def gradient(*incoming: Array) -> Sequence[Array]:
            needed = tuple(x is not None for x in terms)
            incoming = tuple(x if x is None else tf.convert_to_tensor(x) for x in incoming)
            derivative = functools.partial(_derivative, table=table)
            found = rule.gradients(derivative, terms, opened, incoming, needed)
            return [tf.zeros_like(terms[n]) if found[n] is None else found[n] for n in present]

        return _compute(terms, opened, table, impl), gradient

    if tf.executing_eagerly():
        return call(*arrays)
    # The gradient of a branch can use only that branch's own tensors, and not those around it.
    outputs = call(*map(tf.identity, arrays))
    private.free_gradient_with_its_graph(outputs[0].op)
    return outputs


def _derivative(terms: Terms, opened: Slots, table: Table) -> Sequence[Array]:
    arrays = rule.without_none(terms)[1]
    if private.are_on_a_tape(arrays) or private.have_tangents(arrays):
        # A custom gradient cannot tell what is needed, but a graph drops any call that is not.
        return [apply(terms, (slot,), table, "auto")[0] for slot in opened]
    return _compute(terms, opened, table, "auto")  # a SavedModel keeps no gradient of a gradient


def _compute(terms: Terms, opened: Slots, table: Table, impl: Impl) -> Sequence[Array]:
    return rule.rounded(xp, terms, opened, rule.evaluate(KERNELS, terms, opened, table, impl))
