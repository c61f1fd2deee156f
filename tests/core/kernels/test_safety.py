"""Side doors to the kernels: each gives a clear error or the right value, and never a crash."""

import gc
import os
import weakref

import dask
import dask.array as da
import jax
import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

from fta_adapters.torch import FTA, FTALinear
from fta_core import Tiling, fta, fta_sparse, fta_vjp, overflow
from fta_core._backends import operations
from fta_core._backends.rule import GRAD
from fta_core._backends.torch.backend import TORCH

T = Tiling(-3, 3)


@pytest.mark.parametrize("shape", [(20, 64), (10240, 3), (2, 10240, 64), (64,)])
def test_a_weight_swapped_before_the_backward_pass(shape):
    layer = FTALinear(512, 64, -3, 3)
    out = layer(torch.randn(8, 512))
    layer.weight.data = torch.ones(shape)
    with pytest.raises(ValueError, match="must have shape"):
        out.sum().backward()


@pytest.mark.parametrize("layer", [FTA(-3, 3), FTALinear(8, 3, -3, 3)])
@pytest.mark.parametrize("loss", [torch.sum, torch.norm])
def test_an_input_enlarged_before_the_backward_pass(layer, loss):
    z = torch.randn(4, 8, requires_grad=True)
    out = layer(z)
    z.data = torch.randn(40_000, 8)
    with pytest.raises(ValueError, match="grad must have shape"):
        loss(out).backward()


@pytest.mark.parametrize("layer", [FTALinear(8, 3, -3, 3), FTA([-3] * 8, 3)])
def test_a_trace_called_on_other_features(layer):
    with pytest.raises(ValueError, match=r"weight must have shape|does not fit a table"):
        make_fx(layer)(torch.randn(2, 8))(torch.randn(2, 9))


@pytest.mark.parametrize(
    ("rows", "width"), [((1, 25), 21), ((1, 25), 0), ((0, 25), 4), ((1, 3), 1)]
)
def test_an_operator_called_with_a_false_table(rows, width):
    FTA(-3, 3)(torch.ones(1))
    terms = torch.ones(3), None, None, None, None
    with pytest.raises(ValueError, match="does not fit a table"):
        torch.ops.fta_core.sum(*terms, torch.ones(rows), 0, width, [GRAD], "auto", torch.float32)


@pytest.mark.parametrize("impl", ["auto", "reference"])
def test_dask_blocks_that_are_smaller_than_declared(impl):
    grad = da.from_delayed(dask.delayed(np.ones)((1, 20)), (5000, 800), float)
    with pytest.raises(ValueError, match="block of grad_output must have shape"):
        fta_vjp(da.ones((5000, 40)), grad, T, impl=impl).compute()


@pytest.mark.parametrize("function", [fta, overflow, fta_sparse])
def test_a_masked_dask_array(function):
    with pytest.raises(TypeError, match="mask"):
        function(da.ma.masked_less(da.arange(4.0), 2), T)


def test_indices_past_32_bits():
    with pytest.raises(ValueError, match="2,621,440,000 columns"):
        fta_sparse(jax.numpy.zeros(40_000), Tiling(-3, 3, 65_536))
    assert fta_sparse(np.zeros(40_000), Tiling(-3, 3, 65_536))[0].max() > 2**31


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("impl", ["auto", "reference"])
def test_a_negated_half_view(impl):
    z = torch.tensor([-0.3j]).chalf().conj().imag
    assert torch.equal(fta(z, T, impl=impl), fta(torch.tensor([0.3]).half(), T))


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_compiled_again(python, tmp_path, suffix):
    code = "from fta_core import *; print(fta([0.0], Tiling(0, 1, 2), impl='kernel'))"
    env = {"NUMBA_CACHE_DIR": tmp_path, "NUMBA_DEBUG_CACHE": 1}
    python(code, **env)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    for size in 40, 0:
        file.write_bytes(file.read_bytes()[:size])
        assert python(code, **env).endswith("[1.  0.5]\n")
    assert "data loaded" in python(code, **env)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_that_imports_us_after_the_fork(python):
    python(
        """
        import os, signal, torch
        torch.set_num_threads(2)
        z = torch.randn(64, 64)
        torch.ones(1 << 22).sum()
        if not os.fork():
            signal.alarm(100)
            from fta_core import Tiling, fta
            out = fta(z, Tiling(-1, 1), impl="kernel").numpy()
            os._exit(int((out != fta(z.numpy(), Tiling(-1, 1))).any()))
        assert os.wait()[1] == 0
        """
    )


