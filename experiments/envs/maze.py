"""The maze of Wang et al. (arXiv 2203.15955), seen as an image."""

from typing import Any

import gymnasium as gym
import numpy as np

LAYOUT = """
...............
...............
######..#######
.....#.........
.....#.........
..#####..######
...............
...............
..#..#...######
..#..#...#G....
..#..#...#.....
..####...###...
.....#.........
.....#.........
.....#.........
"""
CELLS = np.array([list(row) for row in LAYOUT.split()])
WALL, FLOOR, AGENT = range(3)  # the image's channels
MOVES = (1, 0), (0, 1), (-1, 0), (0, -1)


class Maze(gym.Env):
    """Start on any floor cell, move down, right, up or left, and earn 1 at the unmarked goal."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012 (Gymnasium's own)

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.observation_space = gym.spaces.Box(0, 255, (*CELLS.shape, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(len(MOVES))
        self.empty = np.zeros((*CELLS.shape, 3), np.uint8)
        self.empty[CELLS == "#", WALL] = self.empty[CELLS != "#", FLOOR] = 255

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.position = tuple(self.np_random.choice(np.argwhere(CELLS == ".")).tolist())
        return self._image(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        row, column = self.position[0] + MOVES[action][0], self.position[1] + MOVES[action][1]
        if 0 <= row < len(CELLS) and 0 <= column < len(CELLS) and CELLS[row, column] != "#":
            self.position = row, column
        arrived = bool(CELLS[self.position] == "G")
        return self._image(), float(arrived), arrived, False, {}

    def render(self) -> Any:
        return self._image() if self.render_mode else None

    def _image(self) -> np.ndarray:
        image = self.empty.copy()
        image[*self.position, FLOOR], image[*self.position, AGENT] = 0, 255
        return image
