"""One rule for every derivative, of any order. torch, JAX and TensorFlow each bind it.

Write C for the tiles' values at z or, given a direction, for their slopes times that direction.
Everything that we compute is the sum

    Σ C[example, feature, tile] · weight[feature, tile, output] · grad[example, output]

with one of its slots left open. With `GRAD` open it is the product, with `WEIGHT` the weight's
gradient, and with `DIRECTION` the input's. The activation is the same sum with no weight.

The sum is linear in each slot, and the slopes are constant. So each derivative is the sum again,
with something else in one slot, and the same few kernels serve every order and every mode.
"""

import functools
import math
from collections.abc import Callable, Sequence

from .._arrays import cast
from .._kernels.interface import Gradients, Wanted, tiled_shape
from .._table import Layout, Table
from .._types import Array, DType, Impl, Namespace, Shape
from .operations import Operations

Z, DIRECTION, WEIGHT, GRAD = range(4)

Terms = Sequence[Array]  # z and what is in each slot, in that order, or None
Slots = tuple[int, ...]
# It gives the sum with each of these slots open in turn. An open slot's term is never read.
Apply = Callable[[Terms, Slots], Sequence[Array]]


def evaluate(
    run: Operations, terms: Terms, opened: Slots, table: Table, impl: Impl,
    bias: Array = None, sparse: bool = False,
) -> list[Array]:  # fmt: skip
    """An `Apply` from a library's four operations. One pass opens both the direction and weight."""
    z, direction, weight, grad = terms
    found: list[Array] = [None] * 4
    if weight is None:
        if GRAD in opened:
            found[GRAD] = run.forward(z, table, impl, direction)
        if DIRECTION in opened:
            found[DIRECTION] = run.backward(z, grad, table, impl)
    else:
        if GRAD in opened:
            found[GRAD] = run.linear(z, weight, bias, table, impl, direction)
        if opened != (GRAD,):
            wanted = Wanted(DIRECTION in opened, WEIGHT in opened, sparse and WEIGHT in opened)
            direction = direction if wanted.weight else None
            found[DIRECTION:GRAD] = run.linear_backward(
                z, weight, grad, table, impl, wanted, direction
            )
    return [found[slot] for slot in opened]


def gradients(
    apply: Apply, terms: Terms, opened: Slots, incoming: Sequence[Array], needed: Sequence[bool]
) -> list[Array]:
    """Put each incoming gradient in its open slot, and open the others. None stands for 0."""
    totals: list[Array] = [None] * 4
    for slot, grad in zip(opened, incoming, strict=True):
        moving, slots = _moving(terms[DIRECTION] is not None, needed[:4], slot)
        if slots and grad is not None:
            for n, found in zip(moving, apply(_put(terms, slot, grad), slots), strict=True):
                totals[n] = found if totals[n] is None else totals[n] + found
    return totals


def tangents(apply: Apply, terms: Terms, opened: Slots, changes: Terms) -> list[Array]:
    """Put each term's change in that term's slot, and leave the same slots open. None is 0."""
    totals: dict[int, Array] = dict.fromkeys(opened)
    has_change = tuple(x is not None for x in changes)
    for n, slot in zip(*_moving(terms[DIRECTION] is not None, has_change), strict=True):
        if others := tuple(other for other in opened if other != slot):
            for other, found in zip(
                others, apply(_put(terms, slot, changes[n]), others), strict=True
            ):
                totals[other] = found if totals[other] is None else totals[other] + found
    return list(totals.values())


