"""FTA on the observations alone."""

from collections.abc import Sequence

from gymnasium import Space, spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from fta_core import Ramp, Tilings

from ..torch import FTA


class FTAExtractor(BaseFeaturesExtractor):
    """Linear layers of the ``hidden`` widths, with ReLU between them and FTA after the last.

    Pass it as a policy's ``features_extractor_class``. It never sees the action, so a critic needs
    hidden layers after it; the FTA policies tile after the action joins.
    ``layer_norm`` puts a LayerNorm with no learned scale before FTA; then [−3, 3] is a safe range.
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
