from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy import ndimage

from experiments.agents import auxiliary, dqn
from experiments.agents.convolutions import Convolutions
from experiments.agents.decoder import Decoder
from experiments.agents.replay import Batch
from experiments.envs.maze import CELLS, CHANNEL_EACH, SOURCE, agent_cells
from experiments.sweeps import suites

DOWN, RIGHT, UP, LEFT = range(4)


def play(start, *actions, version=1):
    env = gym.make(f"FTAMaze-v{version}")
    env.reset(seed=0)
    env.unwrapped.position = start
    return [env.step(action) for action in actions]


def test_it_passes_gymnasiums_checks():
    check_env(gym.make("FTAMaze-v1").unwrapped)


def test_the_published_layout():
    walls = np.zeros((15, 15), bool)
    walls[2, :6] = walls[2, 8:] = walls[5, 2:7] = walls[5, 9:] = walls[8, 9:] = True
    walls[11, 2:6] = walls[11, 9:12] = walls[2:6, 5] = walls[8:, 5] = walls[8:12, [2, 9]] = True
    image, _ = gym.make("FTAMaze-v0").reset(seed=0)
    assert np.array_equal(image[..., 0] == 255, walls)
    assert (image.sum(-1) == 255).all() and image[..., 2].sum() == 255
    colours = play((0, 0), UP)[0][0]
    cyan, white, green, magenta = [0, 255, 255], [255] * 3, [0, 255, 0], [255, 0, 255]
    assert np.array_equal((colours == cyan).all(-1), walls)
    assert colours[[0, 0, 9], [0, 1, 10]].tolist() == [magenta, white, green]
    assert np.argwhere(CELLS == "G").tolist() == [[9, 10]]
    assert ndimage.label(~walls)[1] == 1  # every cell can reach the goal


def test_moves_rewards_and_the_time_limit():
    steps = play((10, 11), DOWN, LEFT, LEFT, UP)
    places = [divmod(agent_cells(image, SOURCE), 15) for image, *_ in steps]
    assert places == [(10, 11), (10, 10), (10, 10), (9, 10)]
    assert [step[1:3] for step in steps] == [(0, False)] * 3 + [(1, True)]
    assert [step[2:4] for step in play((0, 0), *[UP] * 100)[-2:]] == [(False, False), (False, True)]


@pytest.mark.parametrize(("version", "palette"), [(0, CHANNEL_EACH), (1, SOURCE)])
def test_the_encoder_gives_the_values_and_gradients_of_torchs_convolutions(version, palette):
    cells = np.argwhere(CELLS != "#")
    every = np.array([play(tuple(cell), UP, version=version)[0][0] for cell in cells])
    env = gym.make(f"FTAMaze-v{version}")
    images = torch.tensor(np.stack([every, [env.reset(seed=n)[0] for n in range(len(every))]]))
    encoder = Convolutions([np.random.default_rng(seed) for seed in range(2)], palette).double()
    plain = []
    for seed, x in enumerate(images.permute(0, 1, 4, 2, 3).double() / 255):
        for layer, stride in (encoder.first, 1), (encoder.second, 2):
            weight = layer.weight[seed].unflatten(0, (4, 4, -1)).permute(3, 2, 0, 1)
            x = torch.conv2d(x, weight, layer.bias[seed, 0], stride, padding=stride).relu()
        plain.append(x.permute(0, 2, 3, 1).flatten(1))
    found = [
        [y, *torch.autograd.grad(y.square().sum(), [*encoder.parameters()])]
        for y in (encoder(images), torch.stack(plain))
    ]
    torch.testing.assert_close(*found)


def test_the_decoder_is_torchs_transposed_convolutions_from_the_same_range_of_weights():
    decoder, x = (
        Decoder([np.random.default_rng(seed) for seed in range(2)]),
        torch.randn(2, 5, 1024),
    )
    layers = torch.nn.ConvTranspose2d(16, 32, 4, 2, 2), torch.nn.ConvTranspose2d(32, 3, 4, 1, 1)
    y = x[1].view(5, 8, 8, 16).permute(0, 3, 1, 2)
    for layer, weight, bias in zip(layers, decoder.weights, decoder.biases, strict=True):
        torch.testing.assert_close(weight.max(), layer.weight.max(), rtol=0.02, atol=0)
        y = torch.func.functional_call(layer, {"weight": weight[1], "bias": bias[1]}, y).relu()
    torch.testing.assert_close(decoder(x)[1], y.permute(0, 2, 3, 1))


