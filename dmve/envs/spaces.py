"""What an environment gives and takes, and the translation to the rows that replay stores.

Cameras are resized and joined, channel after channel, into one `image` of bytes and one `depth` of
floats. All else is joined into one flat `state`.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from dmve.envs.actions import Actions, Control
from dmve.envs.parts import Part, Picture, find, nested
from dmve.errors import DmveError

MASK = "action_mask"
PICTURES = ("image", "depth")
SIDE = 64  # Pictures are stored no smaller, whatever the agent averages them down to.
DEPTH_CONTRAST = 64  # The levels of grey, out of 255, to a standard deviation of depth.
Arrays = dict[str, np.ndarray]
Fields = dict[str, tuple[tuple[int, ...], Any]]


def depth_as_grey(depth: Any, units: Mapping[str, Any]) -> Any:
    return 127.5 + DEPTH_CONTRAST * (depth - units["depth_mean"]) / units["depth_std"]


def grey_as_depth(grey: Any, units: Mapping[str, Any]) -> Any:
    return units["depth_mean"] + (grey - 127.5) / DEPTH_CONTRAST * units["depth_std"]


@dataclasses.dataclass(frozen=True)
class Spaces:
    actions: Actions
    pictures: tuple[Picture, ...] = ()  # Images come before depths.
    vectors: tuple[Part, ...] = ()
    # Vectors are stored in replay even where the agent sees only pictures.
    sees_state: bool = False
    side: int = SIDE
    mask: str = ""  # Where the action_mask comes from, if there is one: observation or info.

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spaces":
        parts: dict[str, Any] = {
            "actions": Actions(tuple(Control(**x) for x in fields["actions"]["controls"])),
            "pictures": tuple(Picture(**x) for x in fields["pictures"]),
            "vectors": tuple(Part(**x) for x in fields["vectors"]),
        }
        return cls(**fields | parts)

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    @property
    def state_size(self) -> int:
        return sum(part.size for part in self.vectors)

    def channels(self, field: str | None = None) -> int:
        """Of the `image`, of the `depth`, or of both."""
        return sum(len(part.channels) for part in self.pictures if field in (part.field, None))

    @functools.cached_property
    def row(self) -> Fields:
        """The shape and type of each entry of a stored row."""
        fields: Fields = {
            "image": ((self.side, self.side, self.channels("image")), np.uint8),
            "depth": ((self.side, self.side, self.channels("depth")), np.float32),
            "state": ((self.state_size,), np.float32),
            MASK: ((sum(self.actions.choices) if self.mask else 0,), np.uint8),
            "action": ((self.actions.size,), np.float32),
        }
        fields = {name: field for name, field in fields.items() if field[0][-1]}
        return fields | {"reward": ((), np.float32), "discount": ((), np.float32)}

    @functools.cached_property
    def inputs(self) -> Fields:
        """The shape and type of what the agent sees."""
        seen = {*PICTURES, MASK, *["state"] * self.sees_state}
        return {name: field for name, field in self.row.items() if name in seen}

    @property
    def batch(self) -> Fields:
        """What an update takes of each row. `mask` is 0 past the episode's end."""
        fields = {name: self.row[name] for name in (*self.inputs, "action", "reward", "discount")}
        return fields | {"mask": ((), np.float32)}

    def encode(self, observation: Any, info: Any = None, inputs_only: bool = False) -> Arrays:
        return {k: x[0] for k, x in self.encode_all(observation, info, None, inputs_only).items()}

    def encode_all(
        self, observation: Any, info: Any, count: int | None, inputs_only: bool = False
    ) -> Arrays:
        """Of `count` observations whose arrays are stacked, or of one whose arrays are not."""
        vectors = self.vectors if self.sees_state or not inputs_only else ()
        parts = [*self.pictures, *vectors]
        encoded = {MASK: self.legal(observation, info, count or 1)} if self.mask else {}
        if len(parts) == 1 and not isinstance(observation, Mapping | tuple):
            observation = nested([(parts[0].path, observation)])  # The one array may come bare,
        elif parts and not parts[0].path and isinstance(observation, Mapping):
            observation = observation.get(parts[0].name)  # or under the name that it is stored by.
        for field in PICTURES:
            if stacks := [
                self._frames(x, observation, count) for x in self.pictures if x.field == field
            ]:
                encoded[field] = np.concatenate(stacks, -1)
        if vectors:
            columns = [part.encode(observation, count or 1) for part in vectors]
            encoded["state"] = np.concatenate(columns, 1, dtype=np.float32)
        return {name: encoded[name] for name in self.row if name in encoded}

    def legal(self, observation: Any, info: Any, count: int = 1) -> np.ndarray:
        """An `info` that has no mask, as at many episodes' ends, forbids nothing."""
        holder = observation if self.mask == "observation" else info
        if not isinstance(holder, Mapping) or (holder is observation and MASK not in holder):
            raise DmveError(f"Give the {self.mask} that holds the {MASK}.")
        return self.actions.flat_mask(holder.get(MASK), count)

    @property
    def parts(self) -> tuple[Part, ...]:
        return *self.pictures, *self.vectors

    def pictures_in(self, field: str) -> Sequence[Part]:
        return [part for part in self.pictures if part.field == field]

    def _frames(self, picture: Picture, observation: Any, count: int | None) -> np.ndarray:
        frames = find(observation, picture.path, picture.title)
        if count is not None and frames.shape[:1] != (count,):
            raise DmveError(f"{picture.title} must have {count} frames.")
        return np.stack([picture.resized(x, self.side) for x in (frames if count else [frames])])

    def split(self, rows: Arrays) -> list[tuple[Part, np.ndarray]]:
        """Each part's own columns or channels of these rows."""
        found: list[tuple[Part, np.ndarray]] = []
        for field in (*PICTURES, "state"):
            parts = self.vectors if field == "state" else self.pictures_in(field)
            if field in rows:
                sizes = [len(x.channels) if isinstance(x, Picture) else x.size for x in parts]
                found += zip(parts, np.split(rows[field], np.cumsum(sizes)[:-1], -1), strict=True)
        return found

    def in_colour(self, levels: np.ndarray) -> np.ndarray:
        """[..., side, side, channels] levels of grey as bytes, with the cameras side by side."""
        panels, ends = [], np.cumsum([len(part.channels) for part in self.pictures])
        for part, pixels in zip(self.pictures, np.split(levels, ends[:-1], -1), strict=True):
            frames = pixels.reshape(*pixels.shape[:-1], -1, 3 if part.is_colour else 1)
            mean = frames.mean(-2, np.float32) if frames.shape[-2] > 1 else frames[..., 0, :]
            panels.append(np.broadcast_to(mean, (*mean.shape[:-1], 3)))
        return np.concatenate(panels, -2).clip(0, 255).astype(np.uint8)
