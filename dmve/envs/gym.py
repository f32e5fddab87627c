"""Any Gymnasium environment."""

import importlib
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces as gym_spaces

from dmve.config.imports import search_the_working_folder
from dmve.config.settings import Config
from dmve.config.tasks import module_and_id
from dmve.envs import gl, old_gym
from dmve.envs.faults import users_frames
from dmve.envs.simulator import Factory
from dmve.envs.spaces import IMAGE_SHAPE, Actions, Part, Spaces
from dmve.errors import DmveError, nearest

MAX_STATE_SIZE, MAX_ACTION_SIZE = 65_536, 4096
_in_use: weakref.WeakValueDictionary[int, "Gym"] = weakref.WeakValueDictionary()


class Gym:
    def __init__(self, config: Config, factory: Factory | None, filmed: bool):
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
        actions = _actions(self._env.action_space)
        images: list[Part] = []
        vectors: list[Part] = []
        for path, space in _leaves(self._env.observation_space):
            (images if _is_image(space) else vectors).append(_part(path, space))
        if len(images) > 1 and config.obs != "state":
            names = ", ".join(part.name for part in images)
            raise DmveError(
                f"The agent takes one image, not {names}. Join or drop them in a wrapper."
            )
        if not vectors and config.obs in ("state", "both"):
            raise DmveError(f"{config.task} gives only an image. Leave out --obs {config.obs}.")
        if (size := sum(part.size for part in vectors)) > MAX_STATE_SIZE:
            raise DmveError(
                f"The observation has {size:,} values besides images, and {MAX_STATE_SIZE:,} is "
                "the most. An image is [H, W], [H, W, 1, 3 or 4] or [1 or 3, H, W]."
            )

        self._adds_image = not images and config.obs in ("image", "both")
        renderable = "rgb_array" in self._env.metadata.get("render_modes", ())
        if (self._adds_image or filmed) and renderable and not factory:
            self._env.close()
            self._env = _make(config, render_mode="rgb_array")
        if self._adds_image:
            if self._env.render_mode != "rgb_array":
                raise DmveError(f"--obs {config.obs} needs {config.task} in render_mode rgb_array.")
            images = [Part(["image"], list(IMAGE_SHAPE))]
            self._is_dict = isinstance(self._env.observation_space, gym_spaces.Dict)
            if not self._is_dict:
                leaves = _leaves(self._env.observation_space, ("state",))
                vectors = [_part(path, space) for path, space in leaves]
        image = images[0] if images and config.obs != "state" else None
        self.spaces = Spaces(actions, image, vectors, bool(vectors) and config.obs != "image")
        self.renderer = "the environment's own" if image else "no rendering"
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
        self._observation = result[0]

    def reseed(self, seed: int) -> None:
        self._env.np_random = np.random.default_rng(seed)

    def advance(self, action: Any) -> tuple[float, bool, bool]:
        try:
            self._observation, reward, terminated, truncated, _ = self._env.step(action)
        except ValueError as error:
            old_gym.refuse_error(error)
            raise
        return np.asarray(reward, float).item(), bool(terminated), bool(truncated)

    def observe(self) -> Any:
        if not self._adds_image:
            return self._observation
        observation = self._observation if self._is_dict else {"state": self._observation}
        return {**observation, "image": self.render()}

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


def _actions(space: gymnasium.Space) -> Actions:
    if isinstance(space, gym_spaces.Discrete):
        actions = Actions(choices=int(space.n), first=int(space.start))
    elif isinstance(space, gym_spaces.Box):
        actions = Actions.box(space.low, space.high, str(space.dtype))
    else:
        raise DmveError(f"Actions must be a Box or Discrete, not {space}. Add an ActionWrapper.")
    if not 1 <= actions.size <= MAX_ACTION_SIZE:
        raise DmveError(f"There may be 1 to {MAX_ACTION_SIZE} actions, not {actions.size}.")
    return actions


def _leaves(space: gymnasium.Space, path: tuple = ()) -> Iterator[tuple[list, gymnasium.Space]]:
    if isinstance(space, gym_spaces.Dict | gym_spaces.Tuple):
        children = space.items() if isinstance(space, gym_spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from _leaves(child, (*path, key))
    else:
        yield list(path), space


def _is_image(space: gymnasium.Space) -> bool:
    """Bytes, or numbers from 0 to 1 or 255, in a grid of 1, 3 or 4 channels."""
    if not isinstance(space, gym_spaces.Box) or len(space.shape) not in (2, 3):
        return False
    first, *_, last = space.shape
    if len(space.shape) == 3 and last not in (1, 3, 4) and (first not in (1, 3) or last < 4):
        return False
    if space.dtype == np.uint8:
        return True
    is_large = sorted(space.shape)[-2] >= 16  # A small grid of floats is a table, not a picture.
    return is_large and not space.low.any() and space.high.max() in (1, 255)


def _part(path: list, space: gymnasium.Space) -> Part:
    if isinstance(space, gym_spaces.Discrete | gym_spaces.MultiDiscrete):
        classes = space.n if isinstance(space, gym_spaces.Discrete) else space.nvec
        first = np.ravel(space.start).tolist()
        return Part(path, list(np.shape(classes)), np.ravel(classes).tolist(), first)
    if isinstance(space, gym_spaces.Box) and _is_image(space):
        return Part(path, list(space.shape), white=float(space.high.max()))
    if isinstance(space, gym_spaces.Box | gym_spaces.MultiBinary):
        return Part(path, list(space.shape))
    raise DmveError(f"The agent cannot observe {space}. Make it a Box with an ObservationWrapper.")
