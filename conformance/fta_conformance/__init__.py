"""Proves that an FTA gives the same bits as an independent oracle. See docs/conformance.md."""

from .cases import Case
from .checks import Result
from .oracle import Settings
from .suite import check, reproduce

__all__ = ["Case", "Result", "Settings", "check", "reproduce"]
