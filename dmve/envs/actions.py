"""An environment's actions as the agent's one vector: numbers in [-1, 1], then one-hot choices."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dmve.envs.parts import Part, Path, nested, spelt
from dmve.errors import DmveError


@dataclasses.dataclass(frozen=True)
class Control(Part):
    """One array of an action: discrete values, or a box with flat, finite bounds."""

    low: Sequence[float] = ()
    high: Sequence[float] = ()
    dtype: str = "int64"  # Empty for a dataset's, whose own units are not known.

    @classmethod
    def box(cls, path: Path, low: Any, high: Any, dtype: str) -> "Control":
        """An unbounded side is put 2 from the other side, or at 1 from zero."""
        low, high = np.asarray(low, float), np.asarray(high, float)
        has_low, has_high = low > -1e9, high < 1e9  # MuJoCo writes 1e10 for no bound.
        low = np.where(has_low, low, np.where(has_high, high - 2, -1))
        high = np.where(has_high, high, low + 2)
        return cls(path, low.shape, (), (), low.ravel().tolist(), high.ravel().tolist(), dtype)

    @functools.cached_property
    def title(self) -> str:
        return f"The action's {self.name!r}" if self.path else "The action"

    @functools.cached_property
    def _box(self) -> tuple[np.ndarray, ...]:
        low, high = np.asarray(self.low), np.asarray(self.high)
        return low, high, (high + low) / 2, (high - low) / 2

    def encode(self, whole: Any, count: int = 1) -> np.ndarray:
        if self.classes:
            return super().encode(whole, count)
        *_, middle, reach = self._box
        return (super().encode(whole, count) - middle) / np.where(reach, reach, 1)

    def decode(self, vector: Any, xp: Any = np) -> Any:
        dtype = np.dtype(self.dtype or (int if self.classes else np.float32))
        if self.classes:
            choice = xp.asarray(super().decode(vector, xp), dtype)
            return int(choice) if xp is np and not self.shape else choice
        low, high, middle, reach = self._box
        value = xp.clip(xp.asarray(vector, np.float64) * reach + middle, low, high)
        value = value if dtype.kind == "f" else xp.around(value)
        return xp.reshape(xp.asarray(value, dtype), self.shape)


@dataclasses.dataclass(frozen=True)
class Actions:
    controls: tuple[Control, ...]  # The boxes come first.

    @classmethod
    def box(cls, low: Any, high: Any, dtype: str = "float32") -> "Actions":
        return cls((Control.box((), low, high, dtype),))

    @classmethod
    def choice(cls, count: int, first: int = 0, dtype: str = "int64") -> "Actions":
        return cls((Control((), (), (count,), (first,), dtype=dtype),))

    @functools.cached_property
    def numbers(self) -> int:
        return sum(len(control.low) for control in self.controls)

    @functools.cached_property
    def choices(self) -> tuple[int, ...]:
        """The number of options in each."""
        return tuple(count for control in self.controls for count in control.classes)

    @property
    def size(self) -> int:
        return self.numbers + sum(self.choices)

    @property
    def discrete(self) -> bool:
        return not self.numbers

    def __str__(self) -> str:
        def described(control: Control) -> str:
            low, high = min(control.low, default=0), max(control.high, default=0)
            what = f"{control.size} number(s) from {low:g} to {high:g}"
            if control.classes:
                what = f"a choice of {', '.join(map(str, control.classes))}"
            return f"{spelt(control.path)}: {what}" if control.path else what

        return "; ".join(map(described, self.controls))

    def fit(self, other: "Actions") -> bool:
        """Whether their vectors mean the same, as far as is known."""
        if all(control.dtype for control in (*self.controls, *other.controls)):
            ours, theirs = ([replace(x, dtype="") for x in a.controls] for a in (self, other))
            return ours == theirs
        return (self.numbers, self.choices) == (other.numbers, other.choices)

    def encode(self, action: Any, count: int = 1, clip: bool = True) -> np.ndarray:
        """Numbers beyond their bounds are clipped, as environments do."""
        columns = [control.encode(action, count) for control in self.controls]
        vectors = np.concatenate(columns, 1, dtype=np.float32)
        return vectors.clip(-1, 1) if clip else vectors

    def decode(self, vector: Any, xp: Any = np) -> Any:
        """The agent's action in the environment's own units and structure."""
        leaves, start = [], 0
        for control in self.controls:
            leaves.append((control.path, control.decode(vector[start : start + control.size], xp)))
            start += control.size
        return nested(leaves)

    def random(
        self, generator: np.random.Generator, count: int, legal: np.ndarray | None = None
    ) -> np.ndarray:
        columns, start = [generator.uniform(-1, 1, (count, self.numbers))], 0
        for size in self.choices:
            if legal is None:
                picks = generator.integers(size, size=count)
            else:
                picks = np.argmax(generator.random((count, size)) + legal[:, start:][:, :size], 1)
            columns.append(picks[:, None] == np.arange(size))
            start += size
        return np.concatenate(columns, 1, dtype=np.float32)

    def flat_mask(self, mask: Any, count: int = 1) -> np.ndarray:
        """[count, options], 1 where legal, from a flat mask or one in the action's structure."""
        options, is_composite = sum(self.choices), bool(self.controls[0].path)
        given = dict(_leaves(mask))
        if mask is None or (is_composite and () not in given):
            owners = [control for control in self.controls if control.classes]
            known = [tuple(control.path) for control in self.controls]
            if strays := [x for x in given if not any(x[: len(path)] == path for path in known)]:
                raise DmveError(
                    f"The action_mask has {spelt(strays[0])!r}, and the action has not."
                )
            arrays = []
            for control in owners:
                own = [x for path, x in given.items() if path[: len(control.path)] == control.path]
                arrays += own or [np.ones((count, control.size))]
        else:
            arrays = list(given.values())
            if count == 1 and [np.shape(x)[1:] for x in arrays] == [(options,)]:
                arrays = [arrays[0][-1]]  # The newest of a frame stack.
        legal = np.concatenate([np.reshape(x, (count, -1)) != 0 for x in arrays], 1)
        if legal.shape[1] != options:
            raise DmveError(
                f"The action_mask has {legal.shape[1]} values. Give one for each of the "
                f"{options} options, with two for each entry of a MultiBinary."
            )
        return legal.astype(np.uint8)


def _leaves(mask: Any, path: tuple = ()) -> Iterator[tuple[tuple, Any]]:
    is_nested = isinstance(mask, list | tuple) and not all(map(np.isscalar, mask))
    if isinstance(mask, Mapping) or is_nested:
        for key, inner in mask.items() if isinstance(mask, Mapping) else enumerate(mask):
            yield from _leaves(inner, (*path, key))
    elif mask is not None:
        yield path, mask
