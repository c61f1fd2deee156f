"""FTA as a scikit-learn transformer."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from fta_core import Ramp, Tiling, fta, fta_sparse
from fta_core.data import column_names, to_numpy

__all__ = ["FTATransformer"]


class FTATransformer(TransformerMixin, BaseEstimator):
    """Turns each column into ``tiles`` soft bins, on bounds that `fit` takes from the data.

    Args:
        tiles, coverage, ramp: As in `fta_core.Tiling.from_data`.
        sparse_output: Whether `transform` gives a CSR matrix.

    Attributes:
        tiling_: The fitted `fta_core.Tiling`, with bounds for each column.
        dtype_: The type that it was fitted in, and so the narrowest that it computes in.

    >>> FTATransformer(tiles=4).fit([[0], [1]]).transform([[0.3]])
    array([[0.8, 1. , 0.2, 0. ]])
    """

    def __init__(
        self,
        tiles: int = 20,
        *,
        coverage: float = 0.99,
        ramp: Ramp = "continuous",
        sparse_output: bool = False,
    ) -> None:
        self.tiles, self.coverage, self.ramp = tiles, coverage, ramp
        self.sparse_output = sparse_output

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        z = self._validated(X, reset=True)
        data = X if column_names(X) else z  # so that an error can name its column
        self.dtype_ = np.float32 if z.dtype == np.float32 else np.float64
        self.tiling_ = Tiling.from_data(
            data, self.tiles, self.coverage, True, self.ramp, dtype=self.dtype_
        )
        return self

    def transform(self, X: ArrayLike) -> np.ndarray | sparse.csr_matrix | sparse.csr_array:
        check_is_fitted(self)
        z = self._validated(X, reset=False)
        dtype = np.float32 if z.dtype == np.float32 else np.float64
        z = z.astype(np.promote_types(dtype, self.dtype_), copy=False)
        if not self.sparse_output:
            return fta(z, self.tiling_).astype(dtype, copy=False)
        columns, values = fta_sparse(z, self.tiling_)
        values = values.astype(dtype, copy=False)
        starts = np.arange(len(z) + 1) * columns.shape[1]
        wants_array = get_config().get("sparse_interface") == "sparray"
        matrix = (sparse.csr_array if wants_array else sparse.csr_matrix)(
            (values.ravel(), columns.ravel(), starts), (len(z), z.shape[1] * self.tiling_.tiles)
        )
        matrix.eliminate_zeros()
        return matrix

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Such as ``age_tile_0``."""
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        tiles = range(self.tiling_.tiles)
        return np.array([f"{name}_tile_{j}" for name in names for j in tiles], object)

    def _validated(self, X: ArrayLike, reset: bool) -> np.ndarray:
        if column_names(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            return to_numpy(X)
        types = [np.float64, np.float32]
        return validate_data(self, X, reset=reset, dtype=types, ensure_all_finite="allow-nan")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
