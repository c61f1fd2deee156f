"""Give torch's matrix products MKL's fastest routines, so that no peer is slowed by the processor.

MKL keeps those for processors that Intel made, and asks one function whether this is one.
"""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

ANSWER = "int mkl_serv_intel_cpu_true(void) { return 1; }"


@contextlib.contextmanager
def fastest_in_new_processes() -> Iterator[None]:
    """It needs Linux and a C compiler, as `torch.compile` does for the peers."""
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "answer.so")
        command = "cc", "-shared", "-fPIC", "-x", "c", "-", "-o", str(library)
        subprocess.run(command, input=ANSWER, text=True, check=True)
        preloaded = f"{library} {os.environ.get('LD_PRELOAD', '')}"
        with mock.patch.dict(os.environ, LD_PRELOAD=preloaded):
            yield
