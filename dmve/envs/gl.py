"""The OpenGL backend that MuJoCo renders with."""

import contextlib
import ctypes.util
import os
import sys
from collections.abc import Iterator

from dmve.errors import DmveError

DEVICE = "MUJOCO_EGL_DEVICE_ID"
REMEDY = (
    "Install Mesa's EGL (`apt-get install libegl1 libopengl0 libgl1-mesa-dri`, which ./run does "
    "for you) or set MUJOCO_GL to a backend that works here (egl, osmesa, glfw)."
)


def choose_backend() -> bool:
    """Returns whether there is one. Left alone, MuJoCo would look for a display."""
    if sys.platform != "linux" or "MUJOCO_GL" in os.environ:
        return True
    for library in ("EGL", "OSMesa"):
        if ctypes.util.find_library(library):
            os.environ["MUJOCO_GL"] = library.lower()
            return True
    return False


@contextlib.contextmanager
def on_our_gpu() -> Iterator[None]:
    """dm_control renders on the first device, whichever GPU this process was given.

    The variable is taken back afterwards, as MuJoCo's own renderer numbers devices otherwise.
    """
    devices = {}
    if os.environ.get("MUJOCO_GL") == "egl" and DEVICE not in os.environ:
        devices = _egl_devices_by_cuda_number()
    if not devices:
        yield
        return
    # Some drivers number all GPUs, and others only the visible ones.
    given = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip()
    os.environ[DEVICE] = str(devices.get(given, devices[min(devices)]))
    try:
        yield
    finally:
        del os.environ[DEVICE]


def _egl_devices_by_cuda_number() -> dict[str, int]:
    from mujoco.egl import egl_ext as egl

    devices = {}
    for index, device in enumerate(egl.eglQueryDevicesEXT(64)):
        with contextlib.suppress(Exception):  # It is not NVIDIA's, or not visible.
            devices[str(egl.eglQueryDeviceAttribEXT(device, egl.EGL_CUDA_DEVICE_NV))] = index
    return devices


def failure(cause: object) -> DmveError:
    return DmveError(f"MuJoCo cannot render ({cause}). {REMEDY}")


def renderer_name() -> str:
    """Of the current context. It tells a GPU from software such as llvmpipe."""
    from OpenGL import GL

    return GL.glGetString(GL.GL_RENDERER).decode()
