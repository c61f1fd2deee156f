"""torch's types, devices and tables. `sums` has the operations."""

import contextlib
import math
from collections.abc import Sequence

import array_api_compat.torch as xp
import numpy as np
import torch
from torch import Tensor

from ..._arrays import add_bias
from ..._kernels.cpu import loader
from ..._kernels.interface import Gradients, SparseKernels, Unavailable, Wanted
from ..._kernels.storage import check_storage
from ..._spec import Spec
from ..._table import Layout, Table
from ..._types import Array, Impl
from ..generic import IN_GRAPHS, Backend, Uploads
from ..operations import choose
from ..rule import GRAD, Bound, Slots, Terms
from . import for_onnx, modes, plain_step, position, private, sums
from .direct import KERNELS, WORKING_TYPE
from .host import TORCH_HOST

LEAST_PLANE = 8  # inputs. Smaller planes would leave most of a vector idle.

_NO_SCOPE = contextlib.nullcontext()
_UPLOADS = Uploads()


def _replicated_like(z: Tensor, constant: Tensor) -> Tensor:
    """A DTensor meets only its own kind. Every worker has the same constant."""
    if not hasattr(z, "device_mesh") or hasattr(constant, "device_mesh"):
        return constant
    from torch.distributed.tensor import DTensor

    return DTensor.from_local(constant, z.device_mesh, run_check=False)


def _result_type(z: Tensor, weight: Tensor | None) -> torch.dtype:
    """Under autocast a product has autocast's type, but z is never rounded."""
    if weight is None:
        return z.dtype
    dtype = weight.dtype if weight.dtype is z.dtype else torch.promote_types(z.dtype, weight.dtype)
    device = "cpu" if weight.is_cpu else weight.device.type  # which takes a microsecond
    if device != "meta" and torch.is_autocast_enabled(device) and dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return dtype


