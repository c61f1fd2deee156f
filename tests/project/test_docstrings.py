"""Every public function and layer explains each of its arguments, and has an example."""

import doctest
import importlib
import inspect
import re
from importlib import metadata
from pathlib import Path

import pytest

import fta_core

MODULES = ["fta_core", "fta_core.data", "fta_core.plot"]
MODULES += [f"fta_adapters.{name}" for name in ("keras", "torch", "sb3", "sklearn")]


def public():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            found = getattr(module, name)
            if inspect.isfunction(found) or getattr(found, "__name__", "") == name:
                yield pytest.param(found, id=f"{module.__name__}.{name}")


@pytest.mark.parametrize("found", list(public()))
def test_it_is_documented(found):
    arguments = inspect.signature(found.__init__ if inspect.isclass(found) else found).parameters
    explained = re.findall(r"^    \**(\w+): ", inspect.getdoc(found), re.MULTILINE)
    is_inherited = inspect.isclass(found) and found.__init__.__module__.startswith("keras")
    assert is_inherited or set(arguments) - {"self"} <= set(explained)
    assert ">>> " in found.__doc__


def examples():
    for package in map(importlib.import_module, ("fta_core", "fta_adapters", "fta_conformance")):
        folder = Path(package.__file__).parent
        for path in sorted(folder.rglob("*.py")):
            if ">>> " in path.read_text("utf-8"):
                name = ".".join(path.relative_to(folder.parent).with_suffix("").parts)
                module = importlib.import_module(name.removesuffix(".__init__"))
                found = doctest.DocTestFinder().find(module, globs={})
                yield from (pytest.param(each, id=each.name) for each in found if each.examples)


@pytest.mark.parametrize("example", list(examples()))
def test_an_example_runs_as_it_is_pasted(example):
    """With none of its module's names."""
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    assert not runner.run(example, out=report.append).failed, "".join(report)


def test_the_version_is_the_packages():
    assert fta_core.__version__ == metadata.version("fta-core")
