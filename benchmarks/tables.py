"""`FTATransformer` beside scikit-learn's own binning and splines, before a linear model."""

import functools
import warnings
from typing import Any

from .measure import Rows, race

SIZE = 10  # outputs per column


def _contenders() -> dict[str, Any]:
    from sklearn import preprocessing

    from fta_adapters.sklearn import FTATransformer

    warnings.filterwarnings("ignore", "Bins whose width|Feature .* is constant")
    bins = functools.partial(preprocessing.KBinsDiscretizer, SIZE, encode="onehot-dense")
    return {
        "FTATransformer": FTATransformer(SIZE),
        "KBinsDiscretizer": bins(quantile_method="averaged_inverted_cdf"),
        "SplineTransformer": preprocessing.SplineTransformer(SIZE - 2),
        "StandardScaler": preprocessing.StandardScaler(),
    }


def _tables() -> dict[str, tuple[Any, Any]]:
    from sklearn import datasets

    names = "iris", "wine", "breast_cancer", "digits", "diabetes"
    return {name: getattr(datasets, f"load_{name}")(return_X_y=True) for name in names}


def accuracy() -> Rows:
    """accuracy in %, or 100·R² for diabetes"""
    import numpy as np
    from sklearn import linear_model, model_selection, pipeline

    def score(transformer: Any, name: str, x: Any, y: Any) -> float:
        kind = linear_model.RidgeCV if name == "diabetes" else linear_model.RidgeClassifierCV
        model = pipeline.make_pipeline(transformer, kind(alphas=np.logspace(-2, 3, 11)))
        folds = model_selection.RepeatedKFold(n_splits=5, n_repeats=3, random_state=0)
        return 100 * model_selection.cross_val_score(model, x, y, cv=folds).mean()

    return {
        table: {name: score(each, table, *data) for name, each in _contenders().items()}
        for table, data in _tables().items()
    }


def speed() -> Rows:
    """fit_transform, µs"""
    return {
        table: race(
            {name: functools.partial(t.fit_transform, x) for name, t in _contenders().items()}
        )
        for table, (x, _) in _tables().items()
    }
