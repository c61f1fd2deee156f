"""Streams, graph replay and 64-bit offsets on a real GPU. Each check raises if it fails."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.testing import assert_array_equal

from fta_conformance.libraries import CuPy, Torch
from fta_core import Tiling, fta, fta_vjp

TILING = Tiling(-1, 1)
FIRST, SECOND = np.random.default_rng(0).standard_normal((2, 512, 256), np.float32)
WIDE, INPUTS = Tiling(-1, 1, 4096), 2**19 + 8  # more than 2^31 outputs


def both(z: Any, tiling: Tiling = TILING) -> tuple[Any, Any]:
    out = fta(z, tiling, impl="kernel")
    return out, fta_vjp(z, out, tiling, impl="kernel")


def expect(get: Callable[[Any], Any], results: Any, z: Any, tiling: Tiling = TILING) -> None:
    out = fta(z, tiling, impl="reference")
    assert_array_equal(get(results[0]), out)
    assert_array_equal(get(results[1]), fta_vjp(z, out, tiling, impl="reference"))


def past_2_to_the_31(library: Any) -> None:
    z = np.linspace(-1, 0.9, INPUTS, dtype=np.float32)[:, None]
    results = both(library.put(z), WIDE)
    for part in slice(16), slice(-16, None):
        expect(library.get, [x[part] for x in results], z[part], WIDE)


def torch_side_stream() -> None:
    library = Torch("cuda")
    torch, z, later = library.torch, library.put(FIRST), library.put(SECOND)
    both(z)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**9)  # a kernel on any other stream would see the old z
        results = both(z.copy_(later))
    torch.cuda.synchronize()
    expect(library.get, results, SECOND)


def torch_graph_replay() -> None:
    library = Torch("cuda")
    torch, z = library.torch, library.put(FIRST)
    both(z)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        results = both(z)
    z.copy_(library.put(SECOND))
    graph.replay()
    expect(library.get, results, SECOND)


def torch_compiled_graphs() -> None:
    library = Torch("cuda")
    compiled = library.torch.compile(
        lambda z: fta(z, TILING), mode="reduce-overhead", fullgraph=True
    )
    for z in FIRST, SECOND, FIRST, SECOND:
        assert_array_equal(library.get(compiled(library.put(z))), fta(z, TILING, impl="reference"))


def cupy_side_stream() -> None:
    library = CuPy()
    cupy, z, later = library.cupy, library.put(FIRST), library.put(SECOND)
    spin = 'extern "C" __global__ void f() { for (auto t = clock64(); clock64() - t < 1e9;); }'
    both(z)
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.RawKernel(spin, "f")((1,), (1,), ())
        z[...] = later
        results = both(z)
        stream.synchronize()
    expect(library.get, results, SECOND)


def cupy_graph_replay() -> None:
    library = CuPy()
    with library.cupy.cuda.Stream(non_blocking=True) as stream:
        z = library.put(FIRST)
        both(z)
        stream.begin_capture()
        results = both(z)
        graph = stream.end_capture()
        z[...] = library.put(SECOND)
        graph.launch(stream)
        expect(library.get, results, SECOND)


def torch_past_2_to_the_31() -> None:
    past_2_to_the_31(Torch("cuda"))


def cupy_past_2_to_the_31() -> None:
    past_2_to_the_31(CuPy())


PARTS: dict[str, Callable[[], Any]] = {
    "torch side stream": torch_side_stream,
    "torch graph replay": torch_graph_replay,
    "torch.compile with CUDA graphs": torch_compiled_graphs,
    "torch past 2^31 outputs": torch_past_2_to_the_31,
    "CuPy side stream": cupy_side_stream,
    "CuPy graph replay": cupy_graph_replay,
    "CuPy past 2^31 outputs": cupy_past_2_to_the_31,
}
