"""Transformers to compare with, which scikit-learn lacks."""

from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from fta_core import Tiling, fta


class PiecewiseLinear(TransformerMixin, BaseEstimator):
    """The encoding of Gorishniy et al., 2022: the share of each quantile bin below the input."""

    def __init__(self, bins: int) -> None:
        self.bins = bins

    def fit(self, X: np.ndarray, y: object = None) -> Self:
        quantiles = np.quantile(X, np.linspace(0, 1, self.bins + 1), axis=0)
        self.edges_ = [np.unique(column) for column in quantiles.T]
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        columns = zip(X.T, self.edges_, strict=True)
        return np.hstack([(x[:, None] - e[:-1]) / np.diff(e) for x, e in columns]).clip(0, 1)


class UniformTiles(TransformerMixin, BaseEstimator):
    """FTA on `Tiling.from_data`, which shows what edges from quantiles add."""

    def __init__(self, tiles: int) -> None:
        self.tiles = tiles

    def fit(self, X: np.ndarray, y: object = None) -> Self:
        self.tiling_ = Tiling.from_data(X, self.tiles, per_feature=True, dtype=X.dtype)
        return self

    def transform(self, X: np.ndarray) -> np.ndarray:
        return fta(X, self.tiling_)
