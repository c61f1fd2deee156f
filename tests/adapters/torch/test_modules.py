import copy
import io
import pickle

import pytest
import torch
from helpers import skip_before
from torch import func, nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

from fta_adapters.torch import FTA, TA, FTALinear, fta
from fta_core import Tiling
from fta_core._backends.rule import DIRECTION, GRAD, WEIGHT


@pytest.fixture(params=["paper", "continuous"])
def layer(request):
    torch.manual_seed(0)
    torch.compiler.reset()
    return FTA(-1, 1, tiles=6, ramp=request.param)


def reference(layer):
    return lambda z: fta(z, layer.tiling, layer.axis, impl="reference")


def gradient(f, z):
    z = z.clone().requires_grad_()
    return torch.autograd.grad(f(z).square().sum(), z)[0]


def test_width_and_repr():
    assert FTA(-1, 1).out_features(3) == TA(-1, 1).out_features(3) == 60
    assert "tiles=4" in repr(FTA(0, 1, 4))


def test_saves_only_the_input(layer):
    z, saved = torch.randn(8, 5, requires_grad=True), []
    for f in layer, torch.compile(layer, fullgraph=True):
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            f(z)
    assert [x.data_ptr() for x in saved] == [z.data_ptr()] * 2


@pytest.mark.slow
def test_compile_with_two_tilings_and_changing_batches(layer):
    model = nn.Sequential(nn.Linear(3, 4), layer, nn.Linear(24, 2), FTA(-2, 2, 5))
    compiled = torch.compile(model, fullgraph=True)
    for batch in 2, 3, 7:
        z = torch.randn(batch, 3)
        assert_close(gradient(compiled, z), gradient(model, z))


@pytest.mark.slow
def test_one_compiled_function_serves_different_layers(layer):
    call, z = (
        torch.compile(lambda f, z: f(z), fullgraph=True, backend="aot_eager"),
        torch.randn(3, 2),
    )
    for f in layer, FTA(-2, 1, 7), FTA(0, 1, 3, axis=0), TA(0, 1, 9):
        assert torch.equal(call(f, z), f(z))


@pytest.mark.parametrize("strict", [False, True])
def test_export_holds_plain_torch_only(layer, strict):
    shapes = ({0: torch.export.Dim("batch")},)
    program = torch.export.export(layer, (torch.randn(4, 3),), dynamic_shapes=shapes, strict=strict)
    assert "torch.ops.fta_core" not in program.graph_module.code
    torch.export.save(program, file := io.BytesIO())
    z = torch.randn(9, 3)
    assert torch.equal(torch.export.load(file).module()(z), layer(z))


def test_make_fx_records_the_call(layer):
    z = torch.randn(2, 3)
    assert torch.equal(make_fx(layer)(torch.zeros(2, 3))(z), layer(z))


TRANSFORMS = {
    "vmap": lambda f: func.vmap(f, in_dims=1),
    "vmap to scalars": lambda f: func.vmap(func.vmap(f)),
    "jacrev": func.jacrev,
    "jacfwd": func.jacfwd,
    "jvp": lambda f: lambda z: func.jvp(f, (z,), (z.cos(),)),
    "hessian": lambda f: func.hessian(lambda z: f(z).square().sum()),
    "per-sample gradients": lambda f: func.vmap(func.grad(lambda z: f(z).square().sum())),
}


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_function_transforms(layer, name, compiled):
    if compiled and name.startswith("vmap"):
        skip_before("torch", "2.13", "vmap may not compile around any module")
    z, f = torch.randn(2, 3), TRANSFORMS[name](layer)
    f = torch.compile(f, fullgraph=True, backend="aot_eager") if compiled else f
    assert_close(f(z), TRANSFORMS[name](reference(layer))(z))


def test_forward_over_forward(layer):
    def second(f):
        return func.jacfwd(func.jacfwd(lambda z: f(z * z)))(torch.tensor([0.3, 0.7]))

    assert_close(second(layer), second(reference(layer)))
    assert second(layer).any()


def test_functionalize(layer):
    z = torch.randn(2, 3)
    assert torch.equal(func.functionalize(layer)(z), layer(z))


def test_dual_numbers(layer):
    z, direction = torch.randn(2, 2, 3)
    with forward_ad.dual_level():
        tangent = forward_ad.unpack_dual(layer(forward_ad.make_dual(z, direction))).tangent
    assert_close(tangent, func.jvp(reference(layer), (z,), (direction,))[1])


