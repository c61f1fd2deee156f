"""The rule, bound to JAX as a primitive that keeps every transformation of plain operations.

`_sum` is the rule's sum, and runs a kernel. `_tangent` only puts off the sum's tangent, so that
reverse mode can transpose all of it at once, and get both gradients from one kernel.

The table is a parameter and no operand. JAX treats an operand as data: a batched ``cond`` would
give each example a copy of it, and zeros to those that take the other branch.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ..._arrays import working
from ..._kernels import probe
from ..._kernels.cpu import loader
from ..._kernels.interface import Unavailable
from ..._table import Layout, Table
from ..._types import Array, Impl
from .. import rule
from ..check import check_on_cpu
from ..operations import OnCpu, Operations
from ..rule import DIRECTION, WEIGHT, Slots, Terms, Z
from . import private
from .ffi import XLA_HOST

Arrays = Sequence[Array]
PLAIN, KERNELS = Operations(jnp), OnCpu(jnp, XLA_HOST)


@dataclass(frozen=True)
class Call:
    """The parameter of each primitive. Its operands are the terms that are present."""

    layout: Layout
    packed_rows: bytes = field(repr=False)  # the table, in a form that can be hashed
    present: Slots
    opened: Slots

    @property
    def table(self) -> Table:
        rows = np.frombuffer(self.packed_rows, self.layout.dtype).reshape(self.layout.rows, -1)
        return Table(rows, self.layout)

    def derivative(self, terms: Terms, opened: Slots) -> Arrays:
        """A `rule.Apply`."""
        if why_no_kernel(*terms) or isinstance(_checked(terms, self.table), Unavailable):
            return _evaluate(PLAIN, terms, opened, self.table)
        return bind(terms, opened, self.table)


def kernels_for(terms: Terms, table: Table, impl: Impl) -> rule.Apply | Unavailable:
    """The kernels for these terms. If the product has none, the activation's still serve."""
    z, _, weight, _ = terms
    found = why_no_kernel(*terms) or loader.why_no_numba()
    if not found and weight is not None and impl == "kernel":
        linear = KERNELS.linear_kernels(z, weight, table)
        found = linear if isinstance(linear, Unavailable) else None
    return found or _checked(terms, table)


def why_no_kernel(*terms: Array) -> Unavailable | None:
    """Why the kernels cannot take these arrays, or None."""
    arrays = [x for x in terms if x is not None]
    for x in arrays:
        if not all(isinstance(size, int) for size in x.shape):
            return Unavailable("its shapes are symbolic")
        if not jax.typeof(x).sharding.mesh.empty:
            return Unavailable("none runs on a mesh of devices")
    placed = [x for x in arrays if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer)]
    platforms = {device.platform for x in placed for device in x.devices()}
    others = (platforms or {jax.default_backend()}) - {"cpu"}
    return Unavailable(f"JAX has none on {others.pop()}") if others else None


def _checked(terms: Terms, table: Table) -> rule.Apply | Unavailable:
    """Each kind of call is checked once, on the CPU, outside of whatever is being traced."""
    outputs = None if terms[WEIGHT] is None else max(terms[WEIGHT].shape[-1], 1)
    is_directed, apply = terms[DIRECTION] is not None, functools.partial(bind, table=table)

    def check() -> None:
        with (
            jax.core.eval_context(),
            jax.default_device(jax.local_devices(backend="cpu")[0]),
            jax.debug_nans(False),
            jax.debug_infs(False),
            jax.transfer_guard("allow"),
        ):
            check_on_cpu(apply, table, outputs, is_directed)

    variant = table.layout, outputs, is_directed
    return probe.trusted("CPU kernels under XLA", variant, check) or apply


def bind(terms: Terms, opened: Slots, table: Table) -> Arrays:
    """In the terms' working types."""
    present, operands = rule.without_none(terms)
    call = Call(table.layout, table.rows.tobytes(), present, opened)
    return _sum.bind(*(x.astype(working(x)) for x in operands), call=call)


