"""Adapt or diagnose every FTA layer of a model."""

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fta_core import Missing
from fta_core.data import Data, Inputs

from .._state import Fitting
from .._survey import AsInTraining, Batch, Reports, Survey, adaptable, has_never_trained
from .._tiled import THIS_THREAD
from . import _private
from ._store import TiledModule


def adapt(
    model: nn.Module,
    data: Data,
    coverage: float | None = None,
    batch_size: int | None = None,
    steps: int | None = None,
    *,
    grow: bool = False,
    missing: Missing = "seen",
    refit: bool = True,
    optimizer: torch.optim.Optimizer | None = None,
) -> None:
    """Fit the edges of every layer that was built without bounds to the inputs that reach it.

    The model runs in eval mode, and layers are fitted in the order in which they run. If anything
    fails, no layer changes.

    Args:
        model: Any module.
        data: The model's input, as an array, a DataFrame, a dict or a TensorDict; a tuple of its
            several inputs; or an iterable of batches, such as a DataLoader.
        coverage: The central share of each feature that lies between its first and last edge. By
            default all of it does, apart from wild values.
        batch_size: How many examples of an array the model runs on at a time. The default is
            1,024, or fewer if a layer is very wide.
        steps: How many batches to read. Data that repeats for ever needs it.
        grow: For a stream. The edges go on covering what they did, and widen where the data has
            moved past them. If it has not, they and the weights stay as they are.
        missing: Which features can have missing values: those in which NaN has ever been
            ``"seen"``, or ``"any"``.
        refit: Whether the weights of fused layers follow their edges, which keeps their functions.
        optimizer: The one that trains the model. Its moments then follow too, which makes the
            model forget less.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from fta_adapters.torch import FTALinear, adapt
        >>> model = nn.Sequential(FTALinear(3, 1, tiles=10))
        >>> adapt(model, 10 * torch.rand(1000, 3))
        >>> model[0].edges.shape
        torch.Size([3, 11])
    """
    layers = _layers(model)
    names = adaptable(layers, lambda name: _is_frozen(layers[name], model))
    inputs = Inputs(data, _private.tree_map, steps, reread=len(names) > 1)
    how = Fitting(coverage, grow, missing, refit, optimizer)
    _survey(model, inputs, batch_size, {}).adapt(names, how, _typical_tensor(model).dtype)


def diagnose(model: nn.Module, *inputs: Data, **keywords: object) -> Reports:
    """Run data through a model in eval mode, and report how it falls on each FTA layer.

    Args:
        model: Any module.
        *inputs: One input is read as `adapt` reads it; to limit its batches, pass
            ``itertools.islice(data, steps)``. Several inputs are the arguments of a single call.
        **keywords: Further arguments of that single call.

    Returns:
        A dict from each layer's name to its `fta_core.Report`. Print it to see them all.

    Example:
        >>> import torch
        >>> from torch import nn
        >>> from fta_adapters.torch import FTA, diagnose
        >>> model = nn.Sequential(FTA(0, 1))
        >>> diagnose(model, torch.tensor([[0.2], [0.7], [5.0], [9.0]]))["0"].above
        0.5
    """
    is_data = len(inputs) == 1 and not keywords
    data = Inputs(inputs[0] if is_data else inputs, _private.tree_map)
    return _survey(model, data, None if is_data else data.rows, keywords).diagnose()


def _survey(
    model: nn.Module, inputs: Inputs, batch_size: int | None, keywords: dict[str, object]
) -> Survey:
    weights = [x for x in model.parameters() if not nn.parameter.is_lazy(x)]
    start_pass = functools.partial(_start_pass, model, inputs, keywords)
    return Survey(_layers(model), start_pass, inputs, batch_size, weights)


def _layers(model: nn.Module) -> dict[str, TiledModule]:
    return {name or "model": m for name, m in model.named_modules() if isinstance(m, TiledModule)}


