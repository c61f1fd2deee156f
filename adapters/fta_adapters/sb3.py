"""FTA for Stable-Baselines3, whose ``activation_fn`` cannot change a layer's width."""

from collections.abc import Sequence

from gymnasium import Space, spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.preprocessing import get_flattened_obs_dim
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

from fta_core import Ramp

from .torch import FTA

__all__ = ["FTAExtractor"]


class FTAExtractor(BaseFeaturesExtractor):
    """Linear layers of the ``hidden`` widths, with ReLU between them and FTA after the last.

    Pass it as a policy's ``features_extractor_class``, with ``net_arch=[]`` for a linear head.
    ``layer_norm`` puts a LayerNorm with no learned scale before FTA; then [−3, 3] is a safe range.
    """

    def __init__(
        self,
        observation_space: Space,
        low: ArrayLike,
        high: ArrayLike,
        tiles: int = 20,
        eta: ArrayLike | None = None,
        ramp: Ramp = "paper",
        hidden: Sequence[int] = (64, 64),
        layer_norm: bool = False,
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
        tiled = FTA(low, high, tiles, eta, ramp)
        super().__init__(observation_space, tiled.out_features(width))
        self.layers = nn.Sequential(*layers, tiled)

    def forward(self, observations: Tensor) -> Tensor:
        return self.layers(observations)
