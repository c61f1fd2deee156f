"""One network on scikit-learn's digits, under ranges that fail and under their fixes."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn

from fta_adapters.torch import FTALinear, diagnose
from fta_core import Tiling

x, test_x, y, test_y = map(
    torch.tensor, train_test_split(*load_digits(return_X_y=True), random_state=0)
)
x, test_x = x.float(), test_x.float()  # pixels from 0 to 16, not scaled


def train(tiling: Tiling | None, layer_norm: bool, seed: int) -> nn.Module:
    """With no tiling, take one from the first layer's outputs."""
    torch.manual_seed(seed)
    norm = nn.LayerNorm(32, elementwise_affine=False) if layer_norm else nn.Identity()
    hidden = nn.Sequential(nn.Linear(64, 32), norm)
    head = FTALinear.from_tiling(32, 10, tiling or Tiling.from_data(hidden(x)))
    model = nn.Sequential(hidden, head)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for batch in torch.randint(len(x), (400, 32)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
        optimizer.step()
    return model


for name, tiling, layer_norm in (
    ("[−1, 1]", Tiling(-1, 1), False),
    ("[−200, 200]", Tiling(-200, 200), False),
    ("from_data", None, False),
    ("LayerNorm and [−3, 3]", Tiling(-3, 3), True),
):
    models = [train(tiling, layer_norm, seed) for seed in range(5)]
    scores = [(model(test_x).argmax(1) == test_y).float().mean().item() for model in models]
    print(f"{name}: accuracy {np.mean(scores):.3f}, from {min(scores):.3f} to {max(scores):.3f}")
    print(diagnose(models[0], test_x)["1"], end="\n\n")
