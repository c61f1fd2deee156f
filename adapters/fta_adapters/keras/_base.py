"""What the layers share."""

from typing import Any, Self

import keras

from fta_core import Tiling
from fta_core._table import Tilings, freeze, listed

Shape = tuple[int | None, ...]


class Tiled(keras.layers.Layer):
    """Holds one tiling or several, and saves them."""

    _SAVED: tuple[str, ...] = "low", "high", "tiles", "eta", "ramp"

    def __init__(self, tiling: Tiling, **kwargs: Any) -> None:
        # Autocast would round the input, which can move it across an edge.
        super().__init__(**{**kwargs, "autocast": False})
        self._use(tiling)
        self.supports_masking = True

    def _use(self, tiling: Tilings) -> None:
        self.tiling: Tilings
        self.__dict__["tiling"] = freeze(tiling)  # past Keras' tracking, which would wrap a tuple

    @classmethod
    def from_tiling(cls, tiling: Tilings, **kwargs: Any) -> Self:
        """From a `Tiling`, or from a list of them that each apply to every feature."""
        if clash := set(kwargs) & set(Tiled._SAVED):
            raise TypeError(f"the tiling already sets {', '.join(sorted(clash))}")
        layer = cls(low=0, high=1, **kwargs)
        layer._use(tiling)
        return layer

    def get_config(self) -> dict[str, Any]:
        saved = [{name: getattr(t, name) for name in self._SAVED} for t in listed(self.tiling)]
        return {**super().get_config(), **(saved[0] if len(saved) == 1 else {"tilings": saved})}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        config = keras.saving.deserialize_keras_object(dict(config))
        if tilings := config.pop("tilings", None):
            return cls.from_tiling([Tiling(**each) for each in tilings], **config)
        return cls(**config)
