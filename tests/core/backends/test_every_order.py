"""The kernels serve derivatives of every order and mode, and long sums keep their accuracy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensorflow as tf
import torch
from numpy.testing import assert_allclose
from tensorflow.python.eager.context import collect_graphs
from torch import func

from fta_core import Tiling, _plain, fta, fta_linear, fta_matmul, fta_matmul_vjp
from fta_core._backends.jax.ffi import XlaHost
from fta_core._kernels.cpu.runtime.launch import Host

T = Tiling(-1, 2, 6, ramp="continuous")
rng = np.random.default_rng(0)
Z, WEIGHT = rng.normal(size=(5, 3)), rng.normal(size=(18, 3))
FUNCTIONS = {
    "activation": lambda z, w, impl: fta(z, T, impl=impl) @ w,
    "product": lambda z, w, impl: fta_linear(z, w, w[0], T, impl),
}


@pytest.fixture
def only_kernels(monkeypatch):
    """Runs a function, and fails unless kernels did all of its tiling."""

    def run(function):
        function()  # JAX checks each kernel against the reference at its first use
        jax.clear_caches()
        launches = []
        with monkeypatch.context() as patch:
            for name in "forward", "backward", "tangent":
                patch.setattr(_plain, name, lambda *_: pytest.fail("the reference ran"))
            for host, launch in (Host, Host.run), (XlaHost, XlaHost.run):
                patch.setattr(
                    host,
                    "run",
                    lambda *a, launch=launch, **k: launches.append(1) or launch(*a, **k),
                )
            found = function()
        assert launches
        return found

    return run


def nested(xp, transforms, name, order, impl):
    """Each letter is a transform. The vmaps batch an axis that is not the first."""

    def wrap(f, letter):
        if letter == "r":
            gradient = transforms.grad(lambda z, w: (f(z, w) ** 2).sum(), (0, 1))
            return lambda z, w: (lambda dz, dw: dz + xp.sin(dw).sum())(*gradient(z, w))
        if letter == "f":
            return lambda z, w: transforms.jvp(f, (z, w), (xp.cos(z), xp.cos(w)))[1]
        dims = {"z": (1, None), "w": (None, 2), "b": (2, 1)}[letter]

        def mapped(*arrays):
            pairs = zip(arrays, dims, strict=True)
            stacks = [x if d is None else xp.stack([x, 0.3 - x], d) for x, d in pairs]
            first, second = transforms.vmap(f, dims)(*stacks)
            return first + 2 * second

        return mapped

    def function(z, w):
        return xp.sin(FUNCTIONS[name](z, w, impl) / 3)

    for letter in order:
        function = wrap(function, letter)
    return function


ORDERS = "rrr", "fff", "rfr", "frf", "rrf", "zrr", "rwr", "rrb", "fbr", "rzw", "wfz"


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_torch(name, order, only_kernels):
    def run(impl="auto"):
        return nested(torch, func, name, order, impl)(torch.tensor(Z), torch.tensor(WEIGHT))

    assert_allclose(only_kernels(run), run("reference"), rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("order", ["b", "rr", "f", "rw"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_torch_compiled(name, order, only_kernels):
    arrays = torch.tensor(Z), torch.tensor(WEIGHT)

    def run():
        torch.compiler.reset()
        function = nested(torch, func, name, order, "auto")
        return torch.compile(function, backend="aot_eager", fullgraph=True)(*arrays)

    want = nested(torch, func, name, order, "reference")(*arrays)
    assert_allclose(only_kernels(run), want, rtol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "order"), [*(("product", x) for x in ORDERS), ("activation", "rfr")]
)
def test_jax(name, order, only_kernels):
    def run(impl="auto"):
        return np.asarray(jax.jit(nested(jnp, jax, name, order, impl))(Z, WEIGHT))

    with jax.enable_x64(True):
        assert_allclose(only_kernels(run), run("reference"), rtol=1e-8)


@pytest.mark.parametrize("wrap", [tf.function, lambda f: f], ids=["graph", "eager"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_tensorflow_to_third_order(name, wrap, only_kernels):
    z, w = tf.constant(Z), tf.constant(WEIGHT)

    def derivative(order, impl):
        if not order:
            return tf.sin(FUNCTIONS[name](z, w, impl) / 3)
        with tf.GradientTape() as tape:
            tape.watch([z, w])
            total = tf.reduce_sum(derivative(order - 1, impl) ** 2)
        dz, dw = tape.gradient(total, [z, w])
        return dz + tf.reduce_sum(tf.sin(dw))

    third, want = wrap(lambda: derivative(3, "auto")), derivative(3, "reference")
    if wrap is not tf.function:
        return assert_allclose(only_kernels(third), want, rtol=1e-8)
    # A graph holds the reference in any case, so look at what runs once it is optimised.
    with collect_graphs(optimized=True) as graphs:
        assert_allclose(third(), want, rtol=1e-8)
    nodes = [node for graph in graphs for node in graph.node]
    called = [node.attr["f"].func.name for node in nodes if "f" in node.attr]
    assert called and all(name.startswith("__inference_kernel") for name in called)
    assert not {node.op for node in nodes} & {"SelectV2", "Maximum"}  # an inlined reference


def test_compiled_dual_numbers_keep_their_tangents():
    weight = torch.tensor(WEIGHT)

    def tangent(z, impl):
        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(z, z.cos())
            out = fta_matmul(dual, weight, T, impl)
            return torch.autograd.forward_ad.unpack_dual(out).tangent

    compiled = torch.compile(tangent, backend="aot_eager")
    assert_allclose(compiled(torch.tensor(Z), "auto"), tangent(torch.tensor(Z), "reference"))


@pytest.mark.parametrize("outputs", [1, 4, 40])
@pytest.mark.parametrize("sparse", [False, True])
def test_the_gradients_of_a_mean_over_a_million_rows(outputs, sparse):
    z, tiling = torch.full((10**6, 1), 0.3), Tiling(0, 1, 4)
    weight, bias = (torch.zeros(s, requires_grad=True) for s in [(4, outputs), (outputs,)])
    fta_linear(z, weight, bias, tiling, sparse=sparse).mean(0).sum().backward()
    assert_allclose(bias.grad, 1, rtol=1e-5)
    assert_allclose(
        weight.grad.to_dense(), fta(z[0], tiling)[:, None].expand(4, outputs), rtol=1e-4
    )


@pytest.mark.parametrize("put", [np.asarray, jnp.asarray, tf.constant])
def test_the_weights_gradient_over_a_million_rows_in_other_libraries(put):
    z, weight, grad = (
        put(np.full(shape, x, "float32"))
        for shape, x in [((10**6, 1), 0.3), ((4, 2), 0), ((10**6, 2), 1e-6)]
    )
    dw = fta_matmul_vjp(z, weight, grad, Tiling(0, 1, 4))[1]
    assert_allclose(np.asarray(dw)[:, 0], [0.95, 1, 0.8, 0], rtol=1e-4)
