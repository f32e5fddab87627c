"""What all suites share: action repeat, the time limit, and rows as replay stores them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmve.config.settings import Config
from dmve.envs import reading
from dmve.envs.outcomes import Outcome
from dmve.envs.parts import LARGEST
from dmve.envs.simulator import Factory, Simulator
from dmve.envs.spaces import MASK, Arrays, Spaces
from dmve.errors import DmveError

MAX_EPISODE_DECISIONS = 120_000  # An episode is held in memory until it ends, so it is cut here.
MAX_BLANK_FRAMES = 50


class Description(NamedTuple):
    spaces: Spaces
    renderer: str
    modules: Sequence[str]
    declares_its_end: bool
    account: Sequence[str]  # How each entry is read.


class Transition(NamedTuple):
    row: Arrays
    frames: int
    done: bool
    outcome: dict[str, float]  # Of the whole episode, once it is done.


class BlankFrames:
    """Notices a camera that has died. A task may go dark too, but not through a reset."""

    def __init__(self) -> None:
        self._has_seen, self._colour, self._count, self._was_reset = False, b"", 0, False

    def check(self, image: np.ndarray, is_first: bool) -> None:
        pixels, depth = image.tobytes(), image.shape[-1]
        colour = pixels[:depth] if pixels[depth:] == pixels[:-depth] else b""
        if not colour or colour != self._colour:
            self._colour, self._count, self._was_reset = colour, 0, False
        self._has_seen |= not colour
        self._count, self._was_reset = self._count + 1, self._was_reset or is_first
        if self._has_seen and self._was_reset and self._count > MAX_BLANK_FRAMES:
            raise DmveError("Its frames have turned blank, as when a camera or a GL driver fails.")


class Environment:
    """`film_size` prepares rendering for a viewer. `saved` is how a run has read it so far."""

    def __init__(
        self,
        config: Config,
        factory: Factory | None = None,
        film_size: int = 0,
        saved: Spaces | None = None,
    ):
        self._config, self._frames = config, 0
        self._limit = config.time_limit or MAX_EPISODE_DECISIONS * config.action_repeat
        self._blank, self._outcome = BlankFrames(), Outcome()
        own: Simulator
        if config.suite == "dmc":
            from dmve.envs.control import ControlSuite

            own = ControlSuite(config, film_size)
        elif config.suite == "atari":
            from dmve.envs.atari import Atari

            own = Atari(config)
        else:
            from dmve.envs.gym import Gym

            own = Gym(config, factory, film_size > 0, saved)
        self._simulator, self._is_new = own, saved is None
        self._is_unchecked = self._is_new
        if saved:
            self._spaces = reading.as_saved(saved, own.offered, own.actions, config)
        else:
            self._spaces = reading.read(own.offered, own.actions, config, MASK in own.info)

    def describe(self) -> Description:
        own, spaces = self._simulator, self._spaces
        limited = own.declares_its_end or bool(self._config.time_limit)
        renderer = own.renderer if spaces.pictures else "no rendering"
        return Description(
            spaces, renderer, own.modules, limited, [*reading.account(spaces, own.offered)]
        )

    def reset(self, seed: int) -> Arrays:
        self._simulator.reset(seed)
        self._frames, self._outcome = 0, Outcome()
        return self._row(np.zeros(self._spaces.actions.size), 0, False)

    def step(self, action: np.ndarray) -> Transition:
        began = self._frames
        reward, terminated, done = self._repeat(action)
        row, outcome = (
            self._row(action, reward, terminated),
            self._outcome.metrics() if done else {},
        )
        return Transition(row, self._frames - began, done, outcome)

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
        native, total = self._spaces.actions.decode(action), 0.0
        for _ in range(self._config.action_repeat):
            reward, terminated, truncated = self._simulator.advance(native)
            total, self._frames = total + reward, self._frames + 1
            self._outcome.add(self._simulator.info)
            done = terminated or truncated or self._frames == self._limit
            if done or not self._may_repeat(action):
                break
        return total, terminated, done

    def _may_repeat(self, action: np.ndarray) -> bool:
        own, spaces = self._simulator, self._spaces
        if not spaces.mask or self._config.action_repeat == 1:
            return True
        legal = spaces.legal(own.observe(), own.info)[0]
        return bool(legal[action[spaces.actions.numbers :] > 0.5].all())

    def _row(self, action: np.ndarray, reward: float, terminated: bool) -> Arrays:
        try:
            spaces, info = self._spaces, self._simulator.info
            row = spaces.encode(observation := self._simulator.observe(), info)
            for picture in spaces.pictures if self._is_unchecked else ():
                picture.require_its_range(observation)
            self._is_unchecked = False
            if MASK in info and self._is_new and spaces.actions.choices and not spaces.mask:
                raise DmveError(f"Its info has an {MASK} now, and had none at reset. Give both.")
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
