"""FTA for Stable-Baselines3, whose ``activation_fn`` cannot change a layer's width."""

from ._extractor import FTAExtractor
from ._policies import FTAActorCriticPolicy, FTADQNPolicy, FTASACPolicy, FTATD3Policy

__all__ = ["FTAActorCriticPolicy", "FTADQNPolicy", "FTAExtractor", "FTASACPolicy", "FTATD3Policy"]
