"""Atari games as the Dreamer paper plays them: sticky actions, no-op starts, whole games."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from dmve.config.settings import Config
from dmve.config.tasks import atari_games
from dmve.envs.actions import Actions
from dmve.errors import DmveError, nearest

MAX_NOOPS = 30


class Atari:
    renderer = "the emulator's own"
    modules: Sequence[str] = ()
    declares_its_end = True

    def __init__(self, config: Config):
        games = atari_games()
        import ale_py

        if config.task not in games:
            raise DmveError(f"Unknown task {config.task!r}. {nearest(config.task, games)}")
        if config.obs not in ("auto", "image"):
            raise DmveError(f"Atari gives only an image. Leave out --obs {config.obs}.")
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        options = {"frameskip": 1, "repeat_action_probability": 0.25, "obs_type": "ram"}
        try:
            self._env = ale_py.AtariEnv(games[config.task], **options | config.env_kwargs)
        except TypeError as error:
            raise DmveError(f"{config.task} does not take these env_kwargs: {error}.") from None
        self._screens = np.zeros((2, *self._env.ale.getScreenDims(), 3), np.uint8)
        self._frames = 0
        screen = Box(0, 255, self._screens.shape[1:], np.uint8)
        self.offered: Sequence[tuple[tuple, Any]] = [((), screen)]
        self.actions = Actions.choice(int(self._env.action_space.n))
        self.info: Mapping[str, Any] = {}

    def reset(self, seed: int) -> None:
        self._env.reset(seed=seed)
        self._screens[:], self._frames = 0, 0
        for _ in range(np.random.default_rng(seed).integers(1, MAX_NOOPS + 1)):
            self.advance(0)

    def reseed(self, seed: int) -> None:
        state = self._env.ale.cloneState(include_rng=False)
        self._env.reset(seed=seed)  # The emulator takes a seed only when it loads a game.
        self._env.ale.restoreState(state)

    def advance(self, action: int) -> tuple[float, bool, bool]:
        _, reward, terminated, truncated, _ = self._env.step(action)
        self._frames += 1
        self._env.ale.getScreenRGB(self._screens[self._frames % 2])
        return float(reward), terminated, truncated

    def observe(self) -> np.ndarray:
        return np.maximum(*self._screens)  # Some sprites are drawn in every other frame only.

    render = observe

    def close(self) -> None:
        self._env.close()
