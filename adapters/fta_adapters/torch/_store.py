"""Where a module keeps its state: in the buffers ``tiling_record``, ``edges`` and ``gaps``."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from .. import _legacy, _state
from .._state import Limits, State
from .._tiled import Tiled
from . import _buffers, _private, _record

RECORD = "tiling_record"

Entries = dict[str, Any]
Device = torch.device | str | None


class TiledModule(Tiled, nn.Module):
    """The buffers are the truth, as anyone may write to them or swap them."""

    tiling_record: Tensor
    in_features: int | None = None
    _seen: _record.Seen  # the record that ``_state`` goes with

    def _make_buffers(self, state: State, device: Device, dtype: torch.dtype | None) -> None:
        with torch.inference_mode(False):
            like = torch.empty(0, device=device, dtype=dtype)
            self.register_buffer(RECORD, like.to(torch.promote_types(like.dtype, torch.float32)))
        self.register_buffer("edges", None)
        self.register_buffer("gaps", None)
        self._write(_state.checked(state, self._limits(), state))

    def reset_parameters(self) -> None:
        """There is nothing to draw, and edges stay. FSDP calls this on any module with buffers."""

    def _floating(self, z: Tensor) -> Tensor:
        """Integers take the layer's type, as float32 would round large ones."""
        if z.dtype is torch.int64 or z.dtype is torch.int32:
            own = getattr(torch, self._limits().dtype)
            return z.to(torch.promote_types(own, torch.get_default_dtype()))
        return z

    def _describe(self) -> str:
        state = self._state if torch.compiler.is_compiling() else self._current()
        return ("edges from data, " if state.on_edges else "") + repr(state.spec)

    # Reading

    def _current(self) -> State:
        record: Any = self._buffers[RECORD]  # a microsecond faster than the attribute
        if torch.compiler.is_compiling():
            self._seen.require_of(record)
        elif (numbers := _buffers.numbers_of(record)) is not None:
            numbers = _buffers.on_cpu(numbers)
            if not self._seen.matches(numbers):
                state = _state.with_record(self._state, self._limits(), _record.decode(numbers))
                self._state, self._seen = state, _record.Seen.of(numbers)
        return self._state

    def _read(self) -> State:
        self._state = self._with_edges(self._current())
        return self._state

    def _with_edges(self, state: State) -> State:
        if not state.on_edges or self.edges is None or not len(self.edges):
            return replace(state, edges=None, gaps=None)
        edges, gaps = (_buffers.numbers_of(x) for x in (self.edges, self.gaps))
        if edges is None or gaps is None:
            unfitted = np.full(self.edges.shape, np.nan)
            return replace(state, edges=unfitted, gaps=np.zeros(self.gaps.shape))
        dtype = self._limits().dtype
        arrays = [_buffers.to_numpy(x).astype(dtype) for x in (edges, gaps)]
        return replace(state, edges=arrays[0], gaps=arrays[1])

    def _fitted_edges(self, z: Tensor) -> tuple[Tensor, Tensor]:
        edges = self.edges
        if edges is None or not edges.shape[0]:
            raise self._never_adapted()
        if torch.compiler.is_compiling():
            _private.require(edges == edges, "An FTA layer has no bounds yet. Call adapt first.")
        elif not self._state.is_fitted and (numbers := _buffers.numbers_of(edges)) is not None:
            _check_precision(numbers)
            if not self._read().is_fitted:
                raise self._never_adapted()
        return edges, self.gaps

    def _limits(self, input_dtype: object = None) -> Limits:
        """A layer without parameters learns of a float64 model from its inputs."""
        own = self.tiling_record if self.edges is None else self.edges
        is_double = own.dtype is torch.float64 or (
            input_dtype is torch.float64 and not self._is_fused
        )
        dtype = "float64" if is_double else "float32"
        return Limits(type(self).__name__, self.in_features, dtype, fixes_tiles=self._is_fused)

    # Writing

    def _write(self, state: State) -> None:
        contents, device = self._contents(state), self.tiling_record.device
        for name in RECORD, "edges", "gaps":
            if name in contents:
                setattr(
                    self, name, _buffers.overwritten(getattr(self, name), contents[name], device)
                )
            else:
                setattr(self, name, None)
        self._state, self._seen = state, _record.Seen.of(contents[RECORD])
        self._current()  # copies the record from a GPU now, so that the next call need not wait

    def _contents(self, state: State) -> dict[str, Tensor]:
        """The buffers for this state, on the CPU. Edges that await their width have no rows."""
        record = _record.encode(state.record).to(self.tiling_record.dtype)
        if state.awaits_its_width:
            edges = np.empty((0, state.spec.tiles + 1), self._limits().dtype)
            state = replace(state, edges=edges, gaps=edges[:, 0])
        arrays = {"edges": state.edges, "gaps": state.gaps} if state.on_edges else {}
        return {RECORD: record} | {name: torch.from_numpy(x) for name, x in arrays.items()}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Moves, casts and `to_empty` keep the buffers' numbers, and never round them to a half."""
        state = self._read()
        contents = self._contents(state)
        before = {name: getattr(self, name) for name in contents}
        super()._apply(fn, recurse)
        for name, old in before.items():
            if (new := getattr(self, name)) is not old:
                dtype = new.dtype if new.dtype in (torch.float32, torch.float64) else old.dtype
                setattr(self, name, _buffers.made(contents[name].to(dtype), new.device))
        self._current()
        return self

    # Loading

    def _load_from_state_dict(
        self,
        state_dict: Entries,
        prefix: str,
        local_metadata: Entries,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        saved = {n.removeprefix(prefix): x for n, x in state_dict.items() if n.startswith(prefix)}
        if _legacy.is_empty_record(saved.get(RECORD)):
            saved |= self._contents(_legacy.in_place_of_an_empty_record(self._state))
        try:
            state = self._after_loading(saved)
        except ValueError as error:
            error_msgs.append(f"{prefix}{RECORD}: {error}")
            return
        if local_metadata.get("assign_to_params_buffers"):  # the old ones may be a checkpoint's
            self._buffers.update(copy.deepcopy(self._buffers))
        self._write(state)
        # torch goes on to copy or assign each entry. So ours get the form that the buffers have,
        # where they were left out, rounded to a half type, or saved before they had a width.
        saved.setdefault(RECORD, torch.empty(0))
        for name, numbers in self._contents(state).items():
            entry = saved.get(name)
            if entry is not None and (entry.itemsize < 4 or entry.shape != numbers.shape):
                saved[name] = _buffers.made(numbers, entry.device)
        state_dict = {prefix + name: x for name, x in saved.items()}
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )
        self._current()

    def _after_loading(self, saved: Entries) -> State:
        """The state that these entries would give, if the layer can take every one of them."""
        parameters = dict(self.named_parameters())
        for name in saved.keys() & {*parameters, *self._buffers}:
            if not isinstance(saved[name], Tensor):
                raise ValueError(f"{name} is a {type(saved[name]).__name__}, and no tensor")
        found = {
            name: numbers
            for name in (RECORD, "edges", "gaps")
            if name in saved and (numbers := _buffers.numbers_of(saved[name])) is not None
        }
        # A saved record replaces the layer's own, which may be damaged.
        state = self._with_edges(self._state if RECORD in found else self._current())
        record = _record.decode(found[RECORD]) if RECORD in found else None
        edges, gaps = (
            _buffers.to_numpy(found[n]) if n in found else None for n in ("edges", "gaps")
        )
        if "edges" in found:
            _check_precision(found["edges"])
        saved_dtype = found["edges"].dtype if "edges" in found and state.edges is None else None
        state = _state.loaded(state, self._limits(saved_dtype), record, edges, gaps)
        for name, own in parameters.items():
            if name in saved and (shape := tuple(saved[name].shape)) != own.shape:
                raise ValueError(
                    f"size mismatch for {name}: the checkpoint's has shape {shape}, and the "
                    f"layer's {tuple(own.shape)}. The layer has not changed."
                )
        if RECORD not in saved and "weight" in saved and hasattr(self, "weight"):
            _legacy.check_weight_without_record(saved["weight"].shape)
        return state

    def __getstate__(self) -> Entries:
        """The buffers hold the rest, and no file needs to name the classes of this module."""
        attributes, state = super().__getstate__(), self._state
        del attributes["_seen"]
        return attributes | {"_state": (state.spec, state.on_edges, state.spec_for_edges)}

    def __setstate__(self, attributes: Entries) -> None:
        super().__setstate__(attributes)
        own = vars(self)
        state = State(*own["_state"]) if "_state" in own else _legacy.pop_module_state(own)
        self._state, self._seen = state, _record.Seen.of(_record.encode(state.record))
        if RECORD not in self._buffers:  # as before 0.3
            like = next(self.parameters(), torch.empty(0))
            self._make_buffers(state, like.device, like.dtype)


def _check_precision(edges: Tensor) -> None:
    """Edges may pass through a half type only if that cannot move one by a tenth of a tile."""
    if edges.is_floating_point() and edges.itemsize < 4:
        exact = _buffers.to_numpy(edges)
        moves = abs(exact) * torch.finfo(edges.dtype).eps / 2
        largest = np.maximum(moves[..., 1:], moves[..., :-1])
        if np.isinf(exact).any() or (largest > np.diff(exact) / 10).any():
            raise ValueError(
                f"the edges were cast to {edges.dtype}, which is too coarse for them. Cast the "
                "module, which leaves its edges alone, and not each entry of its state dict."
            )
