"""A sum under a transform, for Dynamo, which cannot trace a Function that has a ``jvp``.

It is imported only then, as Dynamo is slow to load.
"""

from typing import Any

import torch

from . import sums


@torch.compiler.allow_in_graph
def apply(*arguments: Any) -> Any:
    """The compiler's next stage traces this, Function and all."""
    rows, *others = arguments[4:]  # which were made under the transform, and are used beneath it
    call = sums.as_call(torch.func.debug_unwrap(rows), *others)
    return sums.through_function(arguments[:4], call)
