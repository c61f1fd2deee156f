"""Adapt or diagnose every FTA layer of a model."""

import contextlib
import functools
import sys
from collections.abc import Iterator

import torch
from torch import nn

from fta_core.data import Data, to_numpy

from .. import _survey
from .._batches import Batch, Batches, map_arrays
from .._survey import BATCH_SIZE, Call, Reports, Run
from ._base import TiledModule


def adapt(
    model: nn.Module, data: Data, coverage: float = 0.99, batch_size: int = BATCH_SIZE
) -> None:
    """Fit each layer that was built without bounds to what reaches it, first to last.

    ``data`` is the model's input, a tuple of its several inputs, or an iterable of batches such as
    a DataLoader. The model runs in eval mode. If anything fails, no layer changes.
    """
    layers = _layers(model)
    for layer in layers.values():
        if layer._is_adaptable():
            layer._expect(_typical_tensor(model).dtype)
    with _watching(model, layers, {}) as run:
        _survey.adapt(layers, run, data, coverage, batch_size)


def diagnose(model: nn.Module, *inputs: Data, **keywords: object) -> Reports:
    """Run data through the model in eval mode, and return a `fta_core.Report` per FTA layer.

    One input is read as `adapt` reads it. Several, or any keywords, make a single call.
    """
    layers, is_data = _layers(model), len(inputs) == 1 and not keywords
    batches = Batches(inputs[0], BATCH_SIZE, reread=False) if is_data else [inputs]
    with _watching(model, layers, keywords) as run:
        return _survey.diagnose(layers, run, batches)


def _layers(model: nn.Module) -> dict[str, TiledModule]:
    return {name or "model": m for name, m in model.named_modules() if isinstance(m, TiledModule)}


def _typical_tensor(model: nn.Module) -> torch.Tensor:
    """One whose type and device the model's inputs should have."""
    return next(
        x for x in (*model.parameters(), *model.buffers(), torch.empty(0)) if x.is_floating_point()
    )


def _use_batch_statistics(norm: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
    """A BatchNorm that has never trained would pass raw units, which training will never show."""
    norm.training = inputs[0].numel() > inputs[0].shape[1]  # it needs two values per channel
    setattr(norm, "track_running_stats", False)  # noqa: B010 (its type is not known here)


@contextlib.contextmanager
def _watching(
    model: nn.Module, layers: dict[str, TiledModule], keywords: dict[str, object]
) -> Iterator[Run]:
    calls: list[Call] = []
    like = _typical_tensor(model)
    has_embedding = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in model.modules())

    def record(name: str, layer: TiledModule, args: tuple, kwargs: dict) -> None:
        calls.append((name, _survey.as_rows(args[0] if args else kwargs["z"], layer.axis)))

    def as_tensor(x: Batch) -> Batch:
        if isinstance(x, torch.Tensor):
            return x if like.is_cpu else x.to(like.device)
        if not (hasattr(x, "shape") or isinstance(x, list)):
            return x
        x = torch.from_numpy(to_numpy(x).copy())
        return x.to(
            like.device, None if has_embedding and not x.is_floating_point() else like.dtype
        )

    def run(batch: Batch) -> list[Call]:
        calls.clear()
        batch = map_arrays(as_tensor, batch)
        model(*batch if isinstance(batch, tuple) else [batch], **keywords)
        return calls

    with contextlib.ExitStack() as undo, torch.no_grad():
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
            if getattr(module, "num_batches_tracked", None) == 0 and module.track_running_stats:
                undo.callback(setattr, module, "track_running_stats", True)
                undo.enter_context(module.register_forward_pre_hook(_use_batch_statistics))
        for name, layer in layers.items():
            hook = functools.partial(record, name)
            undo.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        if "torch._dynamo" in sys.modules:  # compiled code does not notice new hooks
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        model.eval()
        yield run
