"""Tiny Gymnasium environments. As tasks they are `gym_toy_envs:<Class>-v0`."""

import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

from dmve.envs.simulator import SimulationError


class Homing(gym.Env):
    """A bar starts at either edge, and is paid only in the middle, three moves away.

    The best return is 10. Random moves get about 1.2, and a constant move less than 1.5.
    """

    observation_space, action_space = Box(0, 255, (64, 64, 3), np.uint8), Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = self.np_random.choice([-0.9, 0.9]), 0
        return self.image(), {}

    def step(self, action):
        self.place, self.time = np.clip(self.place + 0.25 * action[0], -1, 1), self.time + 1
        return self.image(), float(abs(self.place) < 0.3), False, self.time == 12, {}

    def image(self):
        bar = 255 * np.exp(-(((np.linspace(-1, 1, 64) - self.place) / 0.3) ** 2))
        return np.broadcast_to(bar[:, None], (64, 64, 3)).astype(np.uint8)


class Counting(gym.Env):
    """Its image, state and reward tell the time and the last action, so misalignment shows."""

    observation_space = gym.spaces.Dict(
        image=Box(0, 255, (64, 64, 3), np.uint8), clock=Box(-np.inf, np.inf, (2,))
    )
    action_space = Box(-1, 1, (1,))

    def __init__(self, length=10, terminates=False):
        self.length, self.terminates = length, terminates

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(0), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        return self.observe(action[0]), self.time, over and self.terminates, over, {}

    def observe(self, action):
        image = np.full((64, 64, 3), self.time, np.uint8)
        return {"image": image, "clock": np.array([self.time, action], np.float32)}


class Constant(gym.Env):
    """Pays 1 a step. Its state is 1 on termination, and otherwise 0."""

    observation_space, action_space = Box(0, 1, (1,)), Box(-1, 1, (1,))

    def __init__(self, terminates=False, length=2):
        self.terminates, self.length = terminates, length

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        over = self.time == self.length
        ended = over and self.terminates
        return np.full(1, ended, np.float32), 1.0, ended, over and not ended, {}


class Walk(gym.Env):
    """A noisy walk of random length. While the file `switch` exists, it does what that says."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(-1, 1, (2,))

    def __init__(self, switch="", pause=0.0, seeded=True, fragile=0.0, no_tensorflow=False):
        self.switch, self.pause, self.seeded, self.fragile = switch, pause, seeded, fragile
        self.no_tensorflow = no_tensorflow

    def reset(self, seed=None, options=None):
        super().reset(seed=seed if self.seeded else None)
        self.place, self.left = self.np_random.normal(size=2), self.np_random.integers(1, 30)
        return self.place.astype(np.float32), {}

    def step(self, action):
        assert not (self.no_tensorflow and "tensorflow" in sys.modules)
        time.sleep(self.pause)
        self.place = self.place + 0.1 * action + self.np_random.normal(0, 0.01, 2)
        self.left -= 1
        reward = -float(np.abs(self.place).sum())
        fault = Path(self.switch).read_text() if os.path.exists(self.switch) else ""
        if fault == "die":
            os._exit(3)
        if fault == "hang":
            time.sleep(1000)
        if fault == "raise":
            raise ValueError("no luck")
        if self.np_random.random() < self.fragile:
            raise SimulationError("it flew apart")
        place = self.place * (np.nan if fault == "nan state" else 1)
        reward *= np.nan if fault == "nan reward" else 1
        return place.astype(np.float32), reward, bool(self.left == 0), False, {}


class Sampled(gym.Env):
    """Gives samples of any observation space, and keeps the last action."""

    def __init__(self, observation_space=None, action_space=None):
        self.observation_space = (
            Box(-1, 1, (1,)) if observation_space is None else observation_space
        )
        self.action_space = Discrete(2) if action_space is None else action_space

    def reset(self, seed=None, options=None):
        self.observation_space.seed(seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.action = action
        return self.observation_space.sample(), 0.0, False, False, {}


class Crane(gym.Env):
    """A little of everything: cameras, depth, joints, text, mixed actions, a mask and success."""

    observation_space = gym.spaces.Dict(
        front=Box(0, 255, (40, 48, 3), np.uint8),
        history=Box(0, 1, (2, 32, 32), np.uint8),
        depth=Box(0, 65535, (32, 32), np.uint16),
        joints=Box(-9, 9, (2,)),
        orders=gym.spaces.Text(9),
    )
    action_space = gym.spaces.Dict(
        gear=Discrete(3, start=1), lamps=gym.spaces.MultiBinary(2), swing=Box(0, 4, (1,))
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.angle = 0, self.np_random.uniform(-1, 1)
        return self.observe(), self.info()

    def step(self, action):
        assert self.action_space.contains(action) and action["gear"] != 1 + self.time % 3, action
        self.time, self.angle = self.time + 1, self.angle + 0.1 * (action["swing"][0] - 2)
        return self.observe(), float(self.angle), self.time == 6, False, self.info()

    def info(self):
        gears = np.int8(np.arange(3) != self.time % 3)
        return {"action_mask": {"gear": gears}, "is_success": self.angle > 0, "wear": {"rope": 2}}

    def observe(self):
        front = np.zeros((40, 48, 3), np.uint8)
        front[:, : 8 * self.time, 0] = 200
        return {
            "front": front,
            "history": np.uint8(np.arange(2) == self.time % 2)[:, None, None]
            .repeat(32, 1)
            .repeat(32, 2),
            "depth": np.full((32, 32), 1500 + self.time, np.uint16),
            "joints": np.float32([self.angle, self.time]),
            "orders": "lift",
        }


class Gate(gym.Env):
    """One of its actions is shut at each step, and the next one pays 1."""

    action_space = Discrete(3)
    observation_space = gym.spaces.Dict(action_mask=gym.spaces.MultiBinary(3))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.observe(), {}

    def step(self, action):
        assert action != self.shut, "illegal"
        self.time, reward = self.time + 1, float(action == (self.shut + 1) % 3)
        return self.observe(), reward, False, self.time == 10, {}

    def observe(self):
        self.shut = self.np_random.integers(3)
        return {"action_mask": np.int8(np.arange(3) != self.shut)}


for environment in (Homing, Counting, Constant, Walk, Crane, Gate):
    gym.register(f"{environment.__name__}-v0", environment, disable_env_checker=True)
gym.register("toys/Walk-v0", Walk, disable_env_checker=True)
