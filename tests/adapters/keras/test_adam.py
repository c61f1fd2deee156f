"""FusedAdam, beside Keras' Adam."""

import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose

from fta_adapters.keras import FTADense, FusedAdam

X = np.random.default_rng(0).integers(9, size=(32, 3))
SCHEDULE = keras.optimizers.schedules.ExponentialDecay(0.05, 2, 0.5)


def trained(optimizer, **options):
    keras.utils.set_random_seed(0)
    embedded = keras.layers.Embedding(9, 2), keras.layers.Flatten()  # whose gradient is sparse
    model = keras.Sequential([keras.Input((3,), dtype="int32"), *embedded, FTADense(1, -1, 1)])
    model.compile(optimizer, "mse", **options)
    model.fit(X, X[:, 0], batch_size=8, shuffle=False, verbose=0)
    return model


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"learning_rate": SCHEDULE, "beta_1": 0.7, "epsilon": 0.01, "weight_decay": 0.1}, {}),
        ({"learning_rate": 0.05, "amsgrad": True, "beta_2": 0.5}, {}),
        ({"learning_rate": 0.05, "gradient_accumulation_steps": 2}, {}),
        ({"learning_rate": 0.05}, {"run_eagerly": True}),
    ],
)
def test_it_trains_as_adam_does(settings, options):
    got, want = (
        trained(kind(**settings), **options) for kind in (FusedAdam, keras.optimizers.Adam)
    )
    for ours, theirs in zip(got.get_weights(), want.get_weights(), strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


def test_a_saved_model_goes_on_training(tmp_path):
    (model := trained(FusedAdam(0.05))).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert type(loaded.optimizer) is FusedAdam
    for each in model, loaded:
        each.train_on_batch(X, X[:, 0])
    assert_allclose(loaded.get_weights()[1], model.get_weights()[1], atol=1e-6)
