"""Linear Sarsa learns MountainCar online, in NumPy, changing only the active tiles' weights."""

import gymnasium as gym
import numpy as np

from fta_core import Spec, Tiling, fta_matmul, fta_matmul_vjp

EPISODES, RATE = 200, 0.05

env = gym.make("MountainCar-v0", max_episode_steps=1_000)
tiling = Spec(Tiling(low=[-1.2, -0.07], high=[0.6, 0.07], tiles=10))  # position and velocity
weight = np.zeros((tiling.out_features(2), 3), np.float32)  # 0 is optimistic, so greedy explores

lengths = []
for episode in range(EPISODES):
    state, _ = env.reset(seed=episode)
    action, steps, terminal, truncated = fta_matmul(state, weight, tiling).argmax(), 0, False, False
    while not (terminal or truncated):
        next_state, reward, terminal, truncated, _ = env.step(action)
        values, next_values = fta_matmul([state, next_state], weight, tiling)
        next_action = next_values.argmax()
        error = float(reward) + (0 if terminal else next_values[next_action]) - values[action]
        direction = error * (np.arange(3) == action)
        _, (rows, gradient) = fta_matmul_vjp(state, weight, direction, tiling, sparse=True)
        weight[rows] += RATE * gradient
        state, action, steps = next_state, next_action, steps + 1
    lengths.append(steps)
print(f"Steps to the goal, over the last 50 of {EPISODES} episodes: {np.mean(lengths[-50:]):.0f}")
