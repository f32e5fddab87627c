"""What an environment gives and takes, and the translation to what the agent sees and does.

The agent sees a 64 x 64 colour `image`, a flat `state`, or both. It acts in [-1, 1], or one-hot.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from dmve.errors import DmveError

IMAGE_SHAPE = (64, 64, 3)
LARGEST = float(np.finfo(np.float32).max)
Arrays = dict[str, np.ndarray]
Fields = dict[str, tuple[tuple[int, ...], Any]]


class Record:
    """Holds sequences as tuples, so that it equals its copy from JSON."""

    def __post_init__(self) -> None:
        vars(self).update({name: tuple(x) for name, x in vars(self).items() if isinstance(x, list)})


@dataclasses.dataclass(frozen=True)
class Part(Record):
    """One array of an observation."""

    path: Sequence[str | int]  # The keys that lead to it.
    shape: Sequence[int]
    # Discrete values are seen one-hot: how many each entry takes, and the first of them.
    classes: Sequence[int] = ()
    first: Sequence[int] = ()
    # An image's value for white.
    white: float = 255

    @property
    def name(self) -> str:
        return "/".join(map(str, self.path)) or "state"

    @property
    def size(self) -> int:
        return sum(self.classes) or math.prod(self.shape)

    def find(self, observation: Any) -> np.ndarray:
        try:
            array = np.asarray(functools.reduce(operator.getitem, self.path, observation))
        except (KeyError, IndexError, TypeError):
            raise DmveError(f"The observation must have an entry {self.name!r}.") from None
        except ValueError:
            array = np.array(None)  # Ragged, as the pair that `reset` returns is.
        if array.dtype.kind not in "biuf":
            raise DmveError(f"The observation's {self.name!r} must be an array of numbers.")
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise DmveError(f"The observation's {self.name!r} holds NaN or infinity.")
        return array

    def as_vector(self, observation: Any) -> np.ndarray:
        values = self.find(observation).ravel()
        if values.size != math.prod(self.shape):
            raise DmveError(
                f"The observation's {self.name!r} has {values.size} values, and its space has "
                f"shape {tuple(self.shape)}."
            )
        if not self.classes:
            if values.dtype.itemsize > 4 and np.abs(values).max(initial=0) > LARGEST:
                raise DmveError(f"The observation's {self.name!r} is too large for float32.")
            return values
        one_hot = []
        for value, count, first in zip(values, self.classes, self.first, strict=True):
            one_hot.append(np.arange(first, first + count) == value)
            if not one_hot[-1].any():
                raise DmveError(
                    f"The observation's {self.name!r} is {value}, and its space goes from {first} "
                    f"to {first + count - 1}."
                )
        return np.concatenate(one_hot)

    def as_image(self, observation: Any) -> np.ndarray:
        pixels = self.find(observation)
        if pixels.dtype != np.uint8:
            pixels = np.clip(np.rint(pixels * (255 / self.white)), 0, 255).astype(np.uint8)
        if pixels.ndim == 3 and pixels.shape[-1] > 4:  # Channels first.
            pixels = np.moveaxis(pixels, 0, -1)
        if pixels.ndim not in (2, 3):
            raise DmveError(f"An image has 2 or 3 axes, and this one has shape {pixels.shape}.")
        if pixels.shape == IMAGE_SHAPE:
            return pixels.copy()  # An environment may reuse its buffer.
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
        return np.asarray(image.convert("RGB").resize(IMAGE_SHAPE[:2], Image.Resampling.BILINEAR))


@dataclasses.dataclass(frozen=True)
class Actions(Record):
    """A box with flat, finite bounds, or `choices` integers that begin at `first`."""

    shape: Sequence[int] = ()
    low: Sequence[float] = ()
    high: Sequence[float] = ()
    dtype: str = "float32"
    choices: int = 0
    first: int = 0

    @classmethod
    def box(cls, low: np.ndarray, high: np.ndarray, dtype: str = "float32") -> "Actions":
        """An unbounded side is put 2 from the other side, or at 1 from zero."""
        low, high = np.asarray(low, float), np.asarray(high, float)
        has_low, has_high = low > -1e9, high < 1e9  # MuJoCo writes 1e10 for no bound.
        low = np.where(has_low, low, np.where(has_high, high - 2, -1))
        high = np.where(has_high, high, low + 2)
        return cls(list(low.shape), low.ravel().tolist(), high.ravel().tolist(), dtype)

    @property
    def discrete(self) -> bool:
        return self.choices > 0

    @property
    def size(self) -> int:
        return self.choices or len(self.low)

    def decode(self, action: Any, xp: Any = np) -> Any:
        """The agent's action in the environment's own units. `xp` is NumPy, or a likeness of it."""
        if self.discrete:
            choice = self.first + xp.argmax(action)
            return int(choice) if xp is np else choice
        low, high = np.asarray(self.low), np.asarray(self.high)
        value = xp.asarray(action, np.float64) * ((high - low) / 2) + (high + low) / 2
        value = xp.clip(value, low, high)
        value = value if np.dtype(self.dtype).kind == "f" else xp.around(value)
        return xp.reshape(xp.asarray(value, self.dtype), self.shape)

    def random(self, generator: np.random.Generator, count: int) -> np.ndarray:
        if self.discrete:
            return np.eye(self.size, dtype=np.float32)[generator.integers(self.size, size=count)]
        return generator.uniform(-1, 1, (count, self.size)).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class Spaces(Record):
    actions: Actions
    image: Part | None = None
    vectors: Sequence[Part] = ()
    # Vectors are stored in replay even where the agent sees only the image.
    sees_state: bool = False

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spaces":
        image = fields["image"] and Part(**fields["image"])
        vectors = [Part(**part) for part in fields["vectors"]]
        return cls(Actions(**fields["actions"]), image, vectors, fields["sees_state"])

    @property
    def state_size(self) -> int:
        return sum(part.size for part in self.vectors)

    @property
    def inputs(self) -> Fields:
        """The shape and type of what the agent sees."""
        seen = {"image": self.image is not None, "state": self.sees_state}
        return {name: field for name, field in self.row.items() if seen.get(name)}

    @property
    def row(self) -> Fields:
        """The shape and type of each entry of a stored row."""
        fields: Fields = {"image": (IMAGE_SHAPE, np.uint8)} if self.image else {}
        if self.vectors:
            fields["state"] = ((self.state_size,), np.float32)
        fields["action"] = ((self.actions.size,), np.float32)
        return fields | {"reward": ((), np.float32), "discount": ((), np.float32)}

    @property
    def batch(self) -> Fields:
        """What an update takes of each row. `mask` is 0 past the episode's end."""
        fields = {name: self.row[name] for name in (*self.inputs, "action", "reward", "discount")}
        return fields | {"mask": ((), np.float32)}

    def encode(self, observation: Any, inputs_only: bool = False) -> Arrays:
        images = [self.image] if self.image else []
        vectors = self.vectors if self.sees_state or not inputs_only else []
        parts = [*images, *vectors]
        if len(parts) == 1 and not isinstance(observation, Mapping | tuple):
            for key in reversed(parts[0].path):  # The one array may come bare.
                observation = {key: observation}
        elif not parts[0].path and isinstance(observation, Mapping):  # Or named, as it is stored.
            observation = observation.get("image" if self.image else "state")
        encoded = {"image": self.image.as_image(observation)} if self.image else {}
        if vectors:
            values = [part.as_vector(observation) for part in vectors]
            encoded["state"] = np.concatenate(values, dtype=np.float32)
        return encoded

    def split_state(self, state: np.ndarray) -> Arrays:
        """Stored states under the environment's own names."""
        columns = np.split(state, np.cumsum([part.size for part in self.vectors])[:-1], axis=1)
        return {
            part.name: column if part.classes else column.reshape(-1, *part.shape)
            for part, column in zip(self.vectors, columns, strict=True)
        }
