"""GIFs of episodes and of the world model's predictions."""

import logging
from collections.abc import Sequence
from pathlib import Path

import imageio.v3 as iio
import numpy as np

from dmve.storage.atomic import atomic_write

log = logging.getLogger(__name__)

MAX_FRAMES = 1000


def comparison(truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """[B, T] sequences side by side, with truth above prediction above error. Grey is no error."""
    error = ((prediction.astype(np.int16) - truth + 255) // 2).astype(np.uint8)
    return np.concatenate(np.concatenate([truth, prediction, error], 2), 2)


def write(path: Path, frames: Sequence[np.ndarray] | np.ndarray) -> None:
    """A video is never worth a run, so failure is only reported."""
    try:
        # Pillow picks the palette of an RGBA frame by octree, many times faster than an RGB one's.
        pixels = np.pad(frames[:MAX_FRAMES], [(0, 0)] * 3 + [(0, 1)], constant_values=255)
        with atomic_write(path) as file:
            iio.imwrite(file, pixels, extension=".gif", duration=50, loop=0)
    except Exception as error:
        log.warning("Could not write the video %s: %s", path, error)
