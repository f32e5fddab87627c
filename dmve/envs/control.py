"""The DeepMind Control Suite."""

import importlib
import importlib.util
import logging
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from dmve.config.settings import Config
from dmve.config.tasks import CONTROL_SUITE
from dmve.envs import gl, reading
from dmve.envs.actions import Actions
from dmve.envs.simulator import SimulationError
from dmve.envs.spaces import SIDE
from dmve.errors import DmveError, nearest

FILM = "film"


class ControlSuite:
    modules: Sequence[str] = ()

    def __init__(self, config: Config, film_size: int):
        if config.task not in CONTROL_SUITE:
            raise DmveError(f"Unknown task {config.task!r}. {nearest(config.task, CONTROL_SUITE)}")
        domain, task = CONTROL_SUITE[config.task]
        self._sees_image, self.declares_its_end = config.obs != "state", domain != "lqr"
        needs_gl = self._sees_image or film_size > 0 or task == "escape"  # That draws its terrain.
        suite = _import_suite(needs_gl)
        options = {"random": config.seed} | ({"time_limit": np.inf} if config.time_limit else {})
        try:
            self._env = suite.load(domain, task, options | config.env_kwargs)
        except TypeError as error:
            raise DmveError(f"{config.task} does not take these env_kwargs: {error}.") from None

        bounds, side = self._env.action_spec(), reading.stored_side(config)
        self.actions = Actions.box(bounds.minimum, bounds.maximum, "float64")
        self.info: Mapping[str, Any] = {}
        numbers = self._camera_numbers(config, default=2 if domain == "quadruped" else 0)
        seen = {"image": numbers[0]} if len(numbers) == 1 else {f"camera{n}": n for n in numbers}
        seen = seen if self._sees_image else {}
        self.offered: Sequence[tuple[tuple, Any]] = [
            *(((name,), reading.camera(side)) for name in seen),
            *(
                ((k,), Box(-np.inf, np.inf, x.shape))
                for k, x in self._env.observation_spec().items()
            ),
        ]
        self._cameras: dict[str, Any] = {}
        self.renderer = "no rendering"
        if needs_gl:
            views = {name: (number, side) for name, number in seen.items()}
            views |= {FILM: (numbers[0], film_size)} if film_size else {}
            self._open_cameras(views, fast=config.render == "fast")

    def _camera_numbers(self, config: Config, default: int) -> list[int]:
        model = self._env.physics.model
        names = [model.id2name(number, "camera") for number in range(model.ncam)]
        known = {spelling: n for n, name in enumerate(names) for spelling in (str(n), name)}
        if not config.cameras:
            return [min(default, model.ncam - 1)]
        if unknown := [name for name in config.cameras.split(",") if name not in known]:
            listed = ", ".join(f"{number} ({name})" for number, name in enumerate(names))
            raise DmveError(f"{config.task} has no camera {unknown[0]!r}. Give --cameras {listed}.")
        return list(dict.fromkeys(known[name] for name in config.cameras.split(",")))

    def _open_cameras(self, views: Mapping[str, tuple[int, int]], fast: bool) -> None:
        """Each view is a camera's number and its side in pixels."""
        from dm_control import mujoco

        physics = self._env.physics
        # The default buffer of 640 x 480 would be cleared for every frame.
        largest = max([SIDE, *(side for _, side in views.values())])
        physics.model.vis.global_.offheight = physics.model.vis.global_.offwidth = largest
        if fast:
            physics.model.vis.quality.offsamples = physics.model.vis.quality.shadowsize = 0
            physics.model.mat_reflectance[:] = 0
        try:
            for view, (number, side) in views.items():
                self._cameras[view] = mujoco.Camera(physics, side, side, number)
                self._cameras[view].render()
            with physics.contexts.gl.make_current() as context:
                name = context.call(gl.renderer_name)
        except Exception as error:  # Each GL backend has its own ways to fail.
            raise gl.failure(error) from None
        backend = os.environ.get("MUJOCO_GL", "glfw")
        self.renderer = f"{name} through {backend}, {'fast' if fast else 'exact'} pixels"

    def reset(self, seed: int) -> None:
        self.reseed(seed)
        self._timestep = self._simulate(self._env.reset)

    def reseed(self, seed: int) -> None:
        self._env.task.random.seed(seed)

    def advance(self, action: np.ndarray) -> tuple[float, bool, bool]:
        self._timestep = step = self._simulate(self._env.step, action)
        return float(step.reward), step.discount == 0, step.last()

    def _simulate(self, function: Any, *arguments: Any) -> Any:
        from dm_control.rl.control import PhysicsError

        try:
            return function(*arguments)
        except PhysicsError as error:
            raise SimulationError(str(error)) from None

    def observe(self) -> dict[str, Any]:
        images = {name: camera.render() for name, camera in self._cameras.items() if name != FILM}
        if not all(image.any() for image in images.values()):  # Every scene has light.
            raise DmveError("Its frames have turned black, as when a GL driver fails.")
        return self._timestep.observation | images

    def render(self) -> np.ndarray | None:
        return self._cameras[FILM].render().copy() if FILM in self._cameras else None

    def close(self) -> None:
        self._env.physics.free()  # OSMesa prints a traceback at exit for a context left open.


def _import_suite(renders: bool) -> Any:
    """dm_control chooses its GL backend on import."""
    if not importlib.util.find_spec("dm_control"):
        raise DmveError(
            "On Python 3.13, pip cannot build a part of dm_control that is not used here. Install "
            "the rest with `pip install --no-deps dm_control==1.0.54`."
        )
    if not gl.choose_backend():
        if renders:
            raise gl.failure("there is no GL library")
        os.environ["MUJOCO_GL"] = "off"
    try:
        with warnings.catch_warnings(action="ignore"), gl.on_our_gpu():
            suite = importlib.import_module("dm_control.suite")
    except Exception as error:
        raise gl.failure(f"{os.environ.get('MUJOCO_GL')} does not load: {error}") from None
    logging.getLogger("absl").setLevel(logging.ERROR)  # Physics errors are reported once, by us.
    return suite
