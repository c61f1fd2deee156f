"""Put the GPU kernels behind the public functions, on a machine with no GPU."""

import contextlib
import os
from typing import Any
from unittest import mock

import ml_dtypes
import numpy as np

from fta_core._backends.numpy import NUMPY
from fta_core._kernels import probe
from fta_core._kernels.gpu import cuda
from fta_core._kernels.interface import ActivationKernels, Unavailable
from fta_core._table import Table

from .cases import Case
from .cuda_on_host import HostDevice
from .libraries import Subject, Torch, need
from .subjects import core


def cuda_kernels(z: np.ndarray, grad: np.ndarray, table: Table) -> ActivationKernels | Unavailable:
    return probe.activation(
        "CUDA kernels", lambda: cuda.Activation(HostDevice()), np, z, grad, table
    )


def _no_sparse_product(*_: object) -> Unavailable:
    return Unavailable("the fused product has none on a GPU")


def cuda_on_host(case: Case) -> Subject:
    """NumPy arrays take the first-use check and the launch code that CuPy arrays take."""
    patch = mock.patch.multiple(
        NUMPY, activation_kernels=cuda_kernels, linear_kernels=_no_sparse_product
    )
    function, vjp = core(case)
    return Subject(patch(function), vjp and patch(vjp))


class Interpreted(Torch):
    """CPU tensors take the path of CUDA tensors, down to Triton's interpreter. Patches for good."""

    def __init__(self) -> None:
        os.environ["TRITON_INTERPRET"] = "1"
        super().__init__()
        interpreter = need("triton.runtime.interpreter")
        direct, kernels = (
            need("fta_core._backends.torch.direct"),
            need("fta_core._kernels.gpu.triton"),
        )
        self.host = HostDevice()
        for owner, name, stand_in in (
            (direct.KERNELS, "activation_kernels", direct.triton_kernels),
            (direct.KERNELS, "linear_kernels", _no_sparse_product),
            (self.torch.cuda, "device", contextlib.nullcontext),
            (kernels, "_empty", self._guarded),
            (interpreter, "_convert_float", _convert_bfloat16),
        ):
            mock.patch.object(owner, name, stand_in).start()

    def _guarded(self, like: Any, shape: tuple[int, ...]) -> Any:
        memory = self.host.empty(shape, f"i{like.element_size()}")
        return self.torch.from_numpy(memory).view(like.dtype).detach()

    def differentiate(self, *args: Any) -> Any:
        with np.errstate(all="ignore"):  # the interpreter runs on NumPy
            results = super().differentiate(*args)
        self.host.check_guards()
        return results


def _convert_bfloat16(x: np.ndarray, source: Any, target: Any, _: Any) -> np.ndarray:
    """The interpreter truncates to bfloat16, where a GPU rounds to nearest."""
    if target.is_bf16():
        return x.astype(ml_dtypes.bfloat16).view(np.uint16)
    return x.view(ml_dtypes.bfloat16).astype(np.float32)
