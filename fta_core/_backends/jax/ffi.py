"""JAX's way to the CPU kernels: a plan becomes a custom call in the program being compiled."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

import jax

from ..._kernels.cpu.runtime.launch import Host, Plan
from ..._types import Array

_handlers: dict[str, Callable[[int], int]] = {}


@functools.cache
def _api_version() -> tuple[int, ...]:
    header = Path(jax.ffi.include_dir(), "xla/ffi/api/c_api.h").read_text("utf-8")
    return tuple(map(int, re.findall(r"#define XLA_FFI_API_M(?:AJ|IN)OR (\d+)", header)))


class XlaHost(Host):
    """XLA allocates the outputs and lends its threads."""

    def run(self, plan: Plan, **inputs: Array) -> dict[str, Array]:
        from ..._kernels.cpu.runtime import native, xla

        name, dtypes = f"fta_{plan.kernel.name}", plan.kernel.dtypes
        if name not in _handlers:
            major, minor = _api_version()
            if major != xla.MAJOR_VERSION:
                raise RuntimeError(f"version {major}.{minor} of XLA's interface is not known")
            _handlers[name] = xla.handler(plan.kernel, minor)
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(_handlers[name]), platform="cpu")
        plan.check({array: inputs[array].shape for array in plan.inputs})
        operands = [jax.numpy.asarray(inputs[array], dtypes[array]) for array in plan.inputs]
        results = [jax.ShapeDtypeStruct(shape, dtypes[x]) for x, shape in plan.outputs.items()]
        description = native.describe(plan, [*plan.inputs, *plan.outputs])
        found = jax.ffi.ffi_call(name, results)(*operands, plan=description)
        return dict(zip(plan.outputs, found, strict=True))

    def is_broadcast(self, x: Array) -> bool:
        return False


XLA_HOST = XlaHost()