@contextlib.contextmanager
def usual_broadcasting() -> Iterator[None]:
    """A user may forbid implicit promotion in their own code. The reference relies on it."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@usual_broadcasting()
def _evaluate(run: Operations, terms: Terms, opened: Slots, table: Table) -> Arrays:
    return rule.rounded(jnp, terms, opened, rule.evaluate(run, terms, opened, table, "auto"))


def _compute(run: Operations, rows: Array, *operands: Array, call: Call) -> Arrays:
    terms = rule.with_none(call.present, operands)
    return _evaluate(run, terms, call.opened, Table(rows, call.layout))


_compiled = jax.jit(_compute, static_argnums=0, static_argnames="call")


def _run_eagerly(*operands: Array, call: Call) -> Arrays:
    """Here the rows are an argument, so that new bounds compile nothing."""
    run = PLAIN if why_no_kernel(*operands) else KERNELS
    with jax.disable_jit(False), jax.transfer_guard_host_to_device("allow"):
        return _compiled(run, call.table.rows, *operands, call=replace(call, packed_rows=b""))


def _lower(run: Operations, ctx: mlir.LoweringRuleContext, *operands: Array, call: Call) -> Arrays:
    run = run if private.may_hold_custom_call(ctx) else PLAIN
    compute = functools.partial(_compute, run, call.table.rows, call=call)
    return mlir.lower_fun(compute)(ctx, *operands)


def _results(*operands: Array, call: Call, **_: object) -> Arrays:
    terms = rule.with_none(call.present, operands)
    shapes = {slot: rule.shape_of(terms, slot, call.layout) for slot in call.opened}
    return [
        terms[Z].update(shape=shape, dtype=rule.type_of(terms, slot), weak_type=False)
        if slot != WEIGHT
        else terms[WEIGHT].update(weak_type=False)
        for slot, shape in shapes.items()
    ]


def _batch(operands: Arrays, dims: Sequence[int | None], *, call: Call) -> tuple[Arrays, Slots]:
    moved = [jnp.moveaxis(x, dim, 0) if dim else x for x, dim in zip(operands, dims, strict=True)]
    is_batched = [dim is not None for dim in rule.with_none(call.present, dims)]
    terms = rule.with_none(call.present, moved)
    found = rule.batched(jnp, call.derivative, terms, call.opened, is_batched)
    return found, (0,) * len(found)


def _differentiate(operands: Arrays, changes: Arrays, *, call: Call) -> tuple[Arrays, Arrays]:
    changes = [None if isinstance(x, ad.Zero) else x for x in changes]
    moving, changes = rule.without_none(rule.with_none(call.present, changes))
    outputs = _sum.bind(*operands, call=call)
    return outputs, _tangent.bind(*operands, *changes, call=call, moving=moving)


def _expand(*operands: Array, call: Call, moving: Slots) -> Arrays:
    """`_tangent` as the sums that it stands for. Its operands are the terms, then their changes."""
    terms = rule.with_none(call.present, operands)
    changes = rule.with_none(moving, operands[len(call.present) :])
    found = rule.tangents(call.derivative, terms, call.opened, changes)
    return [
        jnp.zeros(rule.shape_of(terms, slot, call.layout), rule.type_of(terms, slot))
        if x is None
        else x
        for slot, x in zip(call.opened, found, strict=True)
    ]


def _transpose(incoming: Arrays, *operands: Array, call: Call, moving: Slots = ()) -> Arrays:
    """`_tangent` is linear in its changes, and `_sum` in whichever term is not known."""
    unknown = list(map(ad.is_undefined_primal, operands))
    known = [
        jnp.zeros(x.aval.shape, x.aval.dtype) if ad.is_undefined_primal(x) else x
        for x in operands[: len(call.present)]
    ]
    slots = list(zip(call.present + moving, unknown, strict=True))
    needed = tuple((n, True) in slots for n in range(4))
    incoming = [None if isinstance(x, ad.Zero) else x for x in incoming]
    terms = rule.with_none(call.present, known)
    found = rule.gradients(call.derivative, terms, call.opened, incoming, needed)
    return [found[n] if is_unknown else None for n, is_unknown in slots]


def _expanded_under(transform: Callable[..., tuple]) -> Callable[..., tuple]:
    return lambda *args, **params: transform(functools.partial(_expand, **params), *args)


def _jvp(function: Callable[..., Arrays], operands: Arrays, changes: Arrays) -> tuple:
    moving = {n: x for n, x in enumerate(changes) if not isinstance(x, ad.Zero)}

    def of_moving(values: dict[int, Array]) -> Arrays:
        return function(*(dict(enumerate(operands)) | values).values())

    return jax.jvp(of_moving, [{n: operands[n] for n in moving}], [moving])


def _vmap(function: Callable[..., Arrays], operands: Arrays, dims: Sequence[int | None]) -> tuple:
    found = jax.vmap(function, tuple(dims))(*operands)
    return found, [0] * len(found)


_sum, _tangent = Primitive("fta_sum"), Primitive("fta_tangent")
for _primitive in _sum, _tangent:
    _primitive.multiple_results = True
    _primitive.def_abstract_eval(_results)
    ad.primitive_transposes[_primitive] = _transpose

_sum.def_impl(_run_eagerly)
ad.primitive_jvps[_sum] = _differentiate
batching.primitive_batchers[_sum] = _batch
mlir.register_lowering(_sum, functools.partial(_lower, PLAIN))
mlir.register_lowering(_sum, functools.partial(_lower, KERNELS), platform="cpu")

_tangent.def_impl(_expand)
ad.primitive_jvps[_tangent] = _expanded_under(_jvp)
batching.primitive_batchers[_tangent] = _expanded_under(_vmap)
mlir.register_lowering(_tangent, mlir.lower_fun(_expand))
