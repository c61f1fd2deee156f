"""The published FTA experiments. Importing this package registers the maze with Gymnasium."""

import gymnasium

gymnasium.register("FTAMaze-v0", "experiments.envs.maze:Maze", max_episode_steps=100)