COUNTING = "virtual-1", "virtual-5", "successor"


@pytest.mark.parametrize("task", auxiliary.TASKS)
def test_what_an_auxiliary_head_learns(task):
    config = next(suites.maze(suites.Choices("smoke", steps=1))).config
    config = replace(config, auxiliary=task, auxiliary_weight=0.1)
    _, network = dqn.train(config, [0])
    # With the last layer's weights at 0, the head's predictions are its biases.
    last = network.auxiliary[-1]
    with torch.no_grad():
        last.weight.zero_()
        last.bias.copy_(torch.arange(last.bias.numel()) if task in COUNTING else 2)
    before, arrived, past = (torch.tensor(image) for image, *_ in play((7, 5), RIGHT, RIGHT, RIGHT))
    corner = torch.tensor(play((0, 1), LEFT)[0][0])
    batch = Batch(
        observation=torch.stack([before, arrived, past])[None],
        action=torch.tensor([[RIGHT, RIGHT, RIGHT]]),
        reward=torch.tensor([[0.25, 0, 0]]),
        next_observation=torch.stack([arrived, past, corner])[None],
        discount=torch.tensor([[0.5, 0.5, 0.5]]),
        next_action=torch.tensor([[UP, DOWN, LEFT]]),
    )
    z, z_next = network.body(batch.observation), network.body(batch.next_observation)
    errors = {  # a virtual value is the number of its action, so 1 for RIGHT
        "reward": torch.tensor([1.75, 2, 2]),
        "virtual-1": torch.tensor([1 + UP / 2, DOWN / 2, LEFT / 2]) - 1,
        "virtual-5": torch.tensor([1 + UP / 2, DOWN / 2, 1 + LEFT / 2]) - 1,
        "reconstruction": batch.observation - 2.0,
        "successor": network.features(z) + batch.next_action[..., None] / 2 - torch.arange(640),
    }[task]
    of_next_image = 0
    if task == "successor":
        of_next_image = (batch.next_observation - network.next_image(z)).square().mean()
    loss = auxiliary.loss(config, network, network, batch, z, z_next)
    wanted = 0.1 * errors.square().mean() + of_next_image
    torch.testing.assert_close(loss, wanted, rtol=3e-7, atol=0)


def test_the_successors_heads_give_repeated_images_the_gradients_of_the_whole_batch():
    config = next(suites.maze(suites.Choices("smoke", steps=1))).config
    config = replace(config, auxiliary="successor", auxiliary_weight=100)
    _, network = dqn.train(config, [0, 1])
    images = torch.tensor(np.stack([step[0] for step in play((7, 5), RIGHT, RIGHT, RIGHT)]))
    before = images[torch.tensor([[0, 1, 0, 1, 0], [2, 1, 2, 0, 2]])]
    actions, zeros = torch.zeros(2, 5, dtype=torch.int64), torch.zeros(2, 5)
    batch = Batch(before, actions, zeros, before.roll(1, 1), zeros, actions)
    z = network.body(before)
    plain = 100 * (network.auxiliary(z) - network.features(z)).square().mean()
    plain += (network.next_image(z) - batch.next_observation).square().mean()
    weights = [w for name, w in network.named_parameters() if not name.startswith("values")]
    ours = torch.autograd.grad(
        auxiliary.loss(config, network, network, batch, z, z), weights, retain_graph=True
    )
    torch.testing.assert_close(ours, torch.autograd.grad(plain, weights))


def test_the_suite_follows_the_source_and_the_ablation_differs_in_the_goal_and_the_cap():
    choices = suites.Choices("standard")
    configs = {(s.task, s.agent): s.config for s in suites.maze(choices)}
    assert all(config.bootstrap_terminal for config in configs.values())
    light = {task for (task, _), config in configs.items() if config.auxiliary_weight == 1e-4}
    assert light == {"reconstruction", "successor"}
    for setup in suites.maze_terminal(choices):
        changes = {"bootstrap_terminal": True, "episodes": 2_500, "steps": 250_000}
        assert replace(setup.config, **changes) == configs["none", setup.agent]
