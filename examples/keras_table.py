"""From a table in its own units to saved weights, and back in a process that has no training data.

The columns of scikit-learn's breast cancer table run from 0.001 to 4,000, and nothing scales them.
"""

import subprocess
import sys

import keras
import numpy as np

from fta_adapters.keras import FTADense, adapt


def build() -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((30,)),
            FTADense(16, tiles=10, activation="relu"),  # no bounds yet
            keras.layers.Dense(1, activation="sigmoid"),
        ]
    )


def train() -> None:
    from sklearn.datasets import load_breast_cancer
    from sklearn.model_selection import train_test_split

    table, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    x, test_x, y, test_y = train_test_split(table, labels, random_state=0)
    keras.utils.set_random_seed(0)
    model = build()
    adapt(model, x)
    model.compile("adam", "binary_crossentropy")
    model.fit(x, y, epochs=30, verbose=0)
    model.save_weights("table.weights.h5")

    scores = model.predict(test_x, verbose=0)
    np.savez("predictions.npz", rows=test_x, scores=scores)
    subprocess.run([sys.executable, __file__, "reload"], check=True)
    print(f"Test accuracy: {np.mean((scores[:, 0] > 0.5) == test_y):.3f}")


def reload() -> None:
    model, before = build(), np.load("predictions.npz")
    model.load_weights("table.weights.h5")  # which brings the edges
    np.testing.assert_array_equal(model.predict(before["rows"], verbose=0), before["scores"])
    print("A fresh process predicts the same bits.")


if __name__ == "__main__":
    reload() if sys.argv[1:] == ["reload"] else train()
