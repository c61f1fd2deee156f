"""Learn from a stream whose inputs drift far from where they began, and remember all of it.

Three inputs move from [−2, 2] to [6, 10]. Every example is seen once, and none is replayed.
"""

import keras
import numpy as np

from fta_adapters.keras import FTADense, adapt

EXAMPLES, WINDOW, BATCH = 24_000, 800, 8

drift = np.linspace(0, 8, EXAMPLES)[:, None]
x = (np.random.default_rng(0).uniform(-2, 2, (EXAMPLES, 3)) + drift).astype("float32")
y = np.sin(1.5 * x[:, :1]) + np.cos(x[:, 1:2]) / 2 + x[:, 2:] / 10


class Follow(keras.callbacks.Callback):
    """After each window, note its error, and let the edges grow to cover its inputs."""

    def __init__(self, grows: bool) -> None:
        super().__init__()
        self.grows = grows
        self.errors: list[float] = []

    def on_train_batch_end(self, batch: int, logs: dict[str, float]) -> None:
        seen = (batch + 1) * BATCH
        if seen % WINDOW == 0:
            self.errors.append(float(logs["loss"]))  # the mean since the last reset
            self.model.reset_metrics()
            if self.grows:
                adapt(self.model, x[seen - WINDOW : seen], grow=True)


def learn(name: str, *layers: keras.Layer, rate: float, grows: bool = False) -> None:
    model = keras.Sequential([keras.Input((3,)), *layers])
    if isinstance(layers[0], FTADense):
        adapt(model, x[:WINDOW])
    model.compile(keras.optimizers.Adam(rate), "mse")
    model.fit(x, y, BATCH, shuffle=False, callbacks=[follow := Follow(grows)], verbose=0)
    online, past = np.mean(follow.errors[1:]), model.evaluate(x, y, WINDOW, verbose=0)
    print(f"{name:20} squared error online {online:.4f}, and on the whole past {past:.4f}")


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    hidden = [keras.layers.Dense(64, "relu") for _ in range(2)]
    learn("ReLU", *hidden, keras.layers.Dense(1), rate=0.003)
    learn("FTA, adapted once", FTADense(1, tiles=40), rate=0.01)
    learn("FTA, grown", FTADense(1, tiles=40), rate=0.01, grows=True)
