"""Sphinx's settings, for `./dev docs`. The pages stay plain Markdown, with the README as home."""

import inspect
import re
from importlib import metadata
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from sphinx.application import Sphinx
from sphinx.util.inspect import stringify_signature
from sphinx.util.nodes import make_refnode

project, release = "fta-core", metadata.version("fta-core")
root_doc = "README"
include_patterns = ["*.md", "docs/*.md", "experiments/results/report.md"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "sphinx_copybutton"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "py:obj"
autodoc_default_options = {"members": True, "inherited-members": True}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give shapes, which say more
napoleon_custom_sections = ["Shape", "Input shape", "Output shape"]
napoleon_use_ivar = True

copybutton_prompt_text = r">>> |\.\.\. "  # so that it copies an example's code, and not its output
copybutton_prompt_is_regexp = True

html_theme, html_title = "furo", "fta-core"
html_copy_source = html_show_copyright = False
html_math_renderer = "mathml"  # browsers draw it themselves, so nothing loads from the network

MODULES = ["fta_core.", *(f"fta_adapters.{x}." for x in ("keras", "torch", "sb3", "sklearn"))]
MODULES += ["fta_conformance.", ""]


def add_navigation(app: Sphinx, name: str, source: list[str]) -> None:
    """The sidebar has the sections and the order of the README's table of pages."""
    if name != root_doc:
        return
    sections: dict[str, list[str]] = {}
    for kind, page in re.findall(r"^\|([\w ]+)\| \[.*\]\((.*\.md)\) \|", source[0], re.MULTILINE):
        sections.setdefault(kind.strip() or list(sections)[-1], []).append(page)
    for kind, pages in sections.items():
        source[0] += "\n".join(["\n```{toctree}", f":caption: {kind}", ":hidden:", *pages, "```\n"])


def skip_foreign(app: Sphinx, owner: str, name: str, member: Any, *_: object) -> bool | None:
    """Our layers inherit `adapt` from us, and a hundred other members from their frameworks."""
    module = getattr(getattr(member, "fget", member), "__module__", None) or ""
    return None if module.startswith("fta_") else True


def show_init(app: Sphinx, kind: str, name: str, found: Any, *_: object) -> tuple[str, None] | None:
    """Keras' layers have a ``__new__`` that takes anything, which Sphinx would show."""
    if kind != "class" or ".keras." not in name:
        return None
    signature = inspect.signature(found.__init__.__get__(found))  # bound, so without `self`
    return stringify_signature(signature, show_annotation=False), None


def link_names(app: Sphinx, page: nodes.document, name: str) -> None:
    """A public name in backticks links to its entry, so the Markdown needs no link of its own."""
    if name == "docs/api" or "experiments" in name:  # where `FTA` is the name of an agent
        return
    entries = app.env.domains.python_domain.objects
    for literal in list(page.findall(nodes.literal)):
        if isinstance(literal.parent, nodes.reference | nodes.title):
            continue
        called, text = literal.astext().partition("(")[0], literal.parent.astext()
        # The core, Keras and torch share some names, so the words around one decide.
        first = ["fta_adapters.keras."] * ("Keras" in text or "(model" in literal.astext())
        if "torch" in text and "Keras" not in text:
            first = ["fta_adapters.torch."]
        if full := next((x + called for x in first + MODULES if x + called in entries), None):
            place = entries[full].docname, entries[full].node_id
            literal.replace_self(make_refnode(app.builder, name, *place, literal.deepcopy(), full))


def open_pictures(app: Sphinx, name: str, source: list[str]) -> None:
    """A link to a picture would download it, but one that has a width opens at its full size."""
    source[0] = re.sub(
        r"^\[!\[(.*)\]\((.*)\)\]\(\2\)$",
        r"```{image} \2\n:alt: \1\n:width: 100%\n```",
        source[0],
        flags=re.MULTILINE,
    )


def write_math(writer: Any, node: nodes.Element) -> None:
    display = "block" if isinstance(node, nodes.math_block) else "inline"
    writer.body.append(convert(node.astext(), display=display))
    raise nodes.SkipNode


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_navigation)
    app.connect("source-read", open_pictures)
    app.connect("doctree-resolved", link_names)
    app.connect("autodoc-skip-member", skip_foreign)
    app.connect("autodoc-process-signature", show_init)
    app.add_html_math_renderer("mathml", (write_math, None), (write_math, None))
