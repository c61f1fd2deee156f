"""Policies whose last hidden layer is FTA. Each lets SB3 build a network, then changes its end."""

from typing import Any

from gymnasium import Space, spaces
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy, ContinuousCritic
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import (
    BaseFeaturesExtractor,
    CombinedExtractor,
    NatureCNN,
)
from stable_baselines3.common.type_aliases import Schedule
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac import policies as sac
from stable_baselines3.td3 import policies as td3
from torch import nn

from fta_core import Tiling, Tilings

from ..torch import FTALinear

AFTER_LAYER_NORM = Tiling(-3, 3)
# For a critic whose slope in the action trains the actor. Most of the paper's ramp's slope lies in
# its jumps, which autograd cannot see.
CONTINUOUS = Tiling(-3, 3, ramp="continuous")


class _FTAPolicy(BasePolicy):
    """What the policies share. Each documents the arguments."""

    _default_tiling = AFTER_LAYER_NORM
    _after_images: list[int] | None = None  # hidden layers, where SB3's default would have none

    def __init__(
        self,
        observation_space: Space,
        *args: Any,
        tiling: Tilings | None = None,
        layer_norm: bool = True,
        fta_actor: bool = False,
        **kwargs: Any,
    ) -> None:
        self.tiling = self._default_tiling if tiling is None else tiling
        self.layer_norm, self.fta_actor = layer_norm, fta_actor
        # The extractors of SB3's MultiInputPolicy and CnnPolicy.
        if isinstance(observation_space, spaces.Dict):
            kwargs.setdefault("features_extractor_class", CombinedExtractor)
        elif is_image_space(observation_space):
            kwargs.setdefault("features_extractor_class", NatureCNN)
        if kwargs.get("features_extractor_class") is NatureCNN and kwargs.get("net_arch") is None:
            kwargs["net_arch"] = self._after_images
        super().__init__(observation_space, *args, **kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        own = {"tiling": self.tiling, "layer_norm": self.layer_norm, "fta_actor": self.fta_actor}
        return super()._get_constructor_parameters() | own

    def _drop_activation(self, layers: nn.Sequential, at: int) -> None:
        """Put the norm in place of the last hidden layer's activation."""
        if len(layers) < 1 - at:
            raise ValueError("FTA replaces a hidden layer's activation, but net_arch has none")
        width = layers[at - 1].out_features
        norm = nn.LayerNorm(width, elementwise_affine=False)
        layers[at] = norm if self.layer_norm else nn.Identity()

    def _fused(self, output: nn.Linear) -> FTALinear:
        sizes = output.in_features, output.out_features
        return FTALinear(*sizes, tiling=self.tiling, device=output.weight.device)

    def _end_with_fta(self, layers: nn.Sequential, output: int = -1) -> None:
        self._drop_activation(layers, output - 1)
        layers[output] = self._fused(layers[output])

    def _tiled_critic(self, critic: ContinuousCritic) -> ContinuousCritic:
        for network in critic.q_networks:
            self._end_with_fta(network)
        return critic


class FTADQNPolicy(_FTAPolicy, DQNPolicy):
    """For DQN. FTA is the activation of the Q network's last hidden layer.

    Pass the class in place of ``"MlpPolicy"``, and any of these in ``policy_kwargs``.

    Args:
        observation_space: Stable-Baselines3 supplies it.
        *args: Those of Stable-Baselines3's own policy.
        tiling: A `fta_core.Tiling`, or a list of them. The default is 20 tiles on [−3, 3], with
            the paper's ramp.
        layer_norm: Whether a LayerNorm with no learned scale comes before FTA.
        fta_actor: It must stay false, as DQN has no actor.
        **kwargs: Those of Stable-Baselines3's own policy, such as ``net_arch``.

    Example:
        >>> from stable_baselines3 import DQN
        >>> from fta_adapters.sb3 import FTADQNPolicy
        >>> agent = DQN(FTADQNPolicy, "CartPole-v1")
        >>> type(agent.q_net.q_net[-1]).__name__
        'FTALinear'
    """

    _after_images = [64]  # noqa: RUF012 (SB3 wants a list)

    def make_q_net(self) -> QNetwork:
        if self.fta_actor:
            raise ValueError("DQN has no actor: leave out fta_actor")
        network = super().make_q_net()
        self._end_with_fta(network.q_net)
        return network


class FTAActorCriticPolicy(_FTAPolicy, ActorCriticPolicy):
    """For PPO and A2C. FTA is the activation of the value network's last hidden layer.

    Pass the class in place of ``"MlpPolicy"``, and any of these in ``policy_kwargs``.

    Args:
        observation_space: Stable-Baselines3 supplies it.
        *args: Those of Stable-Baselines3's own policy.
        tiling: A `fta_core.Tiling`, or a list of them. The default is 20 tiles on [−3, 3], with
            the paper's ramp.
        layer_norm: Whether a LayerNorm with no learned scale comes before FTA.
        fta_actor: Whether the actor has FTA too.
        **kwargs: Those of Stable-Baselines3's own policy, such as ``net_arch``.

    Example:
        >>> from stable_baselines3 import PPO
        >>> from fta_adapters.sb3 import FTAActorCriticPolicy
        >>> agent = PPO(FTAActorCriticPolicy, "CartPole-v1")
        >>> type(agent.policy.value_net).__name__
        'FTALinear'
    """

    _after_images = [64]  # noqa: RUF012

    def _build(self, lr_schedule: Schedule) -> None:
        super()._build(lr_schedule)
        self.value_net = self._head(self.mlp_extractor.value_net, self.value_net, gain=1)
        if self.fta_actor:
            self.action_net = self._head(self.mlp_extractor.policy_net, self.action_net, gain=0.01)
        options = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)

    def _head(self, hidden: nn.Sequential, output: nn.Linear, gain: float) -> FTALinear:
        """``gain`` is what SB3's orthogonal initialisation gives this output."""
        self._drop_activation(hidden, -1)
        fta, linear = self._fused(output).to_modules()
        if self.ortho_init:
            self.init_weights(linear, gain)
        return FTALinear.from_modules(fta, linear)


