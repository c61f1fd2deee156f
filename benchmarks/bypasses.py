"""What each trick around torch buys: the same step with it, and with the public way instead."""

from functools import partial
from typing import Any
from unittest import mock

from .activation import problems, torch_step
from .measure import Rows, Step, in_turns, race


def speed() -> Rows:
    """torch's FTA without one trick at a time, µs"""
    import torch

    from fta_adapters.torch import FTA
    from fta_core._backends.torch import host, modes, plain_step, private

    def torch_empty(shape: tuple[int, ...], dtype: str) -> tuple[torch.Tensor, int]:
        x = torch.empty(shape, dtype=getattr(torch, dtype))
        return x, x.data_ptr()

    without: dict[str, tuple[Any, ...]] = {
        "as it is": (private, "CAN_TELL_MODES", True),
        "no test of modes, so the reference": (private, "CAN_TELL_MODES", False),
        "`Function.apply`": (plain_step, "apply", plain_step._Step.apply),
        "no shortcut for the plain step": (modes, "is_plain_step", lambda *_: False),
        "Python's threads": (host, "_can_borrow_threads", lambda pid: False),
        "torch's allocator": (host.TORCH_HOST, "empty", torch_empty),
    }

    def timed(step: Step, patch: tuple[Any, ...]) -> float:
        with mock.patch.object(*patch):
            return race({"": step}, rounds=1, seconds=0.1)[""]

    rows = {}
    for label, tiling, z, grad in problems(
        [(1, 64, 20), (64, 64, 20), (256, 512, 20), (4096, 512, 20)]
    ):
        step = torch_step(FTA(tiling=tiling), z, grad)
        rows[label] = in_turns({name: partial(timed, step, x) for name, x in without.items()})
    return rows