def _typical_tensor(model: nn.Module) -> torch.Tensor:
    """One whose type and device the model's inputs should have."""
    return next(
        x for x in (*model.parameters(), *model.buffers(), torch.empty(0)) if x.is_floating_point()
    )


def _is_frozen(layer: nn.Module, model: nn.Module) -> bool:
    """A layer without parameters is frozen with the next layer, or with the module around it."""
    if parameters := list(layer.parameters()):
        return not any(x.requires_grad for x in parameters)
    parent = next((m for m in model.modules() if layer in m.children()), None)
    if isinstance(parent, nn.Sequential):
        for later in list(parent)[list(parent).index(layer) :]:
            if list(later.parameters()):
                return _is_frozen(later, model)
    return parent is not None and _is_frozen(parent, model)


def _start_pass(
    model: nn.Module, inputs: Inputs, keywords: dict[str, object]
) -> Callable[[Batch], None]:
    if isinstance(model, nn.DataParallel):  # it would run copies of the layers, in other threads
        model = model.module
    like = _typical_tensor(model)
    has_embedding = any(isinstance(m, nn.Embedding | nn.EmbeddingBag) for m in model.modules())
    hooks = {norm: _as_in_training(norm) for norm in model.modules() if _is_untrained_norm(norm)}

    def as_tensor(x: Batch) -> Batch:
        if isinstance(x, Mapping) and hasattr(x, "shape"):  # modules write into a TensorDict
            return x.copy() if like.is_cpu else x.copy().to(like.device)  # type: ignore[attr-defined]
        if isinstance(x, Tensor):
            return x if like.is_cpu else x.to(like.device)
        if not (hasattr(x, "shape") or isinstance(x, list)):
            return x
        if (array := inputs.to_numpy(x)).dtype.kind not in "biuf":
            return x
        is_index = has_embedding and array.dtype.kind != "f"
        return torch.from_numpy(array.copy()).to(like.device, None if is_index else like.dtype)

    def run(batch: Batch) -> None:
        args, kwargs = _arguments(model, inputs.map_arrays(as_tensor, batch), keywords)
        with contextlib.ExitStack() as undo, torch.no_grad():
            undo.callback(_set_modes, [(module, module.training) for module in model.modules()])
            _set_modes((module, False) for module in model.modules())
            for norm, hook in hooks.items():
                undo.enter_context(norm.register_forward_pre_hook(hook))
            if "torch._dynamo" in sys.modules:  # a survey cannot see into compiled code
                undo.enter_context(torch.compiler.set_stance("force_eager"))
            model(*args, **kwargs)

    return run


def _arguments(model: nn.Module, batch: Batch, keywords: dict[str, object]) -> tuple[tuple, dict]:
    """Several inputs are several arguments if ``forward`` takes them so, and otherwise one."""
    signature = inspect.signature(model.forward)
    if isinstance(batch, dict) and len(batch) > 1 and batch.keys() <= signature.parameters.keys():
        return (), batch
    if isinstance(batch, tuple | list):  # a DataLoader makes lists of tuples
        with contextlib.suppress(TypeError):
            signature.bind(*batch, **keywords)
            return tuple(batch), keywords
    return (batch,), keywords


def _set_modes(modes: Iterable[tuple[nn.Module, bool]]) -> None:
    """Parents come first, as `train` reaches their children. A module may do more in it."""
    for module, training in modes:
        if module.training != training:
            module.train(training)


def _is_untrained_norm(module: nn.Module) -> bool:
    if not isinstance(module, _private.BatchNorm) or module.running_mean is None:
        return False
    is_lazy = nn.parameter.is_lazy(module.running_mean)
    return is_lazy or has_never_trained(module.running_mean, module.running_var)


def _as_in_training(norm: Any) -> Callable[[nn.Module, tuple], Tensor | None]:
    def moments(x: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        return x.mean(axes, keepdim=True), x.var(axes, correction=0, keepdim=True)

    standardise = AsInTraining(1, norm.eps, moments)
    return lambda _, args: standardise(args[0]).to(args[0].dtype) if THIS_THREAD.survey else None
