"""What all suites share: action repeat, the time limit, and rows as replay stores them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmve.config.settings import Config
from dmve.envs.simulator import Factory, Simulator
from dmve.envs.spaces import LARGEST, Arrays, Spaces
from dmve.errors import DmveError

MAX_EPISODE_DECISIONS = 120_000  # An episode is held in memory until it ends, so it is cut here.
MAX_BLANK_FRAMES = 50


class Description(NamedTuple):
    spaces: Spaces
    renderer: str
    modules: Sequence[str]
    declares_its_end: bool


class Transition(NamedTuple):
    row: Arrays
    frames: int
    done: bool


class BlankFrames:
    """Notices a camera that has died. A task may go dark too, but not through a reset."""

    def __init__(self) -> None:
        self._has_seen, self._colour, self._count, self._was_reset = False, b"", 0, False

    def check(self, image: np.ndarray, is_first: bool) -> None:
        pixels = image.tobytes()
        colour = pixels[:3] if pixels[3:] == pixels[:-3] else b""
        if not colour or colour != self._colour:
            self._colour, self._count, self._was_reset = colour, 0, False
        self._has_seen |= not colour
        self._count, self._was_reset = self._count + 1, self._was_reset or is_first
        if self._has_seen and self._was_reset and self._count > MAX_BLANK_FRAMES:
            raise DmveError("Its frames have turned blank, as when a camera or a GL driver fails.")


class Environment:
    """`filmed` prepares rendering even where the agent sees no image."""

    def __init__(self, config: Config, factory: Factory | None = None, filmed: bool = False):
        self._config, self._frames = config, 0
        self._limit = config.time_limit or MAX_EPISODE_DECISIONS * config.action_repeat
        self._blank = BlankFrames()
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

    def describe(self) -> Description:
        own = self._simulator
        limited = own.declares_its_end or bool(self._config.time_limit)
        return Description(own.spaces, own.renderer, own.modules, limited)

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
            if done := terminated or truncated or self._frames == self._limit:
                break
        return total, terminated, done

    def _row(self, action: np.ndarray, reward: float, terminated: bool) -> Arrays:
        try:
            row = self._simulator.spaces.encode(self._simulator.observe())
            if not abs(reward) <= LARGEST:
                raise DmveError("The reward is NaN, or too large for float32.")
            if "image" in row:
                self._blank.check(row["image"], is_first=self._frames == 0)
        except DmveError as error:
            raise DmveError(
                f"The environment {self._config.task} is at fault, {self._frames} frames into an "
                f"episode. {error} Mend it and repeat the command."
            ) from None
        values = {"action": action, "reward": reward, "discount": not terminated}
        return row | {name: np.array(value, np.float32) for name, value in values.items()}
