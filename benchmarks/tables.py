"""`FTATransformer` beside splines, piecewise-linear encoding and bins, before a linear model."""

import functools
import warnings
from typing import Any

import numpy as np

from .measure import Rows, race

SIZE = 10  # outputs per column


def _contenders() -> dict[str, Any]:
    from sklearn import preprocessing

    from fta_adapters.sklearn import FTATransformer

    from .table_peers import PiecewiseLinear, UniformTiles

    warnings.filterwarnings("ignore", "Bins whose width|Feature .* is constant")
    bins = functools.partial(preprocessing.KBinsDiscretizer, SIZE, encode="onehot-dense")
    return {
        "FTATransformer": FTATransformer(SIZE),
        "splines on quantiles": preprocessing.SplineTransformer(SIZE - 2, knots="quantile"),
        "piecewise-linear": PiecewiseLinear(SIZE),
        "uniform tiles": UniformTiles(SIZE),
        "KBinsDiscretizer": bins(quantile_method="averaged_inverted_cdf"),
        "StandardScaler": preprocessing.StandardScaler(),
    }


def _regressions() -> dict[str, tuple[Any, Any]]:
    """Tables that plotnine, statsmodels and scikit-learn ship. All but diabetes are skewed."""
    from plotnine.data import diamonds, midwest, txhousing
    from sklearn.datasets import load_diabetes
    from statsmodels.datasets import randhie

    houses, visits = txhousing.dropna(), randhie.load_pandas()
    market = ["year", "month", "sales", "median", "listings", "inventory"]
    people = ["poptotal", "popdensity", "popblack", "popamerindian", "popasian", "popother"]
    counties = midwest[["area", *people, "percbelowpoverty", "inmetro"]]
    tables = {
        "txhousing, log volume": (houses[market], np.log(houses.volume)),
        "diamonds, price": (diamonds[["carat", "depth", "table", "x", "y", "z"]], diamonds.price),
        "randhie, log visits": (visits.exog, np.log1p(visits.endog)),
        "midwest, share with a degree": (counties, midwest.percollege),
        "diabetes": load_diabetes(return_X_y=True),
    }
    return {name: (np.asarray(x, float), np.asarray(y, float)) for name, (x, y) in tables.items()}


def _classifications() -> dict[str, tuple[Any, Any]]:
    from sklearn import datasets

    names = "iris", "wine", "breast_cancer", "digits"
    return {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names}


def _scores(ridge: type, x: Any, y: Any, scoring: str) -> dict[str, float]:
    from sklearn import model_selection, pipeline

    folds, scores = model_selection.RepeatedKFold(n_splits=5, n_repeats=3, random_state=0), {}
    for name, transformer in _contenders().items():
        model = pipeline.make_pipeline(transformer, ridge(alphas=np.logspace(-2, 3, 11)))
        scores[name] = model_selection.cross_val_score(
            model, x, y, cv=folds, scoring=scoring
        ).mean()
    return scores


def regression() -> Rows:
    """test RMSE, in % of the target's deviation"""
    from sklearn.linear_model import RidgeCV

    rows = {}
    for table, (x, y) in _regressions().items():
        scores = _scores(RidgeCV, x, y, "neg_root_mean_squared_error")
        rows[table] = {name: -100 * score / y.std() for name, score in scores.items()}
    return rows


def classification() -> Rows:
    """misclassified, in %"""
    from sklearn.linear_model import RidgeClassifierCV

    rows = {}
    for table, (x, y) in _classifications().items():
        scores = _scores(RidgeClassifierCV, x, y, "accuracy")
        rows[table] = {name: 100 * (1 - score) for name, score in scores.items()}
    return rows


def speed() -> Rows:
    """fit_transform, µs"""
    return {
        table: race(
            {name: functools.partial(t.fit_transform, x) for name, t in _contenders().items()}
        )
        for table, (x, _) in (_regressions() | _classifications()).items()
    }
