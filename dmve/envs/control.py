"""The DeepMind Control Suite."""

import importlib
import importlib.util
import logging
import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from dmve.config.settings import Config
from dmve.config.tasks import CONTROL_SUITE
from dmve.envs import gl
from dmve.envs.simulator import SimulationError
from dmve.envs.spaces import IMAGE_SHAPE, Actions, Part, Spaces
from dmve.errors import DmveError, nearest


class ControlSuite:
    modules: Sequence[str] = ()

    def __init__(self, config: Config, filmed: bool):
        if config.task not in CONTROL_SUITE:
            raise DmveError(f"Unknown task {config.task!r}. {nearest(config.task, CONTROL_SUITE)}")
        domain, task = CONTROL_SUITE[config.task]
        self._sees_image, self.declares_its_end = config.obs != "state", domain != "lqr"
        needs_gl = self._sees_image or filmed or task == "escape"  # It draws its terrain at reset.
        suite = _import_suite(needs_gl)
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
        self._camera: Any = None
        self.renderer = "no rendering"
        if needs_gl:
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
            self._camera.render()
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
        if not self._sees_image:
            return self._timestep.observation
        if (image := self.render()) is None or not image.any():  # Every scene has light.
            raise DmveError("Its frames have turned black, as when a GL driver fails.")
        return self._timestep.observation | {"image": image}

    def render(self) -> np.ndarray | None:
        return self._camera and self._camera.render().copy()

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
