"""What the README, the docs and the examples show must run."""

import importlib
import re

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import ROOT

PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in p.read_text("utf-8")
]


CHECKED_PRINT = """
def checked_print(promised):
    def check(*values):
        printed = " ".join(map(str, values))
        is_part = promised.startswith("… ")
        assert promised[2:] in printed if is_part else printed == promised, (printed, promised)
    return check
"""


def as_checked_program(page):
    """Each ``print(x)  # → text`` must print that text; after ``# → … ``, among other text."""
    code = "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    checked, count = re.subn(
        r"print(\(.*\))  # → (.*)", lambda m: f"checked_print({m[2]!r}){m[1]}", code
    )
    assert count == code.count("# →")
    return CHECKED_PRINT + checked


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets(script, page):
    text = page.read_text("utf-8").replace("import cupy as cp", "import numpy as cp")
    script(f"import matplotlib; matplotlib.use('agg')\n{as_checked_program(text)}")


def test_a_snippet_that_breaks_one_promise_fails():
    page = "```python\nprint(True)  # → True\nprint(False)  # → True\n```"
    with pytest.raises(AssertionError, match="False"):
        exec(as_checked_program(page), {})


def last_number(printed):
    return float(printed.split()[-1])


@pytest.mark.slow
def test_keras_digits(script):
    assert last_number(script(ROOT / "examples/keras_digits.py")) > 0.95


@pytest.mark.slow
def test_keras_table(script):
    printed = script(ROOT / "examples/keras_table.py")
    assert "same bits" in printed and last_number(printed) > 0.93


@pytest.mark.slow
def test_keras_drift(script):
    errors = np.float64(re.findall(r"\d\.\d+", script(ROOT / "examples/keras_drift.py")))
    assert errors[:4].min() > 0.1 and errors[4:].max() < 0.006 and len(errors) == 6


@pytest.mark.slow
def test_keras_dqn(script):
    printed = script(ROOT / "examples/keras_dqn.py", "--steps", 4000)
    assert "same Q values" in printed and last_number(printed) > 100


@pytest.mark.slow
def test_flax(script):
    assert last_number(script(ROOT / "examples/flax_regression.py")) < 0.01


@pytest.mark.slow
def test_choosing_a_tiling(script):
    printed = script(ROOT / "examples/choosing_a_tiling.py")
    narrow, _, *fixed = map(float, re.findall(r"accuracy ([\d.]+\d)", printed))
    assert narrow < 0.8 < 0.95 < min(fixed)


@pytest.mark.slow
def test_the_demo_draws_its_curves(python, tmp_path):
    printed = python([ROOT / "examples/mountain_car.py", "--steps", 5100])
    assert re.search(r"FTA: .* -\d+\nReLU: .* -\d+", printed)
    assert (tmp_path / "mountain_car.png").read_bytes().startswith(b"\x89PNG")


class Corridor(gym.Env):
    """MountainCar's interface. The goal is 5 steps to the right, which takes a random walk 45."""

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return np.zeros(2, "float32"), {}

    def step(self, action):
        self.place = max(0, self.place + action - 1)
        return np.float32([self.place / 5, 0]), -1.0, self.place == 5, False, {}


@pytest.mark.slow
@pytest.mark.parametrize("activation", ["FTA", "ReLU"])
def test_the_demos_agent_learns(activation, monkeypatch):
    demo = importlib.import_module("examples.mountain_car")
    monkeypatch.setattr(demo, "WARM_UP", 500)
    monkeypatch.setattr(gym, "make", lambda *_, **__: Corridor())
    monkeypatch.setattr(torch, "set_num_threads", lambda threads: None)
    ends, returns = np.transpose(demo.train(activation, 2500, seed=0))
    assert returns[ends <= 500].mean() < -25 and returns[-20:].mean() > -8


@pytest.mark.slow
def test_cartpole_is_learned(script):
    """A random policy scores about 22, and an untrained one about 9."""
    assert last_number(script(ROOT / "examples/sb3_cartpole.py", "--steps", 5000)) > 50


@pytest.mark.slow
def test_sarsa_reaches_the_goal(python):
    assert last_number(python([ROOT / "examples/sarsa_mountain_car.py"])) < 160


@pytest.mark.slow
def test_pendulum_scores_each_agent(script):
    options = "--steps", 110, "--seeds", 1, "--algorithms", "SAC"
    printed = script(ROOT / "examples/sb3_pendulum.py", *options)
    scores = re.findall(r"return by seed: (-\d+)", printed)
    assert len(scores) == 3 and len(set(scores)) >= 2