def test_first_and_second_derivatives_match_finite_differences(layer):
    z = torch.randn(2, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(layer, z, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(layer, z, check_fwd_over_rev=True)
    (first,) = torch.autograd.grad(layer(z).sum(), z, create_graph=True)
    assert not torch.autograd.grad(first.sum(), z)[0].any()


def test_autocast_does_not_round_the_input(layer):
    z = torch.randn(50, 3)
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(layer(z), reference(layer)(z), rtol=0, atol=0)
        assert layer(nn.Linear(3, 3)(z)).dtype == torch.bfloat16


def test_in_place_on_the_output(layer):
    z = torch.randn(4, 3)
    assert_close(gradient(lambda z: layer(z).mul_(3), z), gradient(lambda z: layer(z) * 3, z))


def test_a_changed_input_is_noticed(layer):
    z = torch.randn(3, requires_grad=True) * 1
    out = layer(z)
    z.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        out.sum().backward()


def test_meta_tensors(layer):
    z = torch.empty(4, 3, device="meta", requires_grad=True)
    out = layer(z)
    out.sum().backward()
    assert (out.shape, out.is_meta, z.grad.shape) == ((4, 18), True, (4, 3))


def test_negated_view(layer):
    z = torch.tensor([0.3j]).conj().imag
    assert torch.equal(layer(z), layer(torch.tensor([-0.3])))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_memory_format_is_kept(layout):
    layer, z = FTA(-1, 1, 5, axis=1), torch.randn(2, 3, 4, 6).contiguous(memory_format=layout)
    out = layer(z)
    assert out.shape == (2, 15, 4, 6)
    assert out.is_contiguous(memory_format=layout)
    assert_close(gradient(layer, z), gradient(reference(layer), z))


def test_copies_and_casts_keep_the_edges(layer):
    z = torch.randn(100, 3, dtype=torch.float64)
    for other in pickle.loads(pickle.dumps(layer)), copy.deepcopy(layer).bfloat16().double():
        assert torch.equal(other(z), layer(z))


@pytest.mark.slow
@pytest.mark.parametrize("opened", [[GRAD], [DIRECTION], [DIRECTION, WEIGHT], [WEIGHT, GRAD]])
@pytest.mark.parametrize("is_product", [False, True])
def test_opcheck(layer, opened, is_product):
    layer(torch.ones(1))  # which registers the operator
    rows, layout = layer.spec.table("float32")
    shapes = (5, 3), (5, 3), (18, 2), (5, 2 if is_product else 18), 2
    z, direction, weight, grad, bias = (torch.randn(s, requires_grad=True) for s in shapes)
    if not is_product:
        opened, weight, bias = [slot for slot in opened if slot != WEIGHT], None, None
    direction, bias = (None, bias) if opened == [GRAD] else (direction, None)
    table = torch.tensor(rows), layout.ramp, layout.width
    arguments = z, direction, weight, grad, bias, *table, opened, "auto", torch.float32
    results = torch.library.opcheck(torch.ops.fta_core.sum.default, arguments)
    assert set(results.values()) == {"SUCCESS"}


def test_flops_are_those_of_the_unfused_pair():
    fused, counts = FTALinear(8, 4, -3, 3), []
    for model in fused, nn.Sequential(*fused.to_modules()):
        with FlopCounterMode(display=False) as counter:
            model(torch.randn(5, 8, requires_grad=True)).sum().backward()
        counts.append(counter.get_total_flops())
    assert counts == [3 * 2 * 5 * 160 * 4] * 2


def test_training_after_inference_mode():
    t, z = Tiling(-7, 3, ramp="continuous"), torch.randn(2, 3, device="meta")
    with torch.inference_mode():
        fta(z, t)
    assert gradient(lambda z: fta(z, t), z).shape == z.shape


def test_vmap_on_another_axis():
    layer, z = FTA(-3, 3, axis=1), torch.randn(2, 3, 4, 5)
    assert torch.equal(torch.vmap(layer)(z), torch.stack([layer(x) for x in z]))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_table_lies_on_the_inputs_device(strict):
    """The meta device stands in for a GPU."""
    z = torch.empty(4, 3, device="meta")
    program = torch.export.export(FTA(-1, 1, device="meta"), (z,), strict=strict)
    assert [x.device for x in program.constants.values() if x.ndim == 2] == [z.device]


def test_a_bound_under_vmap_points_to_tile_position():
    with pytest.raises(TypeError, match="tile_position"):
        torch.vmap(lambda high: Tiling(0, high))(torch.ones(2))
