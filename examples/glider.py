"""An environment of your own: steer a glider to a height of 500 metres and hold it there."""

import gymnasium as gym
import numpy as np


class Glider(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))  # Height and rate of climb.
    action_space = gym.spaces.Box(-20, 20, (1,))  # Lift.

    def __init__(self, gusts=1.0):
        self.gusts = gusts

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.state = np.array([self.np_random.uniform(200, 800), 0], np.float32)
        return self.state, {}

    def step(self, action):
        height, climb = self.state
        climb = 0.8 * climb + 0.5 * action[0] + self.np_random.normal(0, self.gusts)
        self.state = np.array([height + climb, climb], np.float32)
        crashed = bool(self.state[0] <= 0)
        return self.state, float(np.exp(-abs(self.state[0] - 500) / 100)), crashed, False, {}


gym.register("Glider-v0", Glider, max_episode_steps=50)
