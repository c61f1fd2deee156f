import gc
import importlib
import os
import runpy
import sys
from importlib import metadata
from pathlib import Path

import pytest
from packaging.version import Version

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


def needs(module):
    """A GPU compiler: optional on a developer's machine, required in CI."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def skip_before(package, release, reason):
    """For `./dev versions`, on whose oldest end a framework lacks something with any layer."""
    if Version(metadata.version(package)) < Version(release):
        pytest.skip(f"before {package} {release}, {reason}")


def run_script(command, folder):
    """Become ``python *command``, run in this folder, with its output in two files there."""
    gc.freeze()  # the frameworks' objects, which would slow the garbage collector
    os.chdir(folder)
    for stream, name in (sys.stdout, "stdout"), (sys.stderr, "stderr"):
        os.dup2(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), stream.fileno())
    sys.argv = list(map(str, command))
    runpy.run_path(sys.argv[0], run_name="__main__")