@pytest.mark.parametrize("without_kernels", [False, True])
def test_annealed_bounds_do_not_leak(without_kernels, monkeypatch):
    monkeypatch.setattr(operations, "KERNELS_ARE_OFF", without_kernels)
    layer, z, tables = FTA(-1, 1), torch.ones(1), []
    for step in range(600):
        layer.tiling = Tiling(-1, 2 + step)
        layer(z)
        tables.append(weakref.ref(TORCH.table(layer.spec, z).rows))
    gc.collect()
    assert 0 < sum(table() is not None for table in tables) <= 256


def test_a_table_is_uploaded_once(monkeypatch):
    uploads, upload, z = [], TORCH.upload, torch.ones(2, 3)
    monkeypatch.setattr(TORCH, "upload", lambda *args: uploads.append(1) or upload(*args))
    for function in overflow, fta_sparse, fta, lambda *args: fta(*args, impl="reference"):
        function(z, Tiling(-1.25, 7.5))
    assert len(uploads) == 1


@pytest.mark.slow
def test_the_environment_can_turn_every_kernel_off(python):
    code = """
        import sys, numpy as np, pytest, torch
        from fta_adapters.torch import FTA, FTALinear, fta
        model = torch.nn.Sequential(FTA(-1, 1, 2), FTALinear(6, 1, -1, 1))
        for call in model, torch.compile(model, fullgraph=True, backend="aot_eager"):
            call(torch.ones(2, 3, requires_grad=True)).sum().backward()
        fta(np.ones(3), model[0].spec)
        with pytest.raises(RuntimeError, match="FTA_IMPL=reference"):
            fta(np.ones(3), model[0].spec, impl="kernel")
        print("fta_core._kernels.cpu.runtime.jit" in sys.modules)
    """
    assert python(code, FTA_IMPL="reference") == "False\n"
    python("import fta_core", status=1, FTA_IMPL="off")


@pytest.mark.slow
def test_a_missing_private_interface_costs_only_speed(python):
    python(
        """
        import pytest, torch
        kept = torch._C._has_storage
        del torch._C._has_storage
        from fta_adapters.torch import FTALinear, fta
        layer, z = FTALinear(3, 2, -1, 1), torch.randn(4, 3)
        layer(z).sum().backward()
        torch._C._has_storage = kept
        tiles = torch.tensor(fta(z.numpy(), layer.spec))
        torch.testing.assert_close(layer.weight.grad, tiles.T @ torch.ones(4, 2))
        with pytest.raises(RuntimeError, match="plain torch"):
            fta(z, layer.spec, impl="kernel")
        """
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("left", [0, 16])
@pytest.mark.parametrize("name", ["weight", "bias", "edges"])
def test_a_tensor_whose_storage_was_freed(name, left, dtype):
    (layer := FTALinear(512, 64, dtype=dtype)).adapt(z := torch.randn(8, 512))
    layer(z)
    getattr(layer, name).untyped_storage().resize_(left)
    with pytest.raises(RuntimeError, match="memory has been freed"):
        layer(z)


def test_views_of_freed_storage_and_a_weight_freed_before_the_backward_pass():
    layer, z = FTALinear(512, 64, -3, 3), torch.randn(1024, 512)
    out, views = layer(z), (z[512:], z.T[:, :512])
    for x in layer.weight, z:
        x.untyped_storage().resize_(0)
    for call in out.sum().backward, *(lambda view=view: fta(view, T) for view in views):
        with pytest.raises(RuntimeError, match="memory has been freed"):
            call()
