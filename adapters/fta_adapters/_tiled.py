"""What the layers of every framework share: how they get, change and reload their tiling."""

from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from fta_core import Closed, Ramp, Spec, Tiling, Tilings
from fta_core.data import Data


@dataclass(frozen=True)
class Recipe:
    """The settings of a layer that takes its bounds from data."""

    tiles: int
    eta: float | tuple[float, ...] | None
    ramp: Ramp


class Tiled:
    """A layer with a tiling, which is part of the model just as its weights are."""

    axis = -1
    _spec: Spec | None
    _recipe: Recipe | None  # None if the bounds were given
    _closed: Closed | None

    def _set_up(
        self,
        low: ArrayLike | None,
        high: ArrayLike | None,
        tiles: int | None,
        eta: ArrayLike | None,
        ramp: Ramp | None,
        tiling: Tilings | None,
        closed: Closed | None = None,
    ) -> None:
        """Take a constructor's arguments: a whole tiling, bounds, or neither."""
        self._spec, self._recipe, self._closed = None, None, closed
        settings = {"low": low, "high": high, "tiles": tiles, "eta": eta, "ramp": ramp}
        tiles = 20 if tiles is None else tiles
        if tiling is not None:
            if clash := [name for name, value in settings.items() if value is not None]:
                raise TypeError(f"the tiling already sets {', '.join(clash)}")
            self._spec = self._spec_of(tiling)
        elif low is not None and high is not None:
            self._spec = Spec(Tiling(low, high, tiles, eta, ramp or "paper"), closed)
        elif low is None and high is None:
            (checked,) = Spec(Tiling(0, 1, tiles, eta, ramp or "continuous"), closed).tilings
            self._recipe = Recipe(checked.tiles, None if eta is None else checked.eta, checked.ramp)
        else:
            raise TypeError("give both low and high, or neither to take them from data")

    def _spec_of(self, tiling: Tilings) -> Spec:
        if not isinstance(tiling, Spec):
            return Spec(tiling, self._closed)
        if tiling.closed not in (None, self._closed):
            raise ValueError(f"{tiling} does not suit a layer with closed={self._closed!r}")
        return Spec(tiling.tilings, self._closed)

    @property
    def spec(self) -> Spec | None:
        """What the layer computes, or None while it has no bounds."""
        return self._spec

    @property
    def tiling(self) -> Tiling | tuple[Tiling, ...] | None:
        """The tiling, a tuple of several, or None while the layer has no bounds."""
        if self._spec is None:
            return None
        return self._spec.tilings if self._spec.copies > 1 else self._spec.tilings[0]

    @tiling.setter
    def tiling(self, tiling: Tilings) -> None:
        self._use(self._spec_of(tiling))

    def adapt(self, data: Data, coverage: float = 0.99) -> None:
        """Give each feature the bounds that hold the central ``coverage`` of this layer's inputs.

        ``data`` is an array, a DataFrame, a tf.data.Dataset or another iterable of batches.
        """
        self._fit(data, coverage, self.axis)

    def _fit(self, data: Data, coverage: float, axis: int) -> None:
        if (recipe := self._recipe) is None:
            raise ValueError(f"this layer was given {self._spec}: build it without bounds to adapt")
        dtype = "float64" if self._is_float64() else "float32"
        tiling = Tiling.from_data(data, recipe.tiles, coverage, True, recipe.ramp, axis, dtype)
        self.tiling = tiling if recipe.eta is None else replace(tiling, eta=recipe.eta)

    def _is_adaptable(self) -> bool:
        """Whether adapting a whole model fits this layer. A frozen one keeps the bounds it has."""
        return self._recipe is not None and not (self._spec and self._is_frozen())

    def _is_frozen(self) -> bool:
        raise NotImplementedError

    def _is_float64(self) -> bool:
        raise NotImplementedError

    def _ready_spec(self) -> Spec:
        if self._spec is None:
            raise RuntimeError(
                f"{type(self).__name__} has no bounds yet. Call its adapt(data), or "
                "adapt(model, data), or load a checkpoint that holds them, or give it low and high."
            )
        return self._spec

    def _stand_in(self) -> Spec:
        """The spec or, while there is none, one whose outputs have the same shape."""
        if self._spec is None and self._recipe is not None:
            return Spec(Tiling(0, 1, self._recipe.tiles), self._closed)
        return self._ready_spec()

    def _copy_tiling(self, other: "Tiled") -> None:
        self._spec, self._recipe = other._spec, other._recipe

    def _use(self, spec: Spec) -> None:
        if spec != self._spec:
            if obstacle := self._obstacle(spec):
                raise self._refusal(spec, obstacle)
            self._spec = spec

    def _obstacle(self, spec: Spec) -> str:
        """Why this layer cannot change to ``spec``, or nothing."""
        return ""

    def _other_shape(self, spec: Spec, features: int | None) -> str:
        """How ``spec`` would change the layer's shapes, for inputs of this width if it is known."""
        own = self._stand_in()
        if (spec.copies, spec.tiles) != (own.copies, own.tiles):
            return "the numbers of tiles differ"
        if None not in (features, spec.features) and features != spec.features:
            return f"that has bounds for {spec.features} features, but the input has {features}"
        return ""

    def _refusal(self, spec: Spec, obstacle: str) -> ValueError:
        own = self._spec or f"no bounds yet and {self._stand_in().tiles} tiles"
        return ValueError(f"{type(self).__name__} has {own}, and cannot take {spec}: {obstacle}")

    def _load(self, packed: bytes) -> None:
        """Take the tiling of a checkpoint, if it leaves the layer's kind and shapes as they are."""
        if self._spec and packed == self._spec.to_bytes():
            return
        saved = Spec.from_bytes(packed)
        if saved.closed != self._closed:
            raise self._refusal(saved, "that is another kind of activation")
        if obstacle := self._other_shape(saved, self._stand_in().features):
            raise self._refusal(saved, obstacle)
        self._use(saved)
