"""FTA on the observations alone."""

from __future__ import annotations  # or `help` would spell out NumPy's long type aliases

from collections.abc import Sequence

from gymnasium import Space, spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from fta_core import Ramp, Tilings

from ..torch import FTA


class FTAExtractor(BaseFeaturesExtractor):
    """A features extractor: linear layers with ReLU between them, and FTA after the last.

    Pass it as a policy's ``features_extractor_class``. It never sees the action. So a critic of
    SAC, TD3 or DDPG needs hidden layers after it, or that critic is linear in the action.

    Args:
        observation_space: Stable-Baselines3 supplies it. Observations are flattened.
        low: The start of the range.
        high: The end of the range.
        tiles: The number of tiles k for each unit. The default is 20.
        eta: The width η of the ramp. The default is the width of a tile.
        ramp: ``"paper"``, which is the default, or ``"continuous"``.
        hidden: The widths of the linear layers.
        layer_norm: Whether a LayerNorm with no learned scale comes before FTA. With one, [−3, 3] is
            a safe range.
        tiling: A `fta_core.Tiling` or a list of them, in place of the five settings above.

    Shape:
        ``(batch, …)`` → ``(batch, hidden[-1]·k)``.

    Example:
        >>> from gymnasium import spaces
        >>> from fta_adapters.sb3 import FTAExtractor
        >>> FTAExtractor(spaces.Box(-1, 1, (4,)), low=-3, high=3, layer_norm=True).features_dim
        1280
    """

    def __init__(
        self,
        observation_space: Space,
        low: ArrayLike | None = None,
        high: ArrayLike | None = None,
        tiles: int | None = None,
        eta: ArrayLike | None = None,
        ramp: Ramp | None = None,
        hidden: Sequence[int] = (64, 64),
        layer_norm: bool = False,
        *,
        tiling: Tilings | None = None,
    ) -> None:
        if isinstance(observation_space, spaces.Dict):
            raise TypeError("Dict observations need gymnasium.wrappers.FlattenObservation first")
        width = get_flattened_obs_dim(observation_space)
        layers: list[nn.Module] = [nn.Flatten()]
        for n, size in enumerate(hidden):
            layers += [nn.ReLU(), nn.Linear(width, size)] if n else [nn.Linear(width, size)]
            width = size
        if layer_norm:
            layers.append(nn.LayerNorm(width, elementwise_affine=False))
        tiled = FTA(low, high, tiles, eta, ramp, tiling=tiling)
        if tiled.tiling is None:
            raise TypeError("FTAExtractor needs low and high, or a tiling")
        super().__init__(observation_space, tiled.out_features(width))
        self.layers = nn.Sequential(*layers, tiled)

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations)
