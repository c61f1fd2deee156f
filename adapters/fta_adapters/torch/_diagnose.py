"""Diagnose every FTA layer of a model."""

import contextlib
import functools
import sys
from typing import Any

import torch
from torch import nn

from fta_core._diagnose import Reports

from .._recorder import Recorder
from ._activations import FTA, TA
from ._linear import FTALinear


def diagnose(model: nn.Module, *inputs: Any, **keywords: Any) -> Reports:
    """Run a batch through the model in eval mode, and return a `fta_core.Report` per FTA layer."""
    tiled = FTA, TA, FTALinear
    layers = {name or "model": m for name, m in model.named_modules() if isinstance(m, tiled)}
    recorder = Recorder(layers)

    def record(name: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        recorder.record(name, args[0] if args else kwargs["z"])

    with contextlib.ExitStack() as undo, torch.no_grad():
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        for name, layer in layers.items():
            hook = functools.partial(record, name)
            undo.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        if "torch._dynamo" in sys.modules:  # compiled code does not notice new hooks
            undo.enter_context(torch.compiler.set_stance("force_eager"))
        model.eval()(*inputs, **keywords)
    return recorder.reports()
