"""What all suites share: action repeat, the time limit, and rows as replay stores them."""

import math
from typing import NamedTuple

import numpy as np

from dmve.config.settings import Config
from dmve.envs.simulator import Factory, Simulator
from dmve.envs.spaces import Arrays, Spaces
from dmve.errors import DmveError


class Transition(NamedTuple):
    row: Arrays
    frames: int
    done: bool


class Environment:
    """`filmed` prepares rendering even where the agent sees no image."""

    def __init__(self, config: Config, factory: Factory | None = None, filmed: bool = False):
        self._config, self._frames = config, 0
        self._simulator: Simulator
        if config.suite == "dmc":
            from dmve.envs.control import ControlSuite

            self._simulator = ControlSuite(config, filmed)
        elif config.suite == "atari":
            from dmve.envs.atari import Atari

            self._simulator = Atari(config)
        else:
            from dmve.envs.gym import Gym

            self._simulator = Gym(config, factory, filmed)

    def describe(self) -> tuple[Spaces, str]:
        return self._simulator.spaces, self._simulator.renderer

    def reset(self, seed: int) -> Arrays:
        self._simulator.reset(seed)
        self._frames = 0
        return self._row(np.zeros(self._simulator.spaces.actions.size), 0, False)

    def step(self, action: np.ndarray) -> Transition:
        began = self._frames
        reward, terminated, done = self._repeat(action)
        return Transition(self._row(action, reward, terminated), self._frames - began, done)

    def branch(self, seed: int, actions: np.ndarray, next_seed: int) -> Arrays:
        """Retrace an episode's beginning, and leave the rest to other chance. Returns its row."""
        row = self.reset(seed)
        for action in actions[:-1]:
            self._repeat(action)  # Rendering is most of a step.
        row = self.step(actions[-1]).row if len(actions) else row
        self._simulator.reseed(next_seed)
        return row

    def render(self) -> np.ndarray | None:
        return self._simulator.render()

    def close(self) -> None:
        self._simulator.close()

    def _repeat(self, action: np.ndarray) -> tuple[float, bool, bool]:
        """Returns the reward, whether the episode terminated, and whether it ended in any way."""
        native, total = self._simulator.spaces.actions.decode(action), 0.0
        for _ in range(self._config.action_repeat):
            reward, terminated, truncated = self._simulator.advance(native)
            total, self._frames = total + reward, self._frames + 1
            if done := terminated or truncated or self._frames == self._config.time_limit:
                break
        return total, terminated, done

    def _row(self, action: np.ndarray, reward: float, terminated: bool) -> Arrays:
        try:
            row = self._simulator.spaces.encode(self._simulator.observe())
            if not math.isfinite(reward):
                raise DmveError("The reward is NaN or infinite.")
        except DmveError as error:
            raise DmveError(
                f"The environment {self._config.task} is at fault, {self._frames} frames into an "
                f"episode. {error} Mend it and repeat the command."
            ) from None
        values = {"action": action, "reward": reward, "discount": not terminated}
        return row | {name: np.array(value, np.float32) for name, value in values.items()}
