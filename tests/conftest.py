import importlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"


def needs(module):
    """A GPU compiler: optional on a developer's machine, required in CI."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def pytest_collection_modifyitems(items):
    for item in items:
        if "python" in item.fixturenames or "compile" in item.name:
            item.add_marker("slow")


@pytest.fixture
def python(tmp_path):
    """Run code, or a command line, in a new process and an empty folder; return its output."""

    def run(code, status=0, **env):
        command = ["-c", textwrap.dedent(code)] if isinstance(code, str) else code
        done = subprocess.run(
            [sys.executable, *map(str, command)],
            capture_output=True,
            text=True,
            cwd=tmp_path,
            env=os.environ | {name: str(value) for name, value in env.items()},
            timeout=900,
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout

    return run
