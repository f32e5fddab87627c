"""The arrays of an observation, and how each becomes what the agent sees, and back."""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from dmve.errors import DmveError

LARGEST = float(np.finfo(np.float32).max)
Path = Sequence[str | int]  # The keys that lead to an array.


def spelt(path: Path) -> str:
    return "/".join(map(str, path))


def find(value: Any, path: Path, what: str) -> np.ndarray:
    try:
        array = np.asarray(functools.reduce(operator.getitem, path, value))
    except (KeyError, IndexError, TypeError):
        raise DmveError(f"{what} is missing.") from None
    except ValueError:
        array = np.array(None)  # Ragged, as the pair that `reset` returns is.
    if array.dtype.kind not in "biuf":
        raise DmveError(f"{what} must be an array of numbers.")
    return array


def nested(leaves: Iterable[tuple[Path, Any]]) -> Any:
    """The dictionaries, and for numbered keys the tuples, that hold each value at its path."""
    children: dict[Any, list] = {}
    for path, value in leaves:
        if not path:
            return value
        children.setdefault(path[0], []).append((path[1:], value))
    inner = {key: nested(below) for key, below in children.items()}
    is_tuple = inner.keys() == set(range(len(inner)))
    return tuple(inner[key] for key in sorted(inner)) if is_tuple else inner


@dataclasses.dataclass(frozen=True)
class Part:
    """An array of numbers, or of discrete values, which the agent sees one-hot."""

    path: Path
    shape: Sequence[int]
    classes: Sequence[int] = ()  # How many values each entry takes, and the first of them.
    first: Sequence[int] = ()

    def __post_init__(self) -> None:
        """Sequences are held as tuples, so that a part equals its copy from JSON."""
        vars(self).update({name: tuple(x) for name, x in vars(self).items() if isinstance(x, list)})

    @property
    def name(self) -> str:
        return spelt(self.path) or "state"

    @functools.cached_property
    def title(self) -> str:
        return f"The observation's {self.name!r}"

    @property
    def size(self) -> int:
        return sum(self.classes) or math.prod(self.shape)

    @property
    def meaning(self) -> tuple:
        """All that decides what its stored values mean."""
        return self.name, self.shape, self.classes

    def encode(self, whole: Any, count: int = 1) -> np.ndarray:
        """[count, size], from what holds `count` of its arrays at its path."""
        values = find(whole, self.path, self.title)
        if values.size != count * math.prod(self.shape):
            raise DmveError(
                f"{self.title} has {values.size / count:g} values, and its space has shape "
                f"{tuple(self.shape)}."
            )
        values = values.reshape(count, -1)
        if not self.classes:
            if values.dtype.kind == "f" and not float(np.abs(values).max(initial=0)) <= LARGEST:
                fault = "is too large for float32" if np.isfinite(values).all() else ""
                raise DmveError(f"{self.title} {fault or 'holds NaN or infinity'}.")
            return values
        one_hot = []
        for column, classes, first in zip(values.T, self.classes, self.first, strict=True):
            one_hot.append(np.arange(first, first + classes) == column[:, None])
            if not (inside := one_hot[-1].any(1)).all():
                raise DmveError(
                    f"{self.title} is {column[~inside][0]}, and its space goes from {first} to "
                    f"{first + classes - 1}."
                )
        return np.concatenate(one_hot, 1)

    def decode(self, vector: Any, xp: Any = np) -> Any:
        """One array, from its vector. `xp` is NumPy, or a likeness of it."""
        if self.classes:
            ends = np.cumsum(self.classes).tolist()
            groups = zip(self.first, self.classes, ends, strict=True)
            vector = xp.stack(
                [first + xp.argmax(vector[end - n : end]) for first, n, end in groups]
            )
        return xp.reshape(vector, self.shape)


@dataclasses.dataclass(frozen=True)
class Picture(Part):
    """An array with two axes of pixels. All its other axes count as channels."""

    axis: int = 0  # That of its height. Its width follows.
    channels: Sequence[int] = (0, 1, 2)  # Those that are seen.
    white: float = 255  # What becomes the byte 255. With 0 it is a depth, and stays in floats.
    stretches_bytes: bool = True  # False in runs of format 1, which kept bytes as they came.

    @property
    def name(self) -> str:
        return spelt(self.path) or self.field

    @property
    def meaning(self) -> tuple:
        is_stretched = self.stretches_bytes or self.white == 255
        return *super().meaning, self.channels, self.white, is_stretched

    @property
    def field(self) -> str:
        return "image" if self.white else "depth"

    @property
    def depth(self) -> int:
        return math.prod(self.shape) // math.prod(self.shape[self.axis : self.axis + 2])

    @property
    def is_colour(self) -> bool:
        return len(self.channels) == 3 or (self.shape[-1] == 3 and len(self.shape) > 3)

    def require_its_range(self, whole: Any) -> None:
        """Floats that end at 1 would round to black, where the space ends far above."""
        pixels = find(whole, self.path, self.title)
        if self.white >= 100 and 0 < pixels.max() <= 1 and (pixels % 1).any():
            raise DmveError(
                f"{self.title} lies between 0 and 1, and its space goes up to {self.white:g}. "
                "Make the two agree."
            )

    def resized(self, pixels: np.ndarray, side: int) -> np.ndarray:
        """One of its arrays as [side, side, channels]. One that is so already stays as it is."""
        stored = (side, side, len(self.channels))
        if pixels.shape == stored != self.shape and pixels.dtype == np.uint8:
            return pixels
        if pixels.ndim >= self.axis + 2:
            pixels = np.moveaxis(pixels, (self.axis, self.axis + 1), (0, 1))
            pixels = pixels.reshape(*pixels.shape[:2], -1)
        # A rendering may come in grey, or with alpha.
        if pixels.ndim != 3 or pixels.shape[2] not in (self.depth, *(1, 4) * (self.depth == 3)):
            raise DmveError(f"{self.title} must have the shape {tuple(self.shape)}.")
        if self.channels != tuple(range(pixels.shape[2])):
            pixels = pixels.take(self.channels, 2, mode="clip")
        if not self.white:  # Depth cameras mark what they cannot see as 0, NaN or infinity.
            pixels = np.where(np.abs(pixels) <= LARGEST, pixels, 0).astype(np.float32)
        elif pixels.dtype != np.uint8 or (self.white != 255 and self.stretches_bytes):
            if not np.isfinite(pixels).all():
                raise DmveError(f"{self.title} holds NaN or infinity.")
            pixels = np.clip(np.rint(pixels * (255 / self.white)), 0, 255).astype(np.uint8)
        return resize(pixels, side, side)

    def restored(self, pixels: np.ndarray) -> np.ndarray:
        """The reverse, as float32."""
        others = [*self.shape[: self.axis], *self.shape[self.axis + 2 :]]
        height, width = self.shape[self.axis : self.axis + 2]
        pixels = resize(pixels.take(range(self.depth), 2, mode="clip"), height, width)
        pixels = np.clip(pixels, 0, 255) * (self.white / 255) if self.white else pixels
        pixels = pixels.reshape(height, width, *others)
        return np.moveaxis(pixels, (0, 1), (self.axis, self.axis + 1))


def resize(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Of [H, W, C] bytes or float32."""

    def plane(array: np.ndarray) -> np.ndarray:
        return np.asarray(Image.fromarray(array).resize((width, height), Image.Resampling.BILINEAR))

    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.shape[2] == 3 and pixels.dtype == np.uint8:
        return plane(pixels)
    return np.stack([plane(channel) for channel in np.moveaxis(pixels, 2, 0)], 2)
