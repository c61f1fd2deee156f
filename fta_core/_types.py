"""Names for what the functions take."""

from typing import Any, Literal

Array = Any  # of any library
DType = Any  # in that library's own form
Namespace = Any  # its Array API functions, called ``xp`` by convention
Shape = tuple[int, ...]

Ramp = Literal["paper", "continuous"]
Closed = Literal["both", "left"]
Missing = Literal["seen", "any"]
Impl = Literal["auto", "reference", "kernel"]
