"""The operations on tensors that hold data, with no autograd around them."""

import ctypes
import functools
import importlib
import importlib.util
import sys

import array_api_compat.torch as xp
import torch
from torch import Tensor

from ..._arrays import WORKING
from ..._kernels import probe
from ..._kernels.cpu import loader
from ..._kernels.interface import ActivationKernels, LinearKernels, Unavailable
from ..._table import Table
from ..operations import Operations
from .host import TORCH_HOST

WORKING_TYPE = {getattr(torch, name): working for name, working in WORKING.items()}


class Direct(Operations):
    def activation_kernels(
        self, z: Tensor, grad: Tensor, table: Table
    ) -> ActivationKernels | Unavailable:
        if z.is_cpu:
            return loader.activation(TORCH_HOST)
        if z.is_cuda:
            return triton_kernels(z, grad, table)
        return Unavailable(f"none runs on {z.device}")

    def linear_kernels(
        self, z: Tensor, weight: Tensor, table: Table
    ) -> LinearKernels | Unavailable:
        if not z.is_cpu:
            return Unavailable(f"the fused product has none on {z.device}")
        return loader.linear(TORCH_HOST, table.layout, weight.shape, WORKING_TYPE[weight.dtype])


KERNELS = Direct(xp)


def triton_kernels(z: Tensor, grad: Tensor, table: Table) -> ActivationKernels | Unavailable:
    if not has_triton():  # as is usual on Windows, so there is nothing to warn of
        return Unavailable("Triton is not installed")
    return probe.activation(f"Triton kernels on {z.device}", load_triton, xp, z, grad, table)


@functools.cache
def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def load_triton() -> ActivationKernels:
    if "triton" not in sys.modules and llvm_is_global():
        raise ImportError("importing Triton after TensorFlow 2.20 or 2.21 would crash")
    return importlib.import_module("fta_core._kernels.gpu.triton")


def llvm_is_global() -> bool:
    return sys.platform == "linux" and hasattr(ctypes.CDLL(None), "LLVMContextCreate")
