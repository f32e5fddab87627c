"""GIFs of episodes and of the world model's predictions."""

import io
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from dmve.storage.atomic import atomic_write

log = logging.getLogger(__name__)

MAX_FRAMES = 1000
LABELS, LABEL_WIDTH = ("truth", "prediction", "error"), 60


def comparison(truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """[B, T] sequences side by side, in three labelled rows. Grey is no error."""
    error = ((prediction.astype(np.int16) - truth + 255) // 2).astype(np.uint8)
    frames = np.concatenate(np.concatenate([truth, prediction, error], 2), 2)
    side = truth.shape[2]
    margin = Image.new("RGB", (LABEL_WIDTH, 3 * side))
    for row, label in enumerate(LABELS):
        ImageDraw.Draw(margin).text((4, side * (row + 0.5) - 6), label, "white")
    return np.concatenate([np.stack([np.asarray(margin)] * len(frames)), frames], 2)


def still(frame: np.ndarray, least_height: int = 0) -> Image.Image:
    """A frame in a GIF's 256 colours, with each pixel repeated to reach about that height."""
    image = Image.fromarray(frame).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    factor = max(round(least_height / image.height), 1)
    return image.resize((factor * image.width, factor * image.height), Image.Resampling.NEAREST)


def write(path: Path, stills: Iterable[Image.Image]) -> bytes | None:
    """Returns the file's content. A video is never worth a run, so failure is only reported."""
    try:
        content, (first, *others) = io.BytesIO(), stills
        first.save(content, "GIF", save_all=True, append_images=others, duration=50, loop=0)
        with atomic_write(path) as file:
            file.write(content.getvalue())
    except Exception as error:
        log.warning("Could not write the video %s: %s", path, error)
        return None
    return content.getvalue()
