"""Episodes in, batches out. Rows live on disk, and are read anew for each batch.

Episodes are appended to numbered segment files. The index that says where they lie is part of the
checkpoint, so a resumed run sees exactly what it saw then.
"""

import contextlib
import logging
import math
import os
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import require_fields

from dmve.envs.spaces import Arrays, Spaces
from dmve.errors import DmveError
from dmve.storage.packing import Packing, Window, row_bytes

log = logging.getLogger(__name__)

SEGMENT_BYTES, SMALLEST_SEGMENT = 256 * 2**20, 4 * 2**20
INDEX = np.dtype(
    [
        ("segment", "<i4"),
        ("offset", "<i8"),
        ("rows", "<i4"),
        ("steps", "<i4"),
        ("terminated", "?"),
        ("crc32", "<u4"),
        ("bytes", "<i8"),
        ("compressed", "?"),
    ]
)


class Windows(NamedTuple):
    """Where each sequence of a batch lies."""

    episodes: np.ndarray  # Places in the index.
    starts: np.ndarray  # Rows.
    continues: np.ndarray  # Whether it goes on from the same sequence of the batch before.


def upgraded_index(index: np.ndarray, spaces: Spaces) -> np.ndarray:
    """Format 1 compressed nothing, so an episode's size followed from its rows."""
    if index.dtype == INDEX:
        return index
    upgraded = require_fields(index, INDEX)
    upgraded["bytes"] = index["rows"].astype(np.int64) * sum(row_bytes(spaces.row).values())
    return upgraded


def segment_bytes(kept_bytes: float) -> float:
    """Disk is freed a segment at a time, so a small replay has small segments."""
    return min(max(kept_bytes / 8, SMALLEST_SEGMENT), SEGMENT_BYTES)


