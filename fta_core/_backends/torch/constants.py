"""What Dynamo must not look into. Imported only then, as Dynamo is slow to load."""

import torch

from ..._spec import Spec


@torch.compiler.assume_constant_result
def is_exporting() -> bool:
    """Up to torch 2.10, Dynamo takes a direct call for true."""
    return torch.compiler.is_exporting()


@torch.compiler.assume_constant_result
def table(packed: bytes, dtype: str) -> tuple[list[list[float]], tuple[str | int, ...]]:
    """A spec's table in Python numbers. Dynamo compiles again if the bytes change."""
    rows, layout = Spec.from_bytes(packed).table(dtype)
    return rows.tolist(), tuple(layout)