def batched(
    xp: Namespace, apply: Apply, terms: Terms, opened: Slots, is_batched: Sequence[bool]
) -> list[Array]:
    """For `vmap`, in one call if it can. Each batched term has the batch first, as results do."""
    size = next(x.shape[0] for x, has_batch in zip(terms, is_batched, strict=True) if has_batch)
    weight, is_shared = terms[WEIGHT], not is_batched[WEIGHT]
    if is_shared and WEIGHT in opened and len(opened) > 1:  # only that slot needs an ensemble
        others = tuple(slot for slot in opened if slot != WEIGHT)
        found = batched(xp, apply, terms, others, is_batched)
        found.insert(opened.index(WEIGHT), *batched(xp, apply, terms, (WEIGHT,), is_batched))
        return found

    stacks = [
        x if x is None or has_batch else xp.broadcast_to(x, (size, *x.shape))
        for x, has_batch in zip(terms, is_batched, strict=True)
    ]
    if weight is None or (is_shared and weight.ndim == 2 and WEIGHT not in opened):
        return list(apply(_put(stacks, WEIGHT, weight), opened))  # more examples, and no more

    # An ensemble takes one axis of examples after the weight's leading ones.
    members, examples = stacks[WEIGHT].shape[:-2], stacks[Z].shape[:-1]
    count = math.prod(examples[len(members) :])
    flat = [
        x if x is None or n == WEIGHT else _reshaped(xp, x, (*members, count))
        for n, x in enumerate(stacks)
    ]
    pairs = zip(opened, apply(flat, opened), strict=True)
    return [x if slot == WEIGHT else _reshaped(xp, x, examples) for slot, x in pairs]


def shape_of(terms: Terms, slot: int, layout: Layout) -> Shape:
    """That of the result with this slot open."""
    z, _, weight, _ = terms
    if slot != GRAD:
        return (weight if slot == WEIGHT else z).shape
    return tiled_shape(z.shape, layout) if weight is None else (*z.shape[:-1], weight.shape[-1])


def type_of(terms: Terms, slot: int) -> DType:
    return terms[Z if slot == DIRECTION or terms[WEIGHT] is None else WEIGHT].dtype


def rounded(xp: Namespace, terms: Terms, opened: Slots, found: Sequence[Array]) -> list[Array]:
    return [cast(xp, x, type_of(terms, slot)) for slot, x in zip(opened, found, strict=True)]


def without_none(terms: Terms) -> tuple[Slots, list[Array]]:
    """The slots that hold something, and what they hold, for a framework that takes only arrays."""
    present = tuple(n for n, x in enumerate(terms) if x is not None)
    return present, [terms[n] for n in present]


def with_none(present: Slots, arrays: Sequence[Array]) -> Terms:
    return [arrays[present.index(n)] if n in present else None for n in range(4)]


class Bound(Operations):
    """A framework whose four operations are all one differentiable `apply`."""

    def apply(
        self, terms: Terms, opened: Slots, table: Table, impl: Impl, bias: Array = None
    ) -> Sequence[Array]:
        raise NotImplementedError

    def forward(self, z: Array, table: Table, impl: Impl, direction: Array = None) -> Array:
        return self.apply((z, direction, None, None), (GRAD,), table, impl)[0]

    def backward(self, z: Array, grad: Array, table: Table, impl: Impl) -> Array:
        return self.apply((z, None, None, grad), (DIRECTION,), table, impl)[0]

    def linear(
        self, z: Array, weight: Array, bias: Array, table: Table, impl: Impl,
        direction: Array = None,
    ) -> Array:  # fmt: skip
        return self.apply((z, direction, weight, None), (GRAD,), table, impl, bias)[0]

    def linear_backward(
        self, z: Array, weight: Array, grad: Array, table: Table, impl: Impl, wanted: Wanted,
        direction: Array = None,
    ) -> Gradients:  # fmt: skip
        if wanted.sparse:  # which rows are active is no shape that a framework can foresee
            return self.dense_linear_backward(z, weight, grad, table, impl, wanted)
        return Gradients(
            *self.apply((z, direction, weight, grad), (DIRECTION, WEIGHT), table, impl)
        )


@functools.cache
def _moving(has_direction: bool, is_wanted: Sequence[bool], opened: int = Z) -> tuple[Slots, Slots]:
    """Those of the wanted terms that move a result, and the slot through which each does.

    z moves it as a direction would. Given a direction, it only picks slopes, and moves nothing.
    """
    slots = {DIRECTION if has_direction else Z: DIRECTION, WEIGHT: WEIGHT, GRAD: GRAD}
    found = {n: slot for n, slot in slots.items() if is_wanted[n] and slot != opened}
    return tuple(found), tuple(found.values())


def _put(terms: Terms, slot: int, x: Array) -> Terms:
    return *terms[:slot], x, *terms[slot + 1 :]


def _reshaped(xp: Namespace, x: Array, leading: Sequence[int]) -> Array:
    return x if x.ndim == len(leading) + 1 else xp.reshape(x, (*leading, x.shape[-1]))
