"""The DeepMind Control Suite."""

import ctypes.util
import importlib
import logging
import os
import sys
import warnings
from typing import Any

import numpy as np

from dmve.config.settings import Config
from dmve.envs.simulator import SimulationError
from dmve.envs.spaces import IMAGE_SHAPE, Actions, Part, Spaces
from dmve.errors import DmveError, nearest

GL_REMEDY = (
    "Install Mesa's EGL (`apt-get install libegl1 libopengl0 libgl1-mesa-dri`, which ./run does "
    "for you), set MUJOCO_GL to a backend that works here (egl, osmesa, glfw), or use --obs state."
)


class ControlSuite:
    def __init__(self, config: Config, filmed: bool):
        self._sees_image = config.obs != "state"
        suite = _import_suite(self._sees_image or filmed)
        tasks = {f"dmc_{domain}_{task}": (domain, task) for domain, task in suite.ALL_TASKS}
        tasks["dmc_cup_catch"] = tasks["dmc_ball_in_cup_catch"]  # Upstream's spelling.
        if config.task not in tasks:
            raise DmveError(f"Unknown task {config.task!r}. {nearest(config.task, tasks)}")
        domain, task = tasks[config.task]
        options = {"random": config.seed} | ({"time_limit": np.inf} if config.time_limit else {})
        try:
            self._env = suite.load(domain, task, options | config.env_kwargs)
        except TypeError as error:
            raise DmveError(f"{config.task} does not take these env_kwargs: {error}.") from None

        bounds = self._env.action_spec()
        self.spaces = Spaces(
            Actions.box(bounds.minimum, bounds.maximum, "float64"),
            Part(["image"], list(IMAGE_SHAPE)) if self._sees_image else None,
            [Part([name], list(spec.shape)) for name, spec in self._env.observation_spec().items()],
            sees_state=config.obs != "image",
        )
        self._camera, self.renderer = None, "no rendering"
        if self._sees_image or filmed:
            self._open_camera(2 if domain == "quadruped" else 0, fast=config.render == "fast")

    def _open_camera(self, camera_id: int, fast: bool) -> None:
        from dm_control import mujoco

        physics = self._env.physics
        # The default buffer of 640 x 480 would be cleared for every frame.
        physics.model.vis.global_.offheight, physics.model.vis.global_.offwidth, _ = IMAGE_SHAPE
        if fast:
            physics.model.vis.quality.offsamples = physics.model.vis.quality.shadowsize = 0
            physics.model.mat_reflectance[:] = 0
        try:
            camera_id = min(camera_id, physics.model.ncam - 1)
            self._camera = mujoco.Camera(physics, *IMAGE_SHAPE[:2], camera_id)
            self.render()
        except Exception as error:  # Each GL backend has its own ways to fail.
            raise DmveError(f"MuJoCo cannot render ({error}). {GL_REMEDY}") from None
        self.renderer = (
            f"{os.environ.get('MUJOCO_GL', 'glfw')}, {'fast' if fast else 'exact'} pixels"
        )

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
        return self._timestep.observation | ({"image": self.render()} if self._sees_image else {})

    def render(self) -> np.ndarray | None:
        return self._camera and self._camera.render().copy()

    def close(self) -> None:
        self._env.physics.free()  # OSMesa prints a traceback at exit for a context left open.


def _import_suite(renders: bool) -> Any:
    """dm_control chooses its GL backend on import. Left alone, it would look for a display."""
    if sys.platform == "linux" and "MUJOCO_GL" not in os.environ:
        if ctypes.util.find_library("EGL"):
            os.environ["MUJOCO_GL"] = "egl"
        elif ctypes.util.find_library("OSMesa"):
            os.environ["MUJOCO_GL"] = "osmesa"
        elif renders:
            raise DmveError(f"There is no GL library to render with. {GL_REMEDY}")
        else:
            os.environ["MUJOCO_GL"] = "off"
    try:
        with warnings.catch_warnings(action="ignore"):
            suite = importlib.import_module("dm_control.suite")
    except Exception as error:
        backend = os.environ.get("MUJOCO_GL")
        raise DmveError(f"MuJoCo cannot load GL backend {backend} ({error}). {GL_REMEDY}") from None
    logging.getLogger("absl").setLevel(logging.ERROR)  # Physics errors are reported once, by us.
    return suite
