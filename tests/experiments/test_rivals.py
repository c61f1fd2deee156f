"""Sparsity by learning: penalties, radial basis functions and OML."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from experiments.agents import dqn, oml
from experiments.agents.activations import RadialBasis
from experiments.agents.adam import Adam
from experiments.agents.replay import Batch
from experiments.sweeps import suites

CONTROL = {s.agent: s.config for s in suites.control(suites.Choices("smoke", 2, ["CartPole-v1"]))}
OML = {s.agent: s.config for s in suites.oml(suites.Choices("standard"))}


@pytest.mark.parametrize(("agent", "power"), [("DQN-L1", 1), ("DQN-L2", 2)])
def test_each_seed_pays_for_its_mean_sum_of_activations(agent, power):
    _, network = dqn.train(CONTROL[agent], [0, 1])
    x, numbers = torch.randn(2, 7, 4), torch.ones(2, 7)
    batch = Batch(x, numbers.long(), numbers, x, numbers, numbers.long())
    plain, penalised = (dqn.loss(CONTROL[a], network, network, batch) for a in ("DQN-Large", agent))
    assert_close(penalised, plain + 0.001 * (network.body(x) ** power).sum() / 7)


def test_radial_basis_functions_and_their_slopes():
    x = torch.tensor([[-19.0, 0.3, 50]], requires_grad=True)
    want = torch.exp(-((torch.linspace(-20, 18, 20) - x[..., None]) ** 2) / 2).flatten(1)
    grad = torch.arange(60.0)[None]
    assert_close(*([y, *torch.autograd.grad(y, x, grad)] for y in (RadialBasis()(x), want)))


def test_gradients_are_clipped_number_by_number():
    weight = torch.zeros(2, requires_grad=True)
    (adam := Adam([weight], 0.1, clip=100)).minimize(weight @ torch.tensor([-1e4, 3]))
    assert_close(adam.means[0], torch.tensor([-10, 0.3]))


def test_the_agents_have_equal_parameters_and_trials_and_meet_the_same_waves():
    sizes, waves = set(), []
    for config in OML.values():
        members = oml.Members(config, [(0,)], [0.1])
        size = sum(x.numel() for x in (members.head, *members.body.parameters()))
        sizes.add((size, len(config.rates) * len(config.body_rates)))
        oml.stream(members.rngs, 3 * config.meta)
        waves.append(oml.stream(members.test_rngs, 3)[0].y)
    assert len(sizes) == 1 and all(torch.equal(waves[0], each) for each in waves)


@pytest.mark.parametrize("agent", ["OML-ReLU", "OML-FTA"])
def test_meta_learning_lowers_the_error_and_members_share_nothing(agent):
    config = replace(OML[agent], steps=40, updates=2)

    def error_of_the_first(rates, steps):
        members = oml.Members(replace(config, steps=steps), [(0,), (1,)], rates)
        members.meta_learn(0.003, lambda: None)
        return np.mean([members.learn_online(0)[0, -1] for _ in range(4)])

    error = error_of_the_first([0.003, 0.003], 40)
    assert error < 0.9 * error_of_the_first([0.003, 0.003], 0)
    assert error == error_of_the_first([0.003, 1e9], 40)  # beside one that diverges
