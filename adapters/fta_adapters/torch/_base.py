"""What the modules share: their tiling travels in the state dict."""

from typing import Any

import torch
from torch import Tensor, nn

from fta_core import Spec

from .._tiled import Tiled
from . import _record

RECORD = "tiling_record"

State = dict[str, Any]


class TiledModule(Tiled, nn.Module):
    _assigned: tuple[Spec | None, Tensor] | None = None

    @property
    def tiling_record(self) -> Tensor:
        """The tiling as the state dict holds it.

        `torch.func.functional_call` swaps in each entry that it is given, and then swaps it out,
        back into the caller's dict. So what was assigned must come back as it was.
        """
        if self._assigned and self._assigned[0] is self._spec:
            return self._assigned[1]
        return torch.empty(0) if torch.compiler.is_compiling() else self._new_record()

    @tiling_record.setter
    def tiling_record(self, record: Tensor) -> None:
        if not torch.compiler.is_compiling():  # the compiler cannot read it
            self._take(record)
        self._assigned = (self._spec, record) if record.numel() else None

    def _new_record(self) -> Tensor:
        return _record.encode(self._spec.to_bytes() if self._spec else b"")

    def _take(self, record: Tensor) -> None:
        if record.is_meta or torch.equal(torch.func.debug_unwrap(record).cpu(), self._new_record()):
            return
        if packed := _record.decode(record):
            self._load(packed)
        elif self._recipe:  # saved before it was adapted
            self._spec = None

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + RECORD] = self._new_record()

    def _load_from_state_dict(
        self, state_dict: State, prefix: str, local_metadata: State, strict: bool,
        missing_keys: list[str], unexpected_keys: list[str], error_msgs: list[str],
    ) -> None:  # fmt: skip
        rest = dict(state_dict)
        try:
            if prefix + RECORD in rest:
                self._take(rest.pop(prefix + RECORD))
            else:
                self._check_without_record(rest, prefix)
                if self._spec is None:
                    missing_keys.append(prefix + RECORD)
        except ValueError as error:
            error_msgs.append(f"{prefix}{RECORD}: {error}")
            return
        super()._load_from_state_dict(
            rest, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def _check_without_record(self, state_dict: State, prefix: str) -> None:
        """Raise if a state dict that has no record could be misread."""

    def __setstate__(self, state: State) -> None:
        if "tiling" in state:  # pickled by 0.1
            closed = state.pop("closed", None)
            state |= {
                "_spec": Spec(state.pop("tiling"), closed),
                "_recipe": None,
                "_closed": closed,
            }
        super().__setstate__(state)

    def _is_frozen(self) -> bool:
        return {p.requires_grad for p in self.parameters()} == {False}

    def _is_float64(self) -> bool:
        return next(self.parameters(), torch.empty(0)).dtype is torch.float64

    def _describe(self) -> str:
        return repr(self._spec or self._recipe)
