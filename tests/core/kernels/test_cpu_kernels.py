"""The kernels' surroundings: threads, forks, caches and sizes. Conformance checks their numbers."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

import fta_core
from fta_core import Tiling, fta, fta_vjp

SETUP = """
        import numpy as np
        from fta_core import Tiling, fta
        t, z = Tiling(-1, 1), np.linspace(-2, 2, 500_000, dtype="float32").reshape(100, -1)
"""


@pytest.mark.parametrize("asarray", [np.asarray, torch.asarray])
def test_concurrent_callers_with_threaded_kernels(asarray):
    def agrees(seed):
        rng, t = np.random.default_rng(seed), Tiling(-1, 1, 17 + seed % 3)
        z, grad = rng.normal(size=(301, 307)), rng.integers(9, size=(301, 307 * t.tiles)) * 1.0
        out, pulled = fta(asarray(z), t), fta_vjp(asarray(z), asarray(grad), t)
        return np.array_equal(out, fta(z, t, impl="reference")) and np.array_equal(
            pulled, fta_vjp(z, grad, t, impl="reference")
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(8)))


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forked_workers(python):
    python(
        SETUP
        + """
        import multiprocessing, torch
        def work(_=None):
            return np.array_equal(fta(z, t), fta(torch.from_numpy(z), t))
        assert work()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert all(pool.map_async(work, range(4)).get(60))
        loader = torch.utils.data.DataLoader(range(4), num_workers=2, collate_fn=work, timeout=60)
        assert all(loader)
        """
    )


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="counts threads in /proc")
@pytest.mark.parametrize(
    ("env", "prelude", "extra"),
    [
        ({"NUMBA_NUM_THREADS": 3, "OMP_NUM_THREADS": 3}, "", (1, 2)),
        ({"NUMBA_NUM_THREADS": 1}, "", (0,)),
        ({"OMP_NUM_THREADS": 1}, "", (0,)),
        ({}, "import numba; numba.set_num_threads(1)", (0,)),
        ({}, "import torch; torch.set_num_threads(1); z = torch.from_numpy(z)", (0,)),
    ],
)
def test_thread_limits(python, env, prelude, extra):
    code = f"""
        import os; {prelude}
        fta(z[:1, :1], t)
        before = len(os.listdir("/proc/self/task"))
        fta(z, t)
        print(len(os.listdir("/proc/self/task")) - before)
    """
    assert int(python(SETUP + code, **env)) in extra


@pytest.mark.slow
def test_a_second_process_compiles_nothing(python, tmp_path):
    env = {"NUMBA_CACHE_DIR": tmp_path, "NUMBA_DEBUG_CACHE": 1}
    first, second = (python(SETUP + "        fta(z, t)", **env) for _ in range(2))
    assert "data saved" in first
    assert "data loaded" in second
    assert "saved" not in second


@pytest.mark.slow
def test_each_kind_of_processor_has_cache_files_of_its_own(python, tmp_path):
    for processor in {}, {"NUMBA_CPU_FEATURES": ""}, {"NUMBA_CPU_NAME": "generic"}:
        python(SETUP + "        fta(z, t)", NUMBA_CACHE_DIR=tmp_path, **processor)
    assert len(list(tmp_path.rglob("*.nbi"))) == len(list(tmp_path.rglob("*.nbc"))) == 3


@pytest.mark.slow
def test_nowhere_to_write_a_cache(python, tmp_path):
    # Files stand where the cache folders would go, which stops root too.
    copy = tmp_path / "fta_core"
    shutil.copytree(Path(fta_core.__file__).parent, copy, ignore=lambda *_: ["__pycache__"])
    (copy / "_kernels" / "cpu" / "runtime" / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    code = SETUP + "        import fta_core; fta(z, t, impl='kernel'); print(fta_core.__file__)"
    assert str(copy) in python(code, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="")


@pytest.mark.slow
def test_with_numba_switched_off(python):
    assert (
        python(SETUP + "        print(fta(z, t).shape)", NUMBA_DISABLE_JIT=1) == "(100, 100000)\n"
    )


@pytest.mark.slow
def test_without_numba(python):
    python(
        SETUP
        + """
        import sys, pytest, torch
        sys.modules["numba"] = None
        assert np.array_equal(fta(z, t), fta(z, t, impl="reference"))
        with pytest.raises(RuntimeError, match="Numba"):
            fta(z, t, impl="kernel")
        x = torch.tensor([[0.05, -1.05]], requires_grad=True)
        out = fta(x, t)
        assert [s.shape for s in out.grad_fn.saved_tensors if s is not None] == [x.shape]
        out.mul_(2).sum().backward()
        assert x.grad.tolist() == [[0, 2]]
        """
    )


@pytest.mark.slow
@pytest.mark.skipif(
    not hasattr(os, "sysconf") or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") < 15e9,
    reason="needs 9 GB of memory",
)
def test_more_than_2_to_the_31_outputs():
    t = Tiling(-1, 1, 4096)
    z = np.linspace(-1, 0.9, 2**19 + 8, dtype=np.float32)[:, None]
    out = fta(z, t, impl="kernel")
    assert out.size > 2**31
    np.testing.assert_array_equal(out[-16:], fta(z[-16:], t, impl="reference"))
    want = fta_vjp(z[-16:], out[-16:], t, impl="reference")
    np.testing.assert_array_equal(fta_vjp(z, out, t, impl="kernel")[-16:], want)
    assert want.any()
