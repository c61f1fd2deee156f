"""Every framework × device × way of running that the suite checks."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from .cases import Case
from .cuda_on_host import WithHostCompiler
from .libraries import CuPy, Jax, NumPy, Strict, Subject, TensorFlow, Torch, TorchFunc
from .runtimes import Onnx, TFLite, TorchOnnx
from .stand_ins import Interpreted, cuda_on_host
from .subjects import bare_module, core, exported, kernel, layer, module, reference


class Target(NamedTuple):
    framework: str  # each has a process of its own
    mode: str
    library: Callable[[], NumPy]
    subject: Callable[[Case], Subject]
    needs: tuple[str, ...] = ()  # modules, beyond the library's own
    slow: bool = False  # compiles for a second or so per case, so gets only the essential ones

    @property
    def name(self) -> str:
        return f"{self.framework}-{self.mode}"

    @property
    def gpu(self) -> bool:
        return _on_gpu(self.framework)

    def takes(self, case: Case) -> bool:
        """Whether the call exists here. Layers always flatten, and have no ensembles."""
        if self.subject is layer and case.weight and len(case.shape) == 1:
            return False
        if case.form == "census":  # `diagnose` counts in NumPy
            return self.name in ("numpy-reference", "numpy-kernel")
        if case.form == "rows":
            return self.framework in ("numpy", "torch") and self.mode in ("reference", "kernel")
        if case.form in ("position", "sparse") and self.name in ("numpy-kernel", "torch-kernel"):
            return True
        if case.form == "tangent" and self.mode in ("onnx", "tflite"):  # it serves derivatives
            return False
        if case.form == "tangent" and not self.gpu and self.subject is kernel:
            return True
        if case.form != "tiles":  # these have no layer, and no other kernel
            return self.subject in (core, reference)
        if self.subject in (exported, bare_module):
            return case.flatten and not case.weight
        if self.subject in (module, layer):
            return case.flatten and len(case.weight) <= 2
        if case.edges:  # only a layer joins the positions to their tiles
            return False
        return not (case.weight and self.subject is kernel and self.gpu)  # there it is dense

    def matches(self, name: str) -> bool:
        """A name, "cpu", "gpu", or the start of a name; "torch" leaves out "torch-cuda"."""
        if name in ("cpu", "gpu"):
            return self.gpu == (name == "gpu")
        return f"{self.name}-".startswith(f"{name}-") and (_on_gpu(name) or not self.gpu)


def _on_gpu(name: str) -> bool:
    return name.startswith("cupy") or "-cuda" in name


def _torch(framework: str, device: str, compiler: str) -> list[Target]:
    eager, compiled = partial(Torch, device), partial(Torch, device, compiled=True)
    return [
        Target(framework, "reference", eager, reference),
        Target(framework, "kernel", eager, kernel, (compiler,)),
        Target(framework, "module", eager, module),
        Target(framework, "func", partial(TorchFunc, device), core),
        Target(framework, "compiled", compiled, kernel, (compiler,), slow=True),
        Target(framework, "compiled-reference", compiled, reference, slow=True),
        Target(framework, "exported", eager, exported, slow=True),
    ]


_KERAS, _ONNX, _LITE = ("keras",), ("tf2onnx", "onnxruntime"), ("ai_edge_litert",)
TARGETS = [
    Target("numpy", "reference", NumPy, reference),
    Target("numpy", "kernel", NumPy, kernel, ("numba",)),
    Target("numpy", "strict", Strict, core),
    *_torch("torch", "cpu", "numba"),
    Target("torch", "onnx", TorchOnnx, bare_module, ("onnxscript", "onnxruntime"), slow=True),
    Target("jax", "eager", Jax, core, slow=True),
    Target("jax", "reference", partial(Jax, compiled=True), reference),
    Target("jax", "kernel", partial(Jax, compiled=True), kernel, ("numba",)),
    Target("tensorflow", "reference", TensorFlow, reference),
    Target("tensorflow", "onnx", Onnx, core, _ONNX),
    Target("tensorflow", "tflite", TFLite, core, _LITE),
    Target("keras-tensorflow", "eager", TensorFlow, layer, _KERAS),
    Target("keras-tensorflow", "graph", partial(TensorFlow, "graph"), layer, _KERAS),
    Target("keras-tensorflow", "xla", partial(TensorFlow, "xla"), layer, _KERAS, slow=True),
    Target("keras-tensorflow", "onnx", Onnx, layer, _KERAS + _ONNX, slow=True),
    Target("keras-tensorflow", "tflite", TFLite, layer, _KERAS + _LITE, slow=True),
    Target("keras-jax", "eager", Jax, layer, _KERAS, slow=True),
    Target("keras-jax", "jit", partial(Jax, compiled=True), layer, _KERAS, slow=True),
    Target("keras-torch", "eager", Torch, layer, _KERAS),
    Target("cuda", "on-host", WithHostCompiler, cuda_on_host),
    Target("triton", "interpreter", Interpreted, core),
    Target("cupy", "reference", CuPy, reference),
    Target("cupy", "kernel", CuPy, kernel),
    Target("jax-cuda", "jit", partial(Jax, "gpu", compiled=True), core),
    Target("keras-torch-cuda", "eager", partial(Torch, "cuda"), layer, _KERAS),
    *_torch("torch-cuda", "cuda", "triton"),
]
BY_NAME = {target.name: target for target in TARGETS}
