"""Any Gymnasium environment."""

import importlib
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np

from dmve.config.imports import search_the_working_folder
from dmve.config.settings import Config
from dmve.config.tasks import module_and_id
from dmve.envs import gl, old_gym, reading
from dmve.envs.faults import users_frames
from dmve.envs.simulator import Factory
from dmve.envs.spaces import Spaces
from dmve.errors import DmveError, nearest

_in_use: weakref.WeakValueDictionary[int, "Gym"] = weakref.WeakValueDictionary()


class Gym:
    renderer = "the environment's own"

    def __init__(self, config: Config, factory: Factory | None, filmed: bool, saved: Spaces | None):
        os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
        os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
        if not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
        os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")
        if filmed or config.obs in ("image", "both"):
            gl.choose_backend()
        self._env = factory(**config.env_kwargs) if factory else _make(config)
        old_gym.refuse_object(self._env)
        if not isinstance(self._env, gymnasium.Env):
            raise DmveError(f"The factory must return a gymnasium.Env, not {self._env!r}.")
        if id(self._env.unwrapped) in _in_use:
            raise DmveError(
                "The factory gave the same environment twice, so tests would reset it in the "
                "middle of training episodes. Make a new one at each call: `lambda: MyEnv()`."
            )
        self.actions = reading.read_actions(self._env.action_space)
        space = self._env.observation_space
        self.offered: Sequence[tuple[tuple, Any]] = list(reading.leaves(space))
        wants_image = config.obs in ("image", "both")
        adds_image = wants_image and not reading.has_picture(self.offered, config, saved)
        renderable = "rgb_array" in self._env.metadata.get("render_modes", ())
        if (adds_image or filmed) and renderable and not factory:
            self._env.close()
            self._env = _make(config, render_mode="rgb_array")
        self._rendering, self._is_dict = "", isinstance(space, gymnasium.spaces.Dict)
        if adds_image:
            if self._env.render_mode != "rgb_array":
                raise DmveError(f"--obs {config.obs} needs {config.task} in render_mode rgb_array.")
            own = list(reading.leaves(space, () if self._is_dict else ("state",)))
            self._rendering = "rendering" if any(x[:1] == ("image",) for x, _ in own) else "image"
            self.offered = [((self._rendering,), reading.camera(reading.stored_side(config))), *own]
        self.info: Mapping[str, Any] = {}
        if self.actions.choices and not saved:
            self.reset(config.seed)  # Only this tells whether `info` has a mask.
        layers = list(_layers(self._env))
        homes = {kind.__module__ for layer in layers for kind in type(layer).__mro__}
        ignored = ("gymnasium", "builtins", "typing", "abc")
        self.modules: Sequence[str] = [x for x in homes if x.partition(".")[0] not in ignored]
        self.declares_its_end = any(isinstance(x, gymnasium.wrappers.TimeLimit) for x in layers)
        _in_use[id(self._env.unwrapped)] = self

    def reset(self, seed: int) -> None:
        result = self._env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise DmveError(old_gym.OLD_API)
        self._observation, self.info = result[0], result[1] or {}

    def reseed(self, seed: int) -> None:
        self._env.np_random = np.random.default_rng(seed)

    def advance(self, action: Any) -> tuple[float, bool, bool]:
        try:
            self._observation, reward, terminated, truncated, info = self._env.step(action)
        except ValueError as error:
            old_gym.refuse_error(error)
            raise
        self.info = info or {}
        return np.asarray(reward, float).item(), bool(terminated), bool(truncated)

    def observe(self) -> Any:
        if not self._rendering:
            return self._observation
        observation = self._observation if self._is_dict else {"state": self._observation}
        return {**observation, self._rendering: self.render()}

    def render(self) -> Any:
        return self._env.render() if self._env.render_mode == "rgb_array" else None

    def close(self) -> None:
        _in_use.pop(id(self._env.unwrapped), None)
        self._env.close()


def _layers(env: gymnasium.Env) -> Iterator[gymnasium.Env]:
    """Each wrapper, and then the environment in them."""
    yield env
    if isinstance(env, gymnasium.Wrapper):
        yield from _layers(env.env)


def _make(config: Config, **options: Any) -> gymnasium.Env:
    module, name = module_and_id(config.task)
    if config.time_limit:
        options["max_episode_steps"] = -1  # Ours replaces the task's own.
    try:
        if module:
            search_the_working_folder()
            importlib.import_module(module)
        return gymnasium.make(name, **config.env_kwargs | options)
    except gymnasium.error.UnregisteredEnv:
        old_gym.refuse_id(name)
        known = [f"gym_{module}:{id}" if module else f"gym_{id}" for id in gymnasium.registry]
        raise DmveError(
            f"Unknown task {config.task!r}. {nearest(config.task, known)} Your own is "
            "gym_<module>:<id>, where that module registers it. Score a run that was given a "
            "factory through dmve.load."
            + " To train with no environment, add --eval_episodes 0."
            * (not config.envs)
        ) from None
    except ImportError as error:
        raise DmveError(
            f"Cannot make {config.task}: {error}. Install it, or run from its folder."
        ) from None
    except (gymnasium.error.Error, TypeError) as error:
        old_gym.refuse_error(error)
        if users_frames(error):
            raise
        raise DmveError(
            f"Cannot make {config.task}. Check --task and --env_kwargs: {error}"
        ) from None
