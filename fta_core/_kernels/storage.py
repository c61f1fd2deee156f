"""A torch tensor can outlive its memory, as when FSDP frees a weight between uses."""

from .._types import Array


def check_storage(x: Array) -> None:
    """Raise unless the tensor's storage holds all of its elements."""
    if x.is_contiguous():
        needed = x.nbytes
    else:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        needed = (last + 1) * x.itemsize
    held = x.untyped_storage().nbytes()
    # A gradient that is known to be 0 has no memory at all, and copying it is safe.
    if needed and held < needed + x.storage_offset() * x.itemsize and not x._is_zerotensor():
        raise RuntimeError(
            f"a tensor of shape {tuple(x.shape)} has only {held} bytes of storage: "
            "its memory has been freed, as FSDP does outside of a forward or backward pass"
        )