class Replay:
    """The latest `capacity` steps of experience, or all if that is 0."""

    def __init__(
        self, folder: Path, spaces: Spaces, index: np.ndarray | None = None, capacity: int = 0
    ):
        self._folder, self._capacity = folder, capacity
        self._packing = Packing(spaces.row)
        self._batch_fields = spaces.batch
        self._start = self._stop = self.steps = 0
        self._use(np.zeros(0, INDEX) if index is None else upgraded_index(index, spaces))
        self._segment, self._offset = 0, 0  # Where the next episode goes.
        if len(self):
            last = self.index[-1]
            self._segment, self._offset = int(last["segment"]), int(last["offset"] + last["bytes"])

    def __len__(self) -> int:
        return self._stop - self._start

    @property
    def index(self) -> np.ndarray:
        return self._entries[self._start : self._stop]

    def add(self, episode: Arrays, steps: int) -> None:
        data = self._packing.pack(episode)
        kept_bytes = (self._capacity or math.inf) * len(data) / max(steps, 1)
        if self._offset >= segment_bytes(kept_bytes):
            self._segment, self._offset = self._segment + 1, 0
        descriptor = os.open(self._path(self._segment), os.O_WRONLY | os.O_CREAT, 0o666)
        with open(descriptor, "wb") as file:
            file.seek(self._offset)
            file.write(data)

        if self._stop == len(self._entries):
            self._use(self.index)
        rows, terminated = len(episode["reward"]), episode["discount"][-1] == 0
        entry = self._segment, self._offset, rows, steps, terminated, zlib.crc32(data)
        self._entries[self._stop] = *entry, len(data), True
        self._stop += 1
        self._offset += len(data)
        self.steps += steps
        while self._capacity and self.steps > self._capacity and len(self) > 1:
            self.steps -= int(self.index[0]["steps"])
            self._start += 1

    def draw(
        self, generator: np.random.Generator, count: int, length: int, balance: bool = False
    ) -> Windows:
        """`count` windows, each from an episode drawn uniformly."""
        episodes = generator.integers(len(self), size=count)
        rows, last_start = self.index["rows"][episodes], self._last_start(episodes, length)
        starts = np.minimum(generator.integers(rows if balance else last_start + 1), last_start)
        return Windows(episodes, starts, np.zeros(count, bool))

    def follow(self, previous: Windows, wanted: np.ndarray, fresh: Windows, length: int) -> Windows:
        """The windows that follow `previous`, where wanted and possible, and else `fresh`."""
        episodes, starts = np.clip(previous.episodes, 0, len(self) - 1), previous.starts + length
        can = (episodes == previous.episodes) & (starts <= self._last_start(episodes, length))
        return Windows(*np.where(wanted & can, [episodes, starts, can], fresh))

    def _last_start(self, episodes: np.ndarray, length: int) -> np.ndarray:
        """A window may overrun a termination, so that terminal rows occur at any position."""
        entries = self.index[episodes]
        return np.maximum(entries["rows"] - np.where(entries["terminated"], 2, length), 0)

    def sample(
        self, generator: np.random.Generator, count: int, length: int, balance: bool = False
    ) -> Arrays:
        return self.read(self.draw(generator, count, length, balance), length)

    def read(self, windows: Windows, length: int) -> Arrays:
        """A batch, padded with zeros past each episode's end."""
        entries, starts, count = self.index[windows.episodes], windows.starts, len(windows.starts)
        lengths = np.minimum(entries["rows"] - starts, length)
        batch = {
            k: np.empty((count, length, *shape), t) for k, (shape, t) in self._batch_fields.items()
        }
        batch["mask"][:] = np.arange(length) < lengths[:, None]
        stored = {name: array for name, array in batch.items() if name != "mask"}
        with contextlib.ExitStack() as stack:
            files = {
                segment: stack.enter_context(open(self._path(segment), "rb", buffering=0))
                for segment in set(entries["segment"].tolist())
            }
            places = []
            for number, (segment, offset, rows, *_, compressed) in enumerate(entries.tolist()):
                start, filled = int(starts[number]), int(lengths[number])
                into = {name: array[number, :filled] for name, array in stored.items()}
                places.append(Window(files[segment], offset, rows, compressed, start, into))
                if filled < length:
                    for array in stored.values():
                        array[number, filled:] = 0
            self._packing.read(places)
        return batch

    def episodes(self) -> Iterator[Arrays]:
        """Every undamaged episode, oldest first."""
        for entry in self.index:
            if (data := self._read(entry)) is None:
                self._report_damage(entry["segment"], 1)
                continue
            yield self._packing.unpack(data, int(entry["rows"]), entry["compressed"])

    def require_files(self) -> None:
        """A missing file may be a copy under way, which going on would turn into a loss."""
        paths = map(self._path, np.unique(self.index["segment"]))
        if missing := [path for path in paths if not path.exists()]:
            raise DmveError(
                f"{len(missing)} replay file(s) are missing, from {missing[0]} on. Restore them, "
                "or put empty files in their place to train on without their episodes."
            )

    def skip_damaged(self) -> None:
        """Check every episode against its checksum, and forget those that fail."""

        def check(entries: np.ndarray) -> list[bool]:
            return [self._read(entry) is not None for entry in entries]

        pool = ThreadPoolExecutor(8)
        try:
            chunks = pool.map(check, np.array_split(self.index, 256))
            intact = np.array([good for chunk in chunks for good in chunk], bool)
        finally:
            pool.shutdown(cancel_futures=True)
        damaged = np.unique(self.index["segment"][~intact], return_counts=True)
        for segment, count in zip(*damaged, strict=True):
            self._report_damage(segment, count)
        self._use(self.index[intact])

    def sync(self, first_segment: int) -> None:
        """Force the segments from this one on out to the disk."""
        for segment in range(first_segment, self._segment + 1):
            with contextlib.suppress(FileNotFoundError), open(self._path(segment), "rb") as file:
                os.fsync(file.fileno())

    def delete_before(self, segment: int) -> None:
        for path in self._folder.glob("[0-9]*.bin"):
            if path.name < self._path(segment).name:
                path.unlink()

    def _use(self, index: np.ndarray) -> None:
        """Hold the index with as much room again, so that appending takes constant time."""
        self._entries = np.concatenate([index, np.zeros(len(index) + 16, INDEX)])
        self._start, self._stop, self.steps = 0, len(index), int(index["steps"].sum())

    def _read(self, entry: np.void) -> bytes | None:
        segment, offset, *_, crc32, size, _ = entry.item()
        try:
            with open(self._path(segment), "rb") as file:
                file.seek(offset)
                data = file.read(size)
        except FileNotFoundError:
            return None
        return data if zlib.crc32(data) == crc32 else None

    def _report_damage(self, segment: int, count: int) -> None:
        log.warning("Skipping %d damaged or missing episode(s) of %s.", count, self._path(segment))

    def _path(self, segment: int) -> Path:
        return self._folder / f"{segment:06d}.bin"
