"""The kernels under JAX lose nothing that plain operations gave."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fta_core import Tiling, fta, fta_linear, fta_matmul, fta_matmul_vjp
from fta_core._backends.jax import ffi
from fta_core._kernels import probe

T = Tiling(-2, 2, 8, ramp="continuous")
Z, WEIGHT = (np.random.default_rng(0).normal(size=s).astype("float32") for s in [(5, 3), (24, 2)])


def fused(z, weight, impl):
    return jnp.sin(fta_linear(z, weight, weight[0], T, impl))


def unfused(z, weight, impl):
    return jnp.sin(fta(z, T, impl=impl) @ weight)


def gradient(f, argnums=(0, 1)):
    return jax.grad(lambda *args: f(*args).sum(), argnums)


def copies(x, *counts):
    scales = 1 + jnp.arange(np.prod(counts), dtype="float32") / 7
    return scales.reshape(*counts, *[1] * x.ndim) * x


def scanned(f):
    return lambda z, w: jax.lax.scan(lambda c, z: (c + f(z, w), None), 0 * f(z, w), copies(z, 3))[0]


def seeds_and_ensembles(f):
    return lambda z, w: jax.vmap(jax.vmap(f, (None, 0)))(copies(z, 4), copies(w, 4, 2))


TRANSFORMS = {
    "grad": gradient,
    "grad of z": lambda f: gradient(f, 0),
    "grad of the weight": lambda f: gradient(f, 1),
    "scan": lambda f: gradient(scanned(f)),
    "remat": lambda f: gradient(jax.checkpoint(f)),
    "vmap of examples": lambda f: gradient(jax.vmap(f, (0, None))),
    "vmap on another axis": lambda f: lambda z, w: jax.vmap(f, (2, None))(jnp.dstack([z, -z]), w),
    "per-example gradients": lambda f: jax.vmap(gradient(f), (0, None)),
    "seeds and ensembles": lambda f: seeds_and_ensembles(gradient(f)),
    "examples of an ensemble": lambda f: gradient(
        lambda z, w: jax.vmap(lambda z: jax.vmap(f, (None, 0))(z, copies(w, 2)))(z)
    ),
    "a batched cond": lambda f: gradient(
        jax.vmap(lambda z, w: jax.lax.cond(z[0] > 0, f, lambda z, w: w[1], z, w), (0, None))
    ),
    "jacfwd": lambda f: jax.jacfwd(f, (0, 1)),
    "jacrev": lambda f: jax.jacrev(f, 0),
    "hessian": lambda f: jax.hessian(lambda *args: f(*args).sum(), (0, 1)),
    "gradient penalty": lambda f: gradient(lambda *args: gradient(f, 0)(*args) ** 2),
    "reverse over forward": lambda f: gradient(lambda *args: jax.jvp(f, args, args)[1]),
    "transposed pullback": lambda f: (
        lambda z, w: jax.linear_transpose(jax.vjp(f, z, w)[1], f(z, w))((z, w))
    ),
}


@pytest.mark.parametrize("function", [fused, unfused])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms(name, function):
    got, want = (
        jax.jit(TRANSFORMS[name](functools.partial(function, impl=impl)))(Z, WEIGHT)
        for impl in ("kernel", "reference")
    )
    jax.tree.map(functools.partial(assert_allclose, rtol=1e-4, atol=1e-4), got, want)


def custom_calls(function, *args):
    return jax.jit(function).lower(*args).as_text().count("custom_call @fta")


def test_nested_vmap_is_one_call_each_way():
    step = seeds_and_ensembles(gradient(functools.partial(fused, impl="auto")))
    assert custom_calls(step, Z, WEIGHT) == 2
    assert "while" not in jax.jit(step).lower(Z, WEIGHT).as_text()


def test_without_jit_and_by_hand():
    z, weight = jnp.asarray(Z), jnp.asarray(WEIGHT)
    want = fta_matmul_vjp(Z, WEIGHT, np.ones((5, 2), "float32"), T)
    with jax.disable_jit(), jax.debug_nans(True):
        got = gradient(lambda z, w: fta_matmul(z, w, T, "kernel"))(z, weight)
    jax.tree.map(assert_array_equal, got, want)
    jax.tree.map(assert_array_equal, fta_matmul_vjp(z, weight, jnp.ones((5, 2)), T), want)
    (dw,) = jax.linear_transpose(lambda w: fta_matmul(z, w, T), weight)(jnp.ones((5, 2)))
    assert_array_equal(dw, want[1])


def test_many_threaded_calls_at_once():
    rng = np.random.default_rng(0)
    zs, weight = rng.normal(size=(6, 300, 64)).astype("f"), rng.normal(size=(512, 70)).astype("f")
    independent = jax.jit(lambda zs, weight: [fta_matmul(z, weight, T, "kernel") for z in zs])
    for _ in range(50):
        assert_array_equal(independent(zs, weight), fta_matmul(zs, weight, T))


@pytest.mark.parametrize("shape", ["5, 3", "batch, 3"])
def test_exported_programs_hold_plain_operations(shape):
    step = jax.jit(gradient(functools.partial(fused, impl="auto")))
    want = step(Z, WEIGHT)
    z = jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape), "float32")
    exported = jax.export.export(step, platforms=["cpu", "cuda"])(z, WEIGHT)
    assert "custom_call @fta" not in exported.mlir_module()
    jax.tree.map(functools.partial(assert_allclose, atol=1e-5), exported.call(Z, WEIGHT), want)


@pytest.mark.slow
def test_sharded_arrays_stay_sharded(python):
    code = """
        import jax, numpy as np
        from jax.sharding import AxisType, NamedSharding, PartitionSpec as P
        from fta_core import Tiling, fta_matmul
        t, z = Tiling(-1, 1), np.linspace(-1, 1, 12, dtype="f").reshape(4, 3)
        w = np.ones((60, 2), "f")
        f = lambda z: fta_matmul(z, jax.numpy.asarray(w), t)
        want = fta_matmul(z, w, t)
        for kind in AxisType.Auto, AxisType.Explicit:
            mesh = jax.make_mesh((2,), ("x",), axis_types=(kind,))
            rows = NamedSharding(mesh, P("x"))
            by_shard = jax.shard_map(f, mesh=mesh, in_specs=P("x"), out_specs=P("x"))
            with jax.set_mesh(mesh):
                for call in f, jax.jit(f), by_shard, jax.jit(jax.vmap(f)):
                    out = call(jax.device_put(z, rows))
                    assert out.sharding.is_equivalent_to(rows, 2)
                    np.testing.assert_allclose(out, want, atol=1e-5)
        rows = NamedSharding(jax.make_mesh((2,), ("x",), axis_types=(AxisType.Auto,)), P("x"))
        late = jax.jit(lambda z: jax.lax.with_sharding_constraint(f(z), rows))
        assert "custom_call @fta" not in late.lower(z).as_text()
        np.testing.assert_allclose(jax.pmap(f)(z.reshape(2, 2, 3)).reshape(4, 2), want, atol=1e-5)
    """
    python(code, XLA_FLAGS="--xla_force_host_platform_device_count=2", JAX_PLATFORMS="cpu")


@pytest.mark.slow
def test_the_persistent_cache_serves_another_process(python, tmp_path):
    code = """
        import jax, numpy as np
        from fta_core import Tiling, fta_matmul
        events = []
        jax.monitoring.register_event_listener(lambda name, **_: events.append(name))
        t, z = Tiling(-1, 1), np.linspace(-1, 1, 12, dtype="f").reshape(4, 3)
        w = np.ones((60, 2), "f")
        out = jax.jit(lambda z, w: fta_matmul(z, w, t, "kernel"))(z, w)
        np.testing.assert_array_equal(out, fta_matmul(z, w, t))
        print(*{name.rpartition("_")[2] for name in events if name.endswith(("hits", "misses"))})
    """
    env = {"JAX_COMPILATION_CACHE_DIR": tmp_path, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    assert [python(code, **env) for _ in range(2)] == ["misses\n", "hits\n"]


@pytest.mark.parametrize("function", [fused, unfused])
def test_a_faulty_kernel_gives_way_to_the_reference(function, monkeypatch):
    run = ffi.XLA_HOST.run
    monkeypatch.setattr(
        ffi.XLA_HOST, "run", lambda *a, **k: {name: 1.01 * x for name, x in run(*a, **k).items()}
    )
    monkeypatch.setattr(probe, "_verdicts", {})
    monkeypatch.setattr(probe, "_warned", set())
    jax.clear_caches()
    z, weight = jnp.tile(Z, (4000, 1)), jnp.asarray(WEIGHT)
    try:
        with pytest.warns(RuntimeWarning, match="differ from the reference"):
            got = jax.jit(functools.partial(function, impl="auto"))(z, weight)
        assert_allclose(got, function(z, weight, "reference"), atol=1e-6)
        with pytest.raises(RuntimeError, match="first check"):
            function(z, weight, "kernel")
    finally:
        jax.clear_caches()


def test_each_example_of_a_batched_cond_gets_its_own_gradient_from_the_kernels():
    def tiled(x):
        return fta(x, Tiling(0, 1, 4)) @ jnp.array([1.0, 2, 4, 8])

    slopes = jax.vmap(jax.grad(lambda x, p: jax.lax.cond(p, tiled, jnp.sum, x)))
    arguments = jnp.full((2, 1), 0.3), jnp.array([False, True])
    assert slopes(*arguments).tolist() == jax.jit(slopes)(*arguments).tolist() == [[1], [3]]
    assert custom_calls(slopes, *arguments)


def test_vmap_makes_no_weight_gradient_that_nothing_uses():
    def peak(impl):
        def of_z(z, weight, grad):
            return fta_matmul_vjp(z, weight, grad, Tiling(-3, 3), impl)[0]

        z, weight = (jax.ShapeDtypeStruct((rows, 256), "float32") for rows in (256, 5120))
        lowered = jax.jit(jax.vmap(of_z, (0, None, 0))).lower(z, weight, z)
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert peak("kernel") <= peak("reference") < 20e6


def test_strict_promotion_does_not_reach_our_own_operations():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        for impl in "auto", "reference":
            hessian = jax.jit(jax.hessian(lambda z, w, impl=impl: fused(z, w, impl).sum()))
            assert hessian(Z, WEIGHT).any()


def test_new_bounds_compile_nothing_in_eager_calls(caplog):
    z = jnp.asarray(Z)
    fta(z, Tiling(-1, 1))
    with jax.log_compiles():
        out = fta(z, Tiling(-1, 2))
    assert "Compiling" not in caplog.text
    assert_array_equal(out, fta(Z, Tiling(-1, 2)))


def test_a_traced_bound_points_to_tile_position():
    for bound in lambda x: x, lambda x: [x, x]:
        for transform in jax.jit, jax.grad:
            with pytest.raises(TypeError, match=r"high has no value yet.*tile_position"):
                transform(lambda x, bound=bound: Tiling(0, bound(x)))(1.0)


@pytest.mark.slow
def test_a_missing_system_function_costs_only_speed(python):
    """LLVM aborts the process on a symbol that it cannot link, so the handler names none."""
    python(
        r"""
        import jax, pytest
        from unittest import mock
        from fta_core import Tiling, fta
        from fta_core._kernels.cpu.runtime import native

        z = jax.numpy.zeros(1)
        with mock.patch.object(native, "sys", platform="win32"), pytest.warns(RuntimeWarning):
            assert fta(z, Tiling(0, 1, 2)).tolist() == [1, 0.5]
        """
    )
