"""The maze of Wang et al. (arXiv 2203.15955), seen as an image."""

import functools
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
MOVES = (1, 0), (0, 1), (-1, 0), (0, -1)

WALL, FLOOR, GOAL, AGENT = range(4)  # what a cell can show
EMPTY = np.select([CELLS == "#", CELLS == "G"], [WALL, GOAL], FLOOR)

Palette = tuple[tuple[int, int, int], ...]  # a colour for each of those
SOURCE = (0, 255, 255), (255, 255, 255), (0, 255, 0), (255, 0, 255)  # cyan, white, green, magenta
CHANNEL_EACH = (255, 0, 0), (0, 255, 0), (0, 255, 0), (0, 0, 255)  # the goal looks like floor


@functools.cache
def background(palette: Palette) -> np.ndarray:
    return np.array(palette, np.uint8)[EMPTY]


def agent_cells(images: np.ndarray, palette: Palette) -> np.ndarray:
    """The number of the agent's cell in each image, counting row by row."""
    differs = images != background(palette)
    return differs.reshape(*images.shape[:-3], -1).argmax(-1) // 3


class Maze(gym.Env):
    """Start on any floor cell, move down, right, up or left, and earn 1 at the goal."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012 (Gymnasium's own)

    def __init__(self, render_mode: str | None = None, palette: Palette = SOURCE) -> None:
        self.render_mode, self.palette = render_mode, palette
        self.observation_space = gym.spaces.Box(0, 255, (*CELLS.shape, 3), np.uint8)
        self.action_space = gym.spaces.Discrete(len(MOVES))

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
        image = background(self.palette).copy()
        image[self.position] = self.palette[AGENT]
        return image
