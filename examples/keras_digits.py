"""Train a Keras model with FTALayer on scikit-learn's digits, save it, and load it again."""

import keras
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from fta_adapters.keras import FTALayer

keras.utils.set_random_seed(0)
images, labels = load_digits(return_X_y=True)
x, test_x, y, test_y = train_test_split(images / 16, labels, random_state=0)

model = keras.Sequential(
    [
        keras.Input((64,)),
        keras.layers.Dense(32),
        FTALayer(-3, 3, tiles=20),  # 32 features become 640
        keras.layers.Dense(10),
    ]
)
model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
model.fit(x, y, epochs=20, verbose=2)
model.save("digits.keras")

scores = keras.saving.load_model("digits.keras").predict(test_x, verbose=0)
np.testing.assert_array_equal(scores, model.predict(test_x, verbose=0))
print(f"Test accuracy after reloading: {np.mean(scores.argmax(1) == test_y):.3f}")
