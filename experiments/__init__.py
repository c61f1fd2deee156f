"""The published FTA experiments. Importing this package registers the maze with Gymnasium."""

import gymnasium

from .envs.maze import CHANNEL_EACH, SOURCE

for _name, _palette in ("FTAMaze-v0", CHANNEL_EACH), ("FTAMaze-v1", SOURCE):
    gymnasium.register(
        _name, "experiments.envs.maze:Maze", max_episode_steps=100, kwargs={"palette": _palette}
    )
