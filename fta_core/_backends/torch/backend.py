"""torch's types, devices and tables. `activation` and `linear` have the operations."""

import contextlib

import array_api_compat.torch as xp
import torch
from torch import Tensor

from ..._spec import Spec
from ..._table import Layout, Table
from ..._types import Array
from ..generic import IN_GRAPHS, Backend
from . import linear
from .activation import Differentiable
from .direct import WORKING_TYPE
from .modes import Mode, mode_of


class TorchBackend(Differentiable, Backend):
    linear_backward = staticmethod(linear.backward)
    linear = staticmethod(linear.forward)

    def scope(self, z: Tensor) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def floating(self, z: Array, name: str = "z") -> Tensor:
        z = z if isinstance(z, Tensor) else z.value  # a Keras variable
        if z.dtype is torch.float16 and not torch.compiler.is_compiling() and z.is_neg():
            return z.resolve_neg()  # torch loses the sign when it widens such a view
        return z if z.dtype in WORKING_TYPE else Backend.floating(self, z, name)

    def default_float(self) -> torch.dtype:
        return torch.get_default_dtype()

    def product_type(self, z: Tensor, weight: Tensor) -> torch.dtype:
        return torch.promote_types(z.dtype, weight.dtype)

    def device(self, z: Tensor) -> torch.device:
        return z.device

    def moveaxis(self, out: Tensor, source: Array, target: Array, like: Tensor) -> Tensor:
        out = out.movedim(source, target)
        return out.contiguous() if like.is_contiguous() else out  # channels_last stays so

    def upload(self, table: Table, z: Tensor) -> Table:
        dtype = getattr(torch, table.layout.dtype)
        return Table(torch.tensor(table.rows, dtype=dtype, device=z.device), table.layout)

    def table(self, spec: Spec, z: Tensor) -> Table:
        """Uploaded once for eager calls. A tracer gets a copy of its own, which it may keep."""
        dtype = WORKING_TYPE[z.dtype]
        if torch.compiler.is_dynamo_compiling():
            from . import constants

            rows, layout = constants.table(spec.to_bytes(), dtype)
            return self.upload(Table(rows, Layout(*layout)), z)
        mode, place = mode_of(z), (dtype, z.device)
        table = spec._tables.get(place)
        if table is None and mode is Mode.EAGER:
            with torch.inference_mode(False):  # or it could not meet autograd later
                table = spec._tables[place] = self.upload(spec.table(dtype), z)
        if table is None or mode not in (Mode.EAGER, Mode.TRANSFORMED):
            return self.upload(spec.table(dtype), z)
        if z.is_cuda and torch.cuda.is_current_stream_capturing():
            IN_GRAPHS[id(table)] = table
        return table


TORCH = TorchBackend(xp)
