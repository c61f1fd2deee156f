"""Imports run one way, and only the core uses the core's private names."""

import ast
import graphlib
import importlib.util
import re

from conftest import ROOT


def imports(path, package):
    """Every name that a file imports, at its top or inside a function."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def import_graph(folder):
    paths = {
        ".".join(path.relative_to(folder.parent).with_suffix("").parts): path
        for path in folder.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__") for name in paths}
    return {
        name.removesuffix(".__init__"): {
            target if target in modules else target.rpartition(".")[0]
            for target in imports(path, name.rpartition(".")[0])
        }
        for name, path in paths.items()
    }


def test_no_import_circle():
    for folder in "fta_core", "adapters/fta_adapters", "experiments":
        graph = import_graph(ROOT / folder)
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 10  # or it raises


def test_only_public_names_of_the_core_are_used():
    paths = [p for f in ("adapters", "experiments", "examples") for p in (ROOT / f).rglob("*.py")]
    names = {name for path in paths for name in imports(path, "a.b.c")}
    assert "fta_core.Spec" in names
    assert not [name for name in names if re.match(r"fta_core.*\._", name)]
