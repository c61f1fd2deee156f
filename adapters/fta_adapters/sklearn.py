"""FTA as a scikit-learn transformer."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from fta_core import Missing, Ramp, Tiling, fit_edges, fta, fta_sparse, tile_position
from fta_core.data import Examples, column_names, to_numpy

from . import _legacy

__all__ = ["FTATransformer"]


class FTATransformer(TransformerMixin, BaseEstimator):
    """Turns each column into ``tiles`` soft bins, on edges that `fit` takes from its quantiles.

    An input beyond the edges keeps the end tile. In a column that can have missing values,
    NaN activates no tile. In any other column it stays NaN.

    Args:
        tiles: The number of tiles k for each column.
        coverage: The central share of each column that lies between its first and last edge. By
            default all of it does, apart from wild values.
        ramp: As in `fta_core.Tiling`. The ramp is one tile wide.
        sparse_output: Whether `transform` gives a CSR matrix.
        missing: Which columns can have missing values: those in which `fit` has ``"seen"`` NaN, or
            ``"any"``, even wholly. Use that one to cross-validate on a table with gaps.

    Shape:
        ``(examples, d)`` → ``(examples, d·k)``.

    Attributes:
        edges_: The fitted edges, of shape ``(d, k + 1)``.
        gaps_: For each column, 1 if it can have missing values, and otherwise 0.
        dtype_: The type that it was fitted in, and so the narrowest that it computes in.

    Example:
        >>> from fta_adapters.sklearn import FTATransformer
        >>> FTATransformer(tiles=4).fit([[0], [1]]).transform([[0.3]])
        array([[0.8, 1. , 0.2, 0. ]])
    """

    def __init__(
        self,
        tiles: int = 20,
        *,
        coverage: float | None = None,
        ramp: Ramp = "continuous",
        sparse_output: bool = False,
        missing: Missing = "seen",
    ) -> None:
        self.tiles, self.coverage, self.ramp = tiles, coverage, ramp
        self.sparse_output, self.missing = sparse_output, missing

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Fit the edges to the columns of ``X``. ``y`` is ignored."""
        # The columns' names are replaced first, so a fit that fails must leave no edges behind.
        for name in "edges_", "gaps_", "dtype_", "tiling_":
            self.__dict__.pop(name, None)
        z = self._validated(X, reset=True)
        examples = Examples(z)
        examples.names = column_names(X)  # so that an error can name its column
        self._tiling = Tiling.of_positions(self.tiles, ramp=self.ramp)
        self.edges_, self.gaps_ = fit_edges(
            examples, self.tiles, self.coverage, return_gaps=True, missing=self.missing
        )
        self.dtype_ = z.dtype.type
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "edges_")

    def transform(self, X: ArrayLike) -> np.ndarray | sparse.csr_matrix | sparse.csr_array:
        """The tiles of each column of ``X``, side by side."""
        check_is_fitted(self)
        z = self._validated(X, reset=False)
        dtype, z = z.dtype, z.astype(np.promote_types(z.dtype, self.dtype_), copy=False)
        if not self.sparse_output:
            return fta(self._positions(z), self._tiling).astype(dtype, copy=False)
        return self._sparse_tiles(z, dtype)

    def _positions(self, z: np.ndarray) -> np.ndarray:
        return z if self.edges_ is None else tile_position(z, self.edges_, gaps=self.gaps_)

    def _sparse_tiles(self, z: np.ndarray, dtype: np.dtype) -> sparse.csr_matrix | sparse.csr_array:
        shape = len(z), z.shape[1] * self._tiling.tiles
        columns, values = fta_sparse(self._positions(z), self._tiling)
        # Many estimators take only 32-bit indices, and a sparse array keeps the type it is given.
        index = np.int32 if max(columns.size, *shape) < 2**31 else np.int64
        starts = np.arange(len(z) + 1, dtype=index) * columns.shape[1]
        wants_array = get_config().get("sparse_interface") == "sparray"
        matrix = (sparse.csr_array if wants_array else sparse.csr_matrix)(
            (values.astype(dtype, copy=False).ravel(), columns.astype(index).ravel(), starts), shape
        )
        matrix.eliminate_zeros()
        return matrix

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Such as ``age_tile_0``, from ``input_features`` or else the names that `fit` saw."""
        check_is_fitted(self)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        tiles = range(self._tiling.tiles)
        return np.array([f"{name}_tile_{j}" for name in names for j in tiles], object)

    def _validated(self, X: ArrayLike, reset: bool) -> np.ndarray:
        """Tables go through the core's reader, which names a column that is not numbers."""
        checks = {"dtype": [np.float64, np.float32], "ensure_all_finite": "allow-nan"}
        if not (hasattr(X, "columns") or np.ma.isMaskedArray(X)):
            return validate_data(self, X, reset=reset, **checks)
        validate_data(self, X, reset=reset, skip_check_array=True)
        return check_array(to_numpy(X), input_name="X", estimator=self, **checks)

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(_legacy.transformer_attributes(state))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
