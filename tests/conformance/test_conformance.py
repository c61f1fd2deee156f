"""Every target conforms, and the suite catches implementations that do not."""

import json
import os
import re

import numpy as np
import pytest
import torch
from helpers import ROOT

from fta_conformance import cases, check, cli, oracle
from fta_conformance.census_checks import verify_census
from fta_conformance.checks import Mismatch
from fta_conformance.product_checks import verify_product
from fta_conformance.subjects import core, tiling_of
from fta_conformance.suite import verify_case
from fta_conformance.targets import BY_NAME, TARGETS
from fta_core import Tiling, fta, fta_matmul, fta_matmul_vjp, fta_vjp
from fta_core._kernels.cpu.runtime.launch import Host

FRAMEWORKS = [
    pytest.param(name, marks=() if name == "numpy" else pytest.mark.slow)
    for name in dict.fromkeys(target.framework for target in TARGETS)
]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_conforms(framework):
    targets = [target for target in TARGETS if target.framework == framework]
    results = cli.run(targets)
    assert all(result.status != "failed" for result in results), cli.matrix(results)
    if skipped := [result.reason for result in results if result.status == "skipped"]:
        optional = framework in ("cuda", "triton") and not os.environ.get("CI")
        assert targets[0].gpu or optional, skipped
        pytest.skip(skipped[0])


@pytest.mark.slow
def test_every_cpu_kernel_is_reached_by_a_case(monkeypatch):
    source = "".join(path.read_text() for path in (ROOT / "fta_core/_kernels/cpu").rglob("*.py"))
    kernels = set(re.findall(r"^def (\w+)\(job: \w+, items: Span", source, re.MULTILINE))
    assert len(kernels) > 10
    launch = Host.run

    def strike_off(host, plan, **arrays):
        kernels.discard(plan.kernel.name.partition("_float")[0])
        return launch(host, plan, **arrays)

    monkeypatch.setattr(Host, "run", strike_off)
    for name in "numpy-kernel", "torch-kernel":
        target = BY_NAME[name]
        for case in filter(target.takes, reversed(cases.fixed())):
            if kernels and case.dtype == "float32" and case.z.size < 1000:
                verify_case(target.library(), target.subject, case)
    assert not kernels


@pytest.mark.parametrize(
    ("z", "eta", "kind", "values", "slopes"),
    [
        (0.3, 0, "both", [0, 1, 0, 0], [0, 0, 0, 0]),
        (0.25, 0, "both", [1, 1, 0, 0], [0, 0, 0, 0]),
        (0.25, 0, "left", [0, 1, 0, 0], [0, 0, 0, 0]),
        (0.3, 0.1, "paper", [0.95, 1, 0, 0], [-1, 0, 0, 0]),
        (0.3, 0.25, "paper", [0.95, 1, 0.8, 0], [-1, 0, 1, 0]),
        (0.3, 0.25, "continuous", [0.8, 1, 0.2, 0], [-4, 0, 4, 0]),
        (-0.125, 0.25, "paper", [0.875, 0, 0, 0], [1, 0, 0, 0]),
    ],
)
def test_the_oracle_gives_the_worked_values(z, eta, kind, values, slopes):
    got = np.array(oracle.tiles(z, 0, 1, 4, eta, kind, 64)).T
    np.testing.assert_allclose(got, [values, slopes], rtol=1e-15)


def right(z, *settings):
    return fta(z, Tiling(*settings))


def paper_as_written(z, low, high, tiles, eta):
    delta = (high - low) / tiles
    c, x = low + delta * torch.arange(tiles), z[..., None]
    d = (c - x).relu() + (x - delta - c).relu()
    return (1 - ((d <= eta) * d + (d > eta))).flatten(-2)


def sloped_on_edges(z, low, high, tiles, eta):
    """Right values, but `clamp` passes a gradient at a tie."""
    e, x = torch.tensor(Tiling(low, high, tiles).edges, dtype=z.dtype), z[..., None]
    d = torch.maximum(e[:-1] - x, x - e[1:]).clamp(min=0)
    return torch.where(d > eta, 0, 1 - d).flatten(-2)


WRONG = {
    "the paper's expression": (paper_as_written, "gradients"),
    "loses NaN": (lambda z, *s: right(z, *s).nan_to_num(), "outputs"),
    "turns inf into NaN": (lambda z, *s: right(z + 0 * z, *s), "outputs"),
    "one bit off": (lambda z, *s: right(z, *s) * (1 + 2**-23), "outputs"),
    "wrong type": (lambda z, *s: right(z, *s).double(), "outputs"),
    "a tile short": (lambda z, *s: right(z, *s)[:, 1:], "outputs"),
    "tile-major": (lambda z, *s: right(z, *s).view(*z.shape, -1).mT.flatten(1), "outputs"),
    "raises": (lambda z, *s: 1 / 0, "outputs"),
    "sloped on edges": (sloped_on_edges, "slopes"),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_functions_fail(name):
    function, failed_check = WRONG[name]
    result = check(function, "torch")
    assert (result.status, result.failed_check) == ("failed", failed_check)


def test_a_gradient_that_lets_nan_through_fails():
    def leaky(z, grad, *settings):
        with np.errstate(invalid="ignore"):
            return fta_vjp(z, grad, Tiling(*settings)) + 0 * grad.reshape(*z.shape, -1).sum(-1)

    assert check(right, vjp=leaky).failed_check == "gradients"


@pytest.mark.parametrize("wrong", range(3))
def test_a_product_that_is_slightly_off_fails(wrong):
    def run(case, inputs, grads):
        tiling = tiling_of(case)
        results = [fta_matmul(*inputs, tiling), *fta_matmul_vjp(*inputs, *grads, tiling)]
        results[wrong] *= 1.0001
        return results[0], [results[1:]]

    with pytest.raises(Mismatch, match=("output", "of z", "of the weight")[wrong]):
        verify_product(cases.products()[0], run)


@pytest.mark.parametrize("wrong", [0, 60, 120, -1])  # inside, active, sloped and lowest
def test_a_census_that_is_one_off_fails(wrong):
    case = next(case for case in cases.fixed() if case.form == "census")

    def run(case, inputs, grads):
        counts = core(case).function(*inputs)
        counts[wrong] += 1
        return counts, []

    with pytest.raises(Mismatch, match="counts"):
        verify_census(case, run)


def test_a_right_function_passes():
    result = check(right, "torch")
    assert result.status == "passed"
    assert min(result.checks[name] for name in ("outputs", "slopes", "gradients")) > 40


def test_the_snippet_reproduces_the_failure(capsys):
    result = check(sloped_on_edges, "torch")
    exec(result.snippet, {"sloped_on_edges": sloped_on_edges})
    assert result.reason in capsys.readouterr().out


def test_list_and_names(capsys):
    assert cli.main(["--list", "--only", "torch"]) == 0
    listed = capsys.readouterr().out.split()
    assert "torch-kernel" in listed
    assert "torch-cuda-kernel" not in listed
    with pytest.raises(SystemExit):
        cli.main(["--only", "theano"])
    assert "theano" in capsys.readouterr().err


@pytest.mark.slow
def test_a_skip_fails_only_when_required(python, tmp_path):
    command = ["-m", "fta_conformance", "--only", "cupy-reference", "--json", "out.json"]
    assert "skipped: " in python(command, CUDA_VISIBLE_DEVICES="")
    assert json.loads((tmp_path / "out.json").read_text())[0]["status"] == "skipped"
    assert "required" in python([*command, "--require", "cupy"], 1, CUDA_VISIBLE_DEVICES="")
