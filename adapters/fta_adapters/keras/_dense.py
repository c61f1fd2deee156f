"""FTA fused with a dense layer."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

from typing import Any, Self

import keras
from numpy.typing import ArrayLike

from fta_core import Ramp, Spec, Tilings, fta_linear

from .. import _state
from .._learned import Learned
from .._tiled import Tensor
from ._activations import FTALayer
from ._base import Config, Shape, TiledLayer
from ._optimizers import every_optimizer, slots

_ROLES = "initializer", "regularizer", "constraint"
_DENSE_OPTIONS = ["activation", "use_bias"] + [
    f"{w}_{r}" for w in ("kernel", "bias") for r in _ROLES
]


def _dense_options(layer: keras.Layer) -> Config:
    return {name: getattr(layer, name) for name in _DENSE_OPTIONS}


@keras.saving.register_keras_serializable(package="fta_core")
class FTADense(TiledLayer):
    """`FTALayer` and then Dense, in one layer that is faster and needs less memory.

    Its kernel is that Dense layer's, of shape ``(d·k, units)``. A second `adapt` refits it to the
    new edges, so the layer keeps what it has learned.

    Args:
        units: The number of outputs.
        low: The start of the range, or one per feature. Leave out both bounds to take each
            feature's edges from data, with `adapt`.
        high: The end of the range, or one per feature.
        tiles: The number of tiles k for each feature. The default is 20.
        eta: The width η of the ramp on each side of a tile. The default is the width of a tile. For
            a layer without bounds, it is measured in tiles.
        ramp: ``"paper"`` or ``"continuous"``, as in `fta_core.Tiling`. The default is the paper's
            if you give bounds, and the continuous one if you do not.
        tiling: A `fta_core.Tiling`, a list of them or a `fta_core.Spec`, in place of the bounds and
            the other settings of the tiles.
        **kwargs: Dense's ``activation`` and ``use_bias``, the initializers, regularizers and
            constraints of its kernel and its bias, and the arguments of any Keras layer.

    Input shape:
        ``(batch, …, d)``. An input of shape ``(batch,)`` is one feature.

    Output shape:
        ``(batch, …, units)``.

    Attributes:
        edges: ``(d, k + 1)``, the non-trainable weight of a layer without bounds. Otherwise None.
        gaps: ``(d,)``, beside the edges. It is above 0 where NaN means a missing value.

    Example:
        >>> import keras
        >>> from fta_adapters.keras import FTADense
        >>> norm = keras.layers.LayerNormalization(center=False, scale=False)
        >>> head = FTADense(4, low=-3, high=3, tiles=20)
        >>> model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(64), norm, head])
        >>> model.output_shape, tuple(head.kernel.shape)
        ((None, 4), (1280, 4))
    """

    _is_fused = True

    def __init__(
        self,
        units: int,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        tiles: int | None = None,
        eta: ArrayLike | None = None,
        ramp: Ramp | None = None,
        *,
        tiling: Tilings | None = None,
        **kwargs: Any,
    ) -> None:
        options = {name: kwargs.pop(name) for name in _DENSE_OPTIONS if name in kwargs}
        dense = keras.layers.Dense(int(units), **options)  # it checks them, and has the defaults
        state = _state.built(low=low, high=high, tiles=tiles, eta=eta, ramp=ramp, tiling=tiling)
        super().__init__(state, **kwargs)
        self.units = dense.units
        for name, value in _dense_options(dense).items():
            setattr(self, name, value)

    def _build_weights(self, input_shape: Shape) -> None:
        if not input_shape or self._features is None:
            raise ValueError(f"FTADense needs a known last dimension, got shape {input_shape}")
        rows = self._state.spec.out_features(self._features)
        self.kernel = self._weight("kernel", (rows, self.units))
        self.bias = self._weight("bias", (self.units,)) if self.use_bias else None

    def _weight(self, name: str, shape: Shape) -> keras.Variable:
        roles = {role: getattr(self, f"{name}_{role}") for role in _ROLES}
        return self.add_weight(shape, name=name, **roles)

    def _build_for_edges(self, features: int) -> None:
        self.build((None, features))

    def _learned(self, optimizer: Any) -> Learned:
        if not self.built:
            return Learned([], [])
        learned = Learned([(self.kernel, self.bias)], [])
        for each in dict.fromkeys(filter(None, [optimizer, *every_optimizer()])):
            of_kernel, of_bias = (slots(each, x) for x in (self.kernel, self.bias))
            if "average" in of_kernel:  # with `use_ema`, it replaces the kernel at the end of `fit`
                learned.weights.append((of_kernel.pop("average"), of_bias.get("average")))
            learned.moments.extend(of_kernel.items())
        return learned

    def _compute(self, z: Tensor, spec: Spec) -> Tensor:
        kernel = keras.ops.cast(self.kernel, self.compute_dtype)
        bias = keras.ops.cast(self.bias, self.compute_dtype) if self.use_bias else None
        out = fta_linear(z, kernel, bias, spec)
        return self.activation(keras.ops.cast(out, self.compute_dtype))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return *input_shape[: max(1, len(input_shape) - 1)], self.units

    def get_config(self) -> Config:
        dense = keras.layers.Dense(self.units, **_dense_options(self)).get_config()
        return {**super().get_config(), **{n: dense[n] for n in ("units", *_DENSE_OPTIONS)}}

    @classmethod
    def from_layers(cls, fta: FTALayer, dense: keras.layers.Dense) -> Self:
        """The equivalent of ``fta`` and then ``dense``, with a copy of the weights, LoRA merged."""
        if not isinstance(fta, FTALayer) or fta.axis != -1:
            raise ValueError(f"only an FTALayer on axis -1 can be fused, got {fta}")
        if dense.quantization_mode:
            raise ValueError(
                f"a Dense that is quantized to {dense.quantization_mode} cannot be fused"
            )
        spec = fta._state.spec
        shared = {"dtype": dense.dtype_policy, "trainable": dense.trainable}
        layer = cls(dense.units, tiling=spec, **_dense_options(dense), **shared)
        layer._copy_state(fta)
        if dense.built:
            rows, tiles = dense.kernel.shape[0], spec.copies * spec.tiles
            if rows % tiles:
                raise ValueError(f"{rows} inputs are no multiple of {tiles} tiles")
            if not layer.built:
                layer.build((None, rows // tiles))
            _copy_weights(dense, layer)
        return layer

    def to_layers(self) -> tuple[FTALayer, keras.layers.Dense]:
        """The unfused pair, with a copy of the weights. Keras has quantization and LoRA for it."""
        shared = {"dtype": self.dtype_policy, "trainable": self.trainable}
        fta, dense = (
            FTALayer(**shared),
            keras.layers.Dense(self.units, **_dense_options(self), **shared),
        )
        fta._copy_state(self)
        if self.built:
            dense.build((None, self.kernel.shape[0]))
            _copy_weights(self, dense)
        return fta, dense


def _copy_weights(source: keras.Layer, target: keras.Layer) -> None:
    for name in ("kernel", "bias") if source.use_bias else ("kernel",):
        getattr(target, name).assign(keras.ops.convert_to_numpy(getattr(source, name)))