class FTASACPolicy(_FTAPolicy, sac.SACPolicy):
    """For SAC. FTA is the activation of each critic's last hidden layer.

    Pass the class in place of ``"MlpPolicy"``, and any of these in ``policy_kwargs``.

    Args:
        observation_space: Stable-Baselines3 supplies it.
        *args: Those of Stable-Baselines3's own policy.
        tiling: A `fta_core.Tiling`, or a list of them. The default is 20 tiles on [−3, 3], with
            the continuous ramp.
        layer_norm: Whether a LayerNorm with no learned scale comes before FTA.
        fta_actor: Whether the actor has FTA too.
        **kwargs: Those of Stable-Baselines3's own policy, such as ``net_arch``.

    Example:
        >>> from stable_baselines3 import SAC
        >>> from fta_adapters.sb3 import FTASACPolicy
        >>> agent = SAC(FTASACPolicy, "Pendulum-v1")
        >>> type(agent.critic.qf0[-1]).__name__
        'FTALinear'
    """

    _default_tiling = CONTINUOUS

    def make_critic(
        self, features_extractor: BaseFeaturesExtractor | None = None
    ) -> ContinuousCritic:
        return self._tiled_critic(super().make_critic(features_extractor))

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> sac.Actor:
        actor = super().make_actor(features_extractor)
        if self.fta_actor:
            self._drop_activation(actor.latent_pi, -1)
            # State-dependent exploration clips the mean, and has no layer for the deviation.
            for owner, name in (actor, "mu"), (actor.mu, "0"), (actor, "log_std"):
                if isinstance(output := getattr(owner, name, None), nn.Linear):
                    setattr(owner, name, self._fused(output))
        return actor


class FTATD3Policy(_FTAPolicy, td3.TD3Policy):
    """For TD3 and DDPG. FTA is the activation of each critic's last hidden layer.

    Pass the class in place of ``"MlpPolicy"``, and any of these in ``policy_kwargs``.

    Args:
        observation_space: Stable-Baselines3 supplies it.
        *args: Those of Stable-Baselines3's own policy.
        tiling: A `fta_core.Tiling`, or a list of them. The default is 20 tiles on [−3, 3], with
            the continuous ramp.
        layer_norm: Whether a LayerNorm with no learned scale comes before FTA.
        fta_actor: Whether the actor has FTA too.
        **kwargs: Those of Stable-Baselines3's own policy, such as ``net_arch``.

    Example:
        >>> from stable_baselines3 import TD3
        >>> from fta_adapters.sb3 import FTATD3Policy
        >>> agent = TD3(FTATD3Policy, "Pendulum-v1")
        >>> type(agent.critic.qf0[-1]).__name__
        'FTALinear'
    """

    _default_tiling = CONTINUOUS

    def make_critic(
        self, features_extractor: BaseFeaturesExtractor | None = None
    ) -> ContinuousCritic:
        return self._tiled_critic(super().make_critic(features_extractor))

    def make_actor(self, features_extractor: BaseFeaturesExtractor | None = None) -> td3.Actor:
        actor = super().make_actor(features_extractor)
        if self.fta_actor:
            self._end_with_fta(actor.mu, output=-2)  # a tanh follows it
        return actor
