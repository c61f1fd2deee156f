"""A Keras DQN learns CartPole from raw observations, and resumes in a fresh process.

Edges that come from data are weights. So the target network, which is adapted on data of its own,
becomes the online one through `set_weights`, and a `tf.train.Checkpoint` restores them.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from fta_adapters.keras import FTADense, adapt

WARM_UP = 1000  # random steps, whose observations the networks adapt to
SYNC_EVERY, CHECK_EVERY = 100, 500  # steps
BATCH, RATE, DISCOUNT, EXPLORATION = 64, 3e-4, 0.99, 0.1
GOOD_ENOUGH = 400  # the mean return at which training stops, of 500 at most


class Replay(NamedTuple):
    """A row per step."""

    before: np.ndarray
    action: np.ndarray
    after: np.ndarray
    goes_on: np.ndarray  # 0 where the pole fell


def q_network() -> keras.Model:
    tiled = FTADense(64, tiles=10, activation="relu")  # no bounds yet
    hidden = keras.layers.Dense(64, activation="relu")
    return keras.Sequential([keras.Input((4,)), tiled, hidden, keras.layers.Dense(2)])


def greedy_policy(network: keras.Model) -> Callable[[np.ndarray], int]:
    best = tf.function(lambda observation: tf.argmax(network(observation[None])[0]))
    return lambda observation: int(best(observation))


def train(steps: int, seed: int) -> tuple[keras.Model, keras.Optimizer, np.ndarray]:
    keras.utils.set_random_seed(seed)
    rng, env = np.random.default_rng(seed), gym.make("CartPole-v1")
    online, target, optimizer = q_network(), q_network(), keras.optimizers.Adam(RATE)
    before, after = np.zeros((2, steps, 4), "float32")
    replay = Replay(before, np.zeros(steps, int), after, np.zeros(steps, "float32"))
    greedy = greedy_policy(online)

    @tf.function(jit_compile=True)
    def learn(batch: Replay) -> None:
        goal = 1 + DISCOUNT * batch.goes_on * tf.reduce_max(target(batch.after), axis=1)
        with tf.GradientTape() as tape:
            value = tf.gather(online(batch.before), batch.action, batch_dims=1)
            loss = tf.reduce_mean((goal - value) ** 2)
        optimizer.apply(tape.gradient(loss, online.trainable_weights), online.trainable_weights)

    observation, _ = env.reset(seed=seed)
    for step in range(steps):
        if step == WARM_UP:
            adapt(online, replay.before[:WARM_UP])
            adapt(target, replay.after[: WARM_UP // 10])  # other edges, until the first sync
        if step >= WARM_UP:
            if step % CHECK_EVERY == 0 and mean_return(greedy, seeds=range(3)) >= GOOD_ENOUGH:
                break
            if step % SYNC_EVERY == 0:
                target.set_weights(online.get_weights())
            rows = rng.integers(step, size=BATCH)
            learn(Replay(*(column[rows] for column in replay)))

        explores = step < WARM_UP or rng.random() < EXPLORATION
        replay.before[step] = observation
        replay.action[step] = rng.integers(2) if explores else greedy(observation)
        observation, _, fell, timed_out, _ = env.step(replay.action[step])
        replay.after[step], replay.goes_on[step] = observation, not fell
        if fell or timed_out:
            observation, _ = env.reset()
    return online, optimizer, replay.before[:WARM_UP]


def mean_return(greedy: Callable[[np.ndarray], int], seeds: range) -> float:
    env, steps = gym.make("CartPole-v1"), 0
    for seed in seeds:
        observation, _ = env.reset(seed=seed)
        fell = timed_out = False
        while not (fell or timed_out):
            observation, _, fell, timed_out, _ = env.step(greedy(observation))
            steps += 1
    return steps / len(seeds)


def resume() -> None:
    """With no data to adapt on."""
    network, optimizer, saved = q_network(), keras.optimizers.Adam(RATE), np.load("dqn.npz")
    optimizer.build(network.trainable_weights)
    tf.train.Checkpoint(network=network, optimizer=optimizer).read("dqn/state").assert_consumed()
    np.testing.assert_array_equal(network(saved["observations"]), saved["values"])
    print(f"A fresh process has the same Q values, after {int(optimizer.iterations)} updates.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20_000, help="at most")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resume", action="store_true", help="only load what a run has saved")
    args = parser.parse_args()
    if keras.backend.backend() != "tensorflow":
        parser.error("set KERAS_BACKEND=tensorflow")
    if args.steps <= WARM_UP:
        parser.error(f"--steps must be over the {WARM_UP} of the warm-up")
    if args.resume:
        resume()
    else:
        network, optimizer, observations = train(args.steps, args.seed)
        tf.train.Checkpoint(network=network, optimizer=optimizer).write("dqn/state")
        np.savez("dqn.npz", observations=observations, values=network(observations))
        subprocess.run([sys.executable, __file__, "--resume"], check=True)
        score = mean_return(greedy_policy(network), seeds=range(100, 110))
        print(f"Mean return of ten new episodes, where a random policy gets about 22: {score:.0f}")