class TorchBackend(Bound, Backend):
    position_kernels = staticmethod(position.kernels)
    run_position_kernels = staticmethod(position.through_kernels)

    def apply(
        self, terms: Terms, opened: Slots, table: Table, impl: Impl, bias: Array = None
    ) -> Sequence[Tensor]:
        call = sums.Call(opened, table, impl, _result_type(terms[0], terms[2]))
        if modes.is_in_dynamo() and impl != "reference" and modes.way_for() is modes.TRANSFORMED:
            from . import in_dynamo

            first, *others = in_dynamo.apply(*terms, *sums.as_arguments(call))
            return add_bias(xp, first, bias), *others
        return sums.apply(terms, call, bias)

    def forward(self, z: Tensor, table: Table, impl: Impl, direction: Array = None) -> Tensor:
        if direction is None and impl != "reference" and modes.is_plain_step(z):
            return plain_step.apply(z, None, None, table, impl)
        return Bound.forward(self, z, table, impl, direction)

    def linear(
        self, z: Tensor, weight: Tensor, bias: Array, table: Table, impl: Impl,
        direction: Array = None,
    ) -> Tensor:  # fmt: skip
        is_usual = (
            direction is None and impl != "reference" and modes.is_plain_step(z, weight, bias)
        )
        if is_usual and _result_type(z, weight) is weight.dtype:
            return plain_step.apply(z, weight, bias, table, impl)
        return Bound.linear(self, z, weight, bias, table, impl, direction)

    def linear_with_sparse_gradient(
        self, z: Tensor, weight: Tensor, bias: Array, table: Table, impl: Impl
    ) -> Tensor:
        """The function transforms and the exporters have no sparse tensors, and get a dense one."""
        way = modes.way_for(z, weight, bias)
        if way is modes.RECORDED and modes.is_in_dynamo():
            eager = torch.compiler.disable(self.linear_with_sparse_gradient)
            return eager(z, weight, bias, table, impl)
        if way not in modes.EAGER:
            return self.linear(z, weight.to(self.product_type(z, weight)), bias, table, impl)
        call = sums.Call((GRAD,), table, impl, _result_type(z, weight), sparse=True)
        return sums.apply((z, None, weight, None), call, bias)[0]

    def linear_backward(
        self, z: Tensor, weight: Tensor, grad: Tensor, table: Table, impl: Impl, wanted: Wanted,
        direction: Array = None,
    ) -> Gradients:  # fmt: skip
        if wanted.sparse and modes.way_for(z, weight, grad) is modes.DIRECT:
            return KERNELS.linear_backward(z, weight, grad, table, impl, wanted)
        return Bound.linear_backward(self, z, weight, grad, table, impl, wanted, direction)

    def forward_on_axis(self, z: Tensor, axis: int, table: Table, impl: Impl) -> Tensor | None:
        if modes.way_for(z) not in modes.EAGER or not (z.is_cpu and z.is_contiguous()):
            return None
        if math.prod(z.shape[axis + 1 :]) < LEAST_PLANE or not choose(
            impl, loader.activation, TORCH_HOST
        ):
            return None
        return sums.apply(
            (z, None, None, None), sums.Call((GRAD,), table, impl, z.dtype, axis=axis)
        )[0]

    def scope(self, z: Tensor) -> contextlib.AbstractContextManager[None]:
        return _NO_SCOPE

    def floating(self, z: Array, name: str = "z") -> Tensor:
        z = z if isinstance(z, Tensor) else z.value  # a Keras variable
        dtype = z.dtype
        if dtype is torch.float16 and not modes.is_compiling() and z.is_neg():
            return z.resolve_neg()  # torch loses the sign when it widens such a view
        return z if dtype in WORKING_TYPE else Backend.floating(self, z, name)

    def default_float(self) -> torch.dtype:
        return torch.get_default_dtype()

    def product_type(self, z: Tensor, weight: Tensor) -> torch.dtype:
        if modes.way_for(weight) in modes.EAGER:
            check_storage(weight)  # torch's cast to this type would not
        return torch.promote_types(z.dtype, weight.dtype)

    def device(self, z: Tensor) -> torch.device:
        return z.device

    def move_input_axes(self, z: Tensor, source: Array, target: Array) -> Tensor:
        return z.movedim(source, target)  # `vmap` has no rule for its alias, moveaxis

    def moveaxis(self, out: Tensor, source: Array, target: Array, like: Tensor) -> Tensor:
        out = out.movedim(source, target)
        return out.contiguous() if like.is_contiguous() else out  # channels_last stays so

    def from_numpy(self, array: np.ndarray, like: Tensor) -> Tensor:
        return torch.from_numpy(array.copy()).to(like.device)

    def sparse_kernels(self, z: Tensor) -> SparseKernels | Unavailable:
        if not (z.is_cpu and modes.way_for(z) is modes.DIRECT):
            return Unavailable("fta_sparse has one only for eager calls on a CPU, with no gradient")
        return loader.activation(TORCH_HOST)

    def can_read(self, x: Tensor) -> bool:
        return modes.way_for(x) in modes.EAGER and x.is_cpu

    def position(self, z: Tensor, edges: Tensor, gaps: Tensor | None, impl: Impl) -> Tensor:
        edges, gaps = (
            _replicated_like(z, edges),
            None if gaps is None else _replicated_like(z, gaps),
        )
        backend = TorchBackend(for_onnx.xp) if modes.is_exporting_to_onnx() else self
        return Backend.position(backend, z, edges, gaps, impl)

    def upload(self, table: Table, z: Tensor) -> Table:
        dtype = getattr(torch, table.layout.dtype)
        rows = torch.tensor(table.rows, dtype=dtype, device=z.device)
        return Table(_replicated_like(z, rows), table.layout)

    def arange(self, count: int, like: Tensor) -> Tensor:
        return _replicated_like(like, torch.arange(count, device=like.device))

    def table(self, spec: Spec, z: Tensor) -> Table:
        """Uploaded once for eager calls. A tracer gets a copy of its own, which it may keep."""
        dtype = WORKING_TYPE[z.dtype]
        if modes.is_watched(z):
            if not modes.is_in_dynamo():
                with private.unseen_by_export(z):
                    return self.upload(spec.table(dtype), z)
            from . import constants

            rows, layout = constants.table(spec.to_bytes(), dtype)
            return self.upload(Table(rows, Layout(*layout)), z)
        original = spec.table(dtype)
        if (table := _UPLOADS.get(original, z.device)) is None:
            with torch.inference_mode(False):  # or it could not meet autograd later
                rows, layout = self.upload(original, z)
            table = Table(torch.func.debug_unwrap(rows), layout)  # a transform will have wrapped it
            _UPLOADS.keep(original, z.device, table)
        if z.is_cuda and torch.cuda.is_current_stream_capturing():
            IN_GRAPHS[id(table)] = table
        return table


TORCH = TorchBackend(xp)
