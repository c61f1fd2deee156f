"""Run the cases on a target, in this process."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from functools import partial
from typing import Any

import hypothesis

from . import cases, strategies
from .cases import FLOATS, Case
from .census_checks import verify_census
from .checks import Mismatch, Result, verify
from .edge_checks import verify_edges
from .libraries import CuPy, Jax, NumPy, Subject, TensorFlow, Torch, Unavailable, need
from .product_checks import verify_product
from .targets import BY_NAME, Target

EXAMPLES = 30  # that Hypothesis draws per target
LIBRARIES = {"numpy": NumPy, "cupy": CuPy, "torch": Torch, "jax": Jax, "tensorflow": TensorFlow}


def run_framework(names: list[str]) -> list[Result]:
    """Run targets of one framework. Call it before that framework is imported."""
    targets = [BY_NAME[name] for name in names]
    _select_backend(targets[0])
    return [_run_target(target) for target in targets]


def reproduce(name: str, case: Case) -> None:
    """Run one case on one target, and raise if it fails. A failure's snippet calls this.

    Args:
        name: A target, as ``python -m fta_conformance --list`` prints them.
        case: The call to make.

    Example:
        >>> from fta_conformance import Case, Settings, reproduce
        >>> reproduce("numpy-reference", Case((Settings(0, 1, 4),), values=(0.3,), shape=(1, 1)))
    """
    target = BY_NAME[name]
    _select_backend(target)
    verify_case(target.library(), target.subject, case)


def check(
    function: Callable[..., Any],
    library: str = "numpy",
    *,
    vjp: Callable[..., Any] | None = None,
    ramp: str = "paper",
    dtypes: tuple[str, ...] = ("float32",),
    only: Case | None = None,
) -> Result:
    """Check your own FTA against the oracle.

    Args:
        function: ``function(z, low, high, tiles, eta)``, from ``(n, d)`` to ``(n, d·tiles)``.
        library: Whose arrays it takes: numpy, cupy, torch, jax or tensorflow.
        vjp: ``vjp(z, grad, low, high, tiles, eta)``, to check gradients without autodiff.
        ramp: The ramp that it implements.
        dtypes: The types that it supports.
        only: A single case to run.

    Example:
        >>> from fta_conformance import check
        >>> from fta_core import Tiling, ta
        >>> def forgets_the_ramp(z, low, high, tiles, eta):
        ...     return ta(z, Tiling(low, high, tiles))
        >>> result = check(forgets_the_ramp)
        >>> result.status, result.failed_check
        ('failed', 'outputs')
    """
    if library not in LIBRARIES:
        raise ValueError(f"library must be one of {', '.join(LIBRARIES)}, got {library!r}")

    def subject(case: Case) -> Subject:
        settings = case.tilings[0].of(0)
        return Subject(
            lambda z: function(z, *settings), vjp and (lambda z, g: vjp(z, g, *settings))
        )

    def plain(case: Case) -> bool:
        return case.basic and case.dtype in dtypes and case.tilings[0].ramp == ramp

    chosen = [only] if only else [case for case in cases.fixed() if plain(case)]
    if not chosen:
        raise ValueError(f"no case has ramp {ramp!r} and a type in {dtypes!r}")
    drawn = strategies.cases(dtypes).map(lambda case: case.made_basic(ramp))
    name = getattr(function, "__name__", "function")
    options = (f", vjp={getattr(vjp, '__name__', 'vjp')}" if vjp else "") + ", only=case"
    call = f"print(check({name}, {library!r}{options}))"
    test = partial(verify_case, LIBRARIES[library](), subject)
    return _run(name, test, chosen, None if only else drawn, call)


def _select_backend(target: Target) -> None:
    if target.framework.startswith("keras"):
        os.environ["KERAS_BACKEND"] = target.framework.split("-")[1]
        os.environ["KERAS_X64_MODE"] = "explicit_x64"  # for the float64 cases
        warnings.filterwarnings("ignore", ".*jax_enable_x64")
    os.environ.pop("FTA_IMPL", None)
    os.environ["KERAS_TORCH_DEVICE"] = "cuda" if target.gpu else "cpu"  # a Mac would pick MPS
    if not target.gpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="", JAX_PLATFORMS="cpu")
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", XLA_PYTHON_CLIENT_PREALLOCATE="false")


def _run_target(target: Target) -> Result:
    try:
        library = target.library()
        for module in target.needs:
            need(module)
    except Unavailable as error:
        return Result(target.name, "skipped", str(error))
    pool = cases.essential() if target.slow else cases.fixed()
    typed = [case for case in pool if case.dtype in library.dtypes or case.dtype not in FLOATS]
    chosen = [case for case in typed if target.takes(case)]
    drawn = None if target.slow else strategies.cases(library.dtypes)
    test = partial(verify_case, library, target.subject)
    return _run(target.name, test, chosen, drawn, f"reproduce({target.name!r}, case)")


def verify_case(library: NumPy, subject: Callable[[Case], Subject], case: Case) -> list[str]:
    def run(*args: Any) -> Any:
        try:
            with warnings.catch_warnings():  # or the reference would pass in a kernel's name
                warnings.filterwarnings("error", "FTA runs its slower reference")
                return library.run(subject(case), *args)
        except Exception as error:
            raise Mismatch("outputs", case, f"raised {type(error).__name__}: {error}") from error

    by_form: dict[str, Callable[..., list[str]]] = {
        "learned": verify_edges,
        "census": verify_census,
    }
    compare = verify_product if case.weight else by_form.get(case.form, verify)
    return compare(case, run, library.default_float, library.flushes)


def _run(
    name: str, test: Callable[[Case], list[str]], fixed: Iterable[Case], drawn: Any, call: str
) -> Result:
    passed: Counter[str] = Counter()
    try:
        for case in fixed:
            passed.update(test(case))
        if drawn is not None:
            _explore(lambda case: passed.update(test(case)), drawn)
    except Mismatch as mismatch:
        error = _narrow(mismatch, test)
        return Result(
            name, "failed", str(error), error.check, _snippet(error.case, call), dict(passed)
        )
    return Result(name, checks=dict(passed))


def _explore(test: Callable[[Case], None], drawn: Any) -> None:
    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=EXAMPLES,
        deadline=None,
        database=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(drawn)
    def explore(case: Case) -> None:
        test(case)

    explore()


def _narrow(error: Mismatch, test: Callable[[Case], Any]) -> Mismatch:
    """The same failure on the one input at fault, if it fails alone too."""
    case = error.case
    if error.culprit is not None and not case.per_feature:
        try:
            test(replace(case, values=(case.values[error.culprit],), shape=(1,) * len(case.shape)))
        except Mismatch as smaller:
            return smaller
    return error


def _snippet(case: Case, call: str) -> str:
    values = {f.name: getattr(case, f.name) for f in fields(case)}
    given = [f"{f.name}={values[f.name]!r}" for f in fields(case) if values[f.name] != f.default]
    return (
        "from math import inf, nan\n"
        "from fta_conformance import Case, Settings, check, reproduce\n"
        f"case = Case({', '.join(given)})\n{call}"
    )
