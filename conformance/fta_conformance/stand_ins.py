"""Put the GPU kernels behind the public functions, on a machine with no GPU."""

import contextlib
import os
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np

from fta_core import _kernels
from fta_core._arrays import working
from fta_core._backends.generic import Backend
from fta_core._backends.numpy import NUMPY
from fta_core._kernels import cuda
from fta_core._table import build

from .cases import Case
from .cuda_on_host import HostDevice
from .libraries import Subject, Torch, need
from .subjects import core


def _launch_on_host(name: str) -> Callable[..., Any]:
    def launch(*args: Any) -> Any:
        *arrays, key, _ = args
        device, table = HostDevice(), build(key, working(arrays[0]))
        return getattr(cuda, name)(device, *arrays, table.on(device.contiguous(table.rows)))

    return launch


def cuda_on_host(case: Case) -> Subject:
    """NumPy arrays take the launch code that CuPy arrays take."""
    patch = mock.patch.multiple(
        NUMPY,
        forward=_launch_on_host("forward"),
        backward=_launch_on_host("backward"),
        matmul=partial(Backend.matmul, NUMPY),
        matmul_backward=partial(Backend.matmul_backward, NUMPY),
    )
    function, vjp = core(case)
    return Subject(patch(function), vjp and patch(vjp))


class Interpreted(Torch):
    """CPU tensors take the path of CUDA tensors, down to Triton's interpreter. Patches for good."""

    def __init__(self) -> None:
        os.environ["TRITON_INTERPRET"] = "1"
        super().__init__()
        interpreter = need("triton.runtime.interpreter")
        glue, kernels = need("fta_core._backends.torch_kernels"), need("fta_core._kernels.triton")
        for owner, name, stand_in in (
            (_kernels, "on_cpu", lambda *_: None),
            (_kernels, "sparse_product", lambda *_: None),
            (glue, "_triton", lambda _: kernels),
            (self.torch.cuda, "device", contextlib.nullcontext),
            (kernels, "_empty", self._guarded),
            (interpreter, "_convert_float", _convert_bfloat16),
        ):
            mock.patch.object(owner, name, stand_in).start()

    def _guarded(self, like: Any, shape: tuple[int, ...]) -> Any:
        memory = self.host.empty(shape, f"i{like.element_size()}")
        return self.torch.from_numpy(memory).view(like.dtype).detach()

    def differentiate(self, *args: Any) -> Any:
        self.host = HostDevice()
        with np.errstate(all="ignore"):  # the interpreter runs on NumPy
            results = super().differentiate(*args)
        self.host.check_guards()
        return results


def _convert_bfloat16(x: np.ndarray, source: Any, target: Any, _: Any) -> np.ndarray:
    """The interpreter truncates to bfloat16, where a GPU rounds to nearest."""
    if target.is_bf16():
        return x.astype(ml_dtypes.bfloat16).view(np.uint16)
    return x.view(ml_dtypes.bfloat16).astype(np.float32)
