"""Read and write a buffer, whatever torch has wrapped it in and wherever it lies."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from . import _private

# For each record on a device, by its memory and its place there: its count of writes, and a copy.
_COPIES: weakref.WeakKeyDictionary[Any, dict[tuple, tuple[int, Tensor]]]
_COPIES = weakref.WeakKeyDictionary()


def numbers_of(buffer: Tensor) -> Tensor | None:
    """The plain tensor inside, with the axes of any `vmap`. A meta or fake tensor has none."""
    buffer = torch.func.debug_unwrap(buffer)
    if type(buffer) is Tensor:
        return None if buffer.is_meta else buffer
    buffer = buffer.full_tensor() if hasattr(buffer, "full_tensor") else buffer  # a DTensor
    return None if buffer.untyped_storage().device.type == "meta" else buffer


def to_numpy(numbers: Tensor) -> np.ndarray:
    return np.array(numbers.tolist(), float).reshape(numbers.shape)  # `torch.func` forbids `numpy`


def on_cpu(numbers: Tensor) -> Tensor:
    """A copy from a GPU waits for all the work there, so it is made again only after a write."""
    if numbers.is_cpu:
        return numbers
    copies = _COPIES.setdefault(numbers.untyped_storage(), {})
    place, writes = (numbers.storage_offset(), numbers.shape), _private.writes_to(numbers)
    if writes is None or place not in copies or copies[place][0] != writes:
        copies[place] = writes or 0, torch.func.debug_unwrap(numbers.cpu())
    return copies[place][1]


def made(numbers: Tensor, device: torch.device) -> Tensor:
    """A new buffer with these numbers from the CPU."""
    with torch.inference_mode(False):  # or nothing could write to it outside that mode
        return Placeholder(numbers) if device.type == "meta" else numbers.to(device, copy=True)


def overwritten(buffer: Tensor | None, numbers: Tensor, device: torch.device) -> Tensor:
    """The same tensor if there is one, for whatever holds it, such as a loss or a CUDA graph."""
    if buffer is None or buffer.is_meta:
        return made(numbers, device)
    with torch.inference_mode(buffer.is_inference()):
        if (buffer.shape, buffer.dtype) == (numbers.shape, numbers.dtype):
            buffer.detach().copy_(numbers)
        else:
            if buffer.shape != numbers.shape:  # whatever holds its memory must not use it unawares
                buffer.detach().fill_(torch.nan)
            buffer.data = numbers.to(buffer.device, copy=True)
    return buffer


class Placeholder(Tensor):
    """A meta tensor that remembers its numbers, and gives them to `torch.empty_like` alone.

    transformers builds a model on the meta device, and gives memory to whatever a checkpoint lacks
    with that function. The memory may still hold the valid record or edges of a layer that has been
    freed, so nothing could tell later that it was never filled.
    """

    numbers: Tensor

    def __new__(cls, numbers: Tensor) -> "Placeholder":
        self = numbers.to("meta").as_subclass(cls)
        self.numbers = numbers
        return self

    @classmethod
    def __torch_function__(
        cls, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        with _private.as_plain_tensors():
            result = func(*args, **kwargs or {})
        return result.copy_(args[0].numbers) if func is torch.empty_like and args else result

    def __deepcopy__(self, memo: dict) -> "Placeholder":
        return Placeholder(self.numbers)

    def __reduce_ex__(self, protocol: object) -> tuple:
        return self.detach().__reduce_ex__(protocol)  # so that no file names this class
