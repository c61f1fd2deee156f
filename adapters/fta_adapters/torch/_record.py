"""A tiling as an entry of a state dict.

People cast every entry of a state dict to a half type, and blend every entry of two. Either would
move bounds that were stored as they are. So the record holds their bytes as hexadecimal digits,
which any floating-point type keeps exactly, and a checksum, which shows a blend of two tilings.
"""

import zlib

import numpy as np
import torch
from torch import Tensor


def encode(packed: bytes) -> Tensor:
    octets = np.frombuffer(packed + _checksum(packed), np.uint8)
    return torch.from_numpy(np.stack([octets >> 4, octets & 15], 1).ravel().astype(np.float32))


def decode(record: Tensor) -> bytes:
    # Under `torch.func`, a tensor is a wrapper whose numbers cannot be read.
    values = torch.func.debug_unwrap(record).detach().cpu().double()
    for _ in range(values.ndim - 1):  # the state dicts of an ensemble, stacked for vmap
        if not (values == values[0]).all():
            raise ValueError("these stacked records differ, and a layer has only one tiling")
        values = values[0]
    digits = values.round()
    # A blend of equal records is off by a rounding of their type; a blend of others, by more.
    rounding = torch.finfo(record.dtype).eps if record.is_floating_point() else 0
    is_whole = ((values - digits).abs() <= 15 * max(4 * rounding, 2**-16)).all()
    if values.ndim and len(values) % 2 == 0 and is_whole:
        packed = bytes((16 * digits[::2] + digits[1::2]).clamp(0, 255).to(torch.uint8).tolist())
        if packed[-4:] == _checksum(packed[:-4]):
            return packed[:-4]
    raise ValueError("the record is damaged, or is a blend of two different tilings")


def _checksum(packed: bytes) -> bytes:
    return zlib.crc32(packed).to_bytes(4, "little")
