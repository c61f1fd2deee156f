"""How each array library takes arrays in, hands them back, and differentiates."""

import importlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .cases import FLOATS, Case, numpy_type
from .checks import Arrays


class Unavailable(Exception):
    """This machine cannot run a target."""


def need(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise Unavailable(f"{error.name} is not installed") from error


class Subject(NamedTuple):
    """The function under test and, for libraries without autodiff, ``vjp(*inputs, grad)``."""

    function: Callable[..., Any]
    vjp: Callable[..., Any] | None = None


def _scattered(case: Case, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    assert (np.diff(columns) > 0).all(), "the indices do not rise"
    width = case.shape[-1] * sum(t.tiles for t in case.tilings)
    dense = np.zeros((*case.shape[:-1], width), values.dtype)
    np.put_along_axis(dense, columns, values, -1)
    return dense


class NumPy:
    dtypes: tuple[str, ...] = FLOATS
    default_float = "float64"
    flushes = False  # whether subnormal numbers become 0
    views: tuple[str, ...] = "strided", "transposed", "flipped", "offset", "read-only"

    def put(self, x: np.ndarray) -> Any:
        return x.copy()

    def get(self, x: Any) -> np.ndarray:
        """Fails unless x is this library's kind of array, on its device."""
        assert isinstance(x, np.ndarray), type(x)
        return x

    def differentiate(self, subject: Subject, inputs: list[Any], grads: list[Any]) -> Any:
        pulled = [subject.vjp(*inputs, grad) for grad in grads] if subject.vjp else []
        return subject.function(*inputs), [p if isinstance(p, tuple) else (p,) for p in pulled]

    def run(
        self, subject: Subject, case: Case, inputs: Arrays, grads: Arrays
    ) -> tuple[np.ndarray, list[Arrays]]:
        placed = ([self._lay_out(x, case.layout) for x in xs] for xs in (inputs, grads))
        out, pulled = self.differentiate(subject, *placed)
        if case.form == "sparse":
            return _scattered(case, *map(self.get, out)), []
        return self.get(out), [[self.get(x) for x in each] for each in pulled]

    def _lay_out(self, x: np.ndarray, layout: str) -> Any:
        """The same numbers, as an awkward view."""
        match layout if layout in self.views else None:
            case "strided":
                return self.put(np.repeat(x, 2, -1))[..., ::2]
            case "transposed":
                return self.put(x.swapaxes(0, -1)).swapaxes(0, -1)
            case "flipped":
                return self.put(x[::-1])[::-1]
            case "offset":
                return self.put(np.insert(x.ravel(), 0, 0))[1:].reshape(x.shape)
            case "read-only":
                return np.broadcast_to(x, x.shape)
        return self.put(x)


class Strict(NumPy):
    """array-api-strict, on a device that is not its default."""

    dtypes, views = FLOATS[:2], ()

    def __init__(self) -> None:
        self.xp = need("array_api_strict")
        self.device = self.xp.Device("device1")

    def put(self, x: np.ndarray) -> Any:
        return self.xp.asarray(x.copy(), device=self.device)

    def get(self, x: Any) -> np.ndarray:
        assert x.device == self.device, x.device
        return np.from_dlpack(x.to_device(self.xp.Device("CPU_DEVICE")))


class CuPy(NumPy):
    flushes, views = True, NumPy.views[:4]

    def __init__(self) -> None:
        self.cupy = need("cupy")
        if not self.cupy.is_available():
            raise Unavailable("CuPy finds no GPU")
        if int(self.cupy.__version__.partition(".")[0]) < 14:  # which added bfloat16
            self.dtypes = FLOATS[:3]

    def put(self, x: np.ndarray) -> Any:
        return self.cupy.asarray(x.copy())

    def get(self, x: Any) -> np.ndarray:
        assert isinstance(x, self.cupy.ndarray), type(x)
        return np.asarray(x.get())


class Torch(NumPy):
    default_float = "float32"
    views: tuple[str, ...] = "strided", "transposed", "offset"

    def __init__(self, device: str = "cpu", compiled: bool = False) -> None:
        self.torch, self.device, self.compiled = need("torch"), device, compiled
        if device == "cuda" and not self.torch.cuda.is_available():
            raise Unavailable("torch finds no GPU")

    def put(self, x: np.ndarray) -> Any:
        wide = x.astype(np.float32) if x.dtype.name == "bfloat16" else x.copy()
        return self.torch.from_numpy(wide.copy()).to(self.device, getattr(self.torch, x.dtype.name))

    def get(self, x: Any) -> np.ndarray:
        assert x.device.type == self.device, x.device
        dtype = numpy_type(str(x.dtype).removeprefix("torch."))
        return x.to_dense().double().numpy(force=True).astype(dtype)

    def differentiate(self, subject: Subject, inputs: list[Any], grads: list[Any]) -> Any:
        torch, function = self.torch, subject.function
        if self.compiled:
            torch.compiler.reset()
            need("torch._functorch.config").donated_buffer = False  # it forbids a second backward
            function = torch.compile(function, fullgraph=True)
        inputs = [x.detach().requires_grad_(bool(grads)) for x in inputs]
        out = function(*inputs)
        return out, [torch.autograd.grad(out, inputs, g, retain_graph=True) for g in grads]


class TorchFunc(Torch):
    def differentiate(self, subject: Subject, inputs: list[Any], grads: list[Any]) -> Any:
        if not grads:
            return subject.function(*inputs), []
        out, pull = self.torch.func.vjp(subject.function, *inputs)
        return out, [pull(grad) for grad in grads]


class Jax(NumPy):
    flushes, views = True, ()

    def __init__(self, device: str = "cpu", compiled: bool = False) -> None:
        self.jax, self.compiled = need("jax"), compiled
        self.jax.config.update("jax_enable_x64", True)
        self.jax.config.update("jax_default_matmul_precision", "highest")  # GPUs default to TF32
        try:
            self.device = self.jax.devices(device)[0]
        except RuntimeError as error:
            raise Unavailable("JAX finds no GPU") from error

    def put(self, x: np.ndarray) -> Any:
        return self.jax.device_put(x, self.device)

    def get(self, x: Any) -> np.ndarray:
        assert x.devices() == {self.device}, x.devices()
        return np.asarray(x)

    def differentiate(self, subject: Subject, inputs: list[Any], grads: list[Any]) -> Any:
        jit = self.jax.jit if self.compiled else lambda f: f
        if not grads:
            return jit(subject.function)(*inputs), []

        @jit
        def both(grad: Any, *inputs: Any) -> Any:
            out, pull = self.jax.vjp(subject.function, *inputs)
            return out, pull(grad)

        results = [both(grad, *inputs) for grad in grads]
        return results[0][0], [pulled for _, pulled in results]


class TensorFlow(NumPy):
    default_float, flushes, views = "float32", True, ()

    def __init__(self, mode: str = "eager") -> None:
        self.tf, self.mode = need("tensorflow"), mode
        self.tf.get_logger().setLevel("ERROR")  # it warns that each case is traced anew

    def put(self, x: np.ndarray) -> Any:
        return self.tf.constant(x)

    def get(self, x: Any) -> np.ndarray:
        assert self.tf.is_tensor(x), type(x)
        return np.asarray(x.numpy())

    def differentiate(self, subject: Subject, inputs: list[Any], grads: list[Any]) -> Any:
        def both(grad: Any, z: Any, *others: Any) -> Any:
            if self.mode == "graph" and z.ndim > 1:  # as in `fit`, the batch is known only later
                z = self.tf.compat.v1.placeholder_with_default(z, (None, *z.shape[1:]))
            inputs = z, *others
            with self.tf.GradientTape() as tape:
                tape.watch(inputs if grads else ())
                out = subject.function(*inputs)
            return out, tape.gradient(out, inputs, grad) if grads else ()

        if self.mode != "eager":
            both = self.tf.function(both, jit_compile=self.mode == "xla", autograph=False)
        results = [both(grad, *inputs) for grad in grads or [None]]
        return results[0][0], [pulled for _, pulled in results if pulled]
