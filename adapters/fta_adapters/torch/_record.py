"""A layer's settings as a buffer.

People cast every entry of a state dict to a half type, and blend every entry of two. Either would
move bounds that were stored as they are. So the record holds their bytes as hexadecimal digits,
which any floating-point type keeps exactly, and a checksum, which shows a blend of two tilings.
"""

import zlib
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import _buffers, _private

# How far a digit may stray. Rounding moves a moving average of equal records by up to half of
# this at a decay of 0.9999. A blend of different records passes it within a few steps.
DRIFT = 1 / 32
CHECKSUM_DIGITS = 8
CHANGED = (
    "An FTA layer's tiling_record has changed where the layer cannot read it, as in compiled code. "
    "Given bounds are settings: change them with load_state_dict or by assigning layer.tiling."
)


class Seen(NamedTuple):
    """A record as it was, to tell whether it has changed."""

    numbers: Tensor  # on the CPU
    checksum: bytes  # a digit each. Unlike a tensor, it is a constant to the compiler.

    @classmethod
    def of(cls, record: Tensor) -> "Seen":
        first = torch.func.debug_unwrap(record.detach().reshape(-1, record.shape[-1])[0].clone())
        return cls(first, bytes(map(round, first[-CHECKSUM_DIGITS:].tolist())))

    def matches(self, record: Tensor) -> bool:
        """``record`` is on the CPU. If it is a stack, as under `vmap`, each must match."""
        is_stack = record.ndim > 1 and record.shape[-1] == len(self.numbers)
        return torch.equal(record, self.numbers.expand_as(record) if is_stack else self.numbers)

    def require_of(self, record: Tensor) -> None:
        """In compiled code, which cannot follow a change."""
        checksum = torch.tensor(list(self.checksum), dtype=record.dtype, device=record.device)
        _private.require(record[-CHECKSUM_DIGITS:].round() == checksum, CHANGED)


def encode(packed: bytes) -> Tensor:
    octets = np.frombuffer(packed + _checksum(packed), np.uint8)
    return torch.from_numpy(np.stack([octets >> 4, octets & 15], 1).ravel().astype(np.float32))


def decode(record: Tensor) -> bytes:
    """``record`` may be a stack of several, as an ensemble has under `vmap`."""
    values = np.atleast_1d(_buffers.to_numpy(record))
    digits = values.round()
    # In a half type, one blend of equal records is off by a few roundings of a digit up to 15.
    rounding = 60 * torch.finfo(record.dtype).eps if record.is_floating_point() else 0
    is_whole = np.all((abs(values - digits) <= max(DRIFT, rounding)) & (abs(digits - 7.5) < 8))
    if is_whole and values.size and values.shape[-1] % 2 == 0:
        first, *others = digits.reshape(-1, values.shape[-1]).astype(np.uint8)
        if any((other != first).any() for other in others):
            raise ValueError("these stacked records differ, and a layer has only one tiling")
        packed = (16 * first[::2] + first[1::2]).tobytes()
        if packed[-4:] == _checksum(packed[:-4]):
            return packed[:-4]
    raise ValueError(
        "the record is damaged, or is a blend of two different tilings, or is left over from a "
        "layer that has since taken another form of tiling"
    )


def _checksum(packed: bytes) -> bytes:
    return zlib.crc32(packed).to_bytes(4, "little")
