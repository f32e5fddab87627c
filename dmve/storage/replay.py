"""Episodes in, batches out. Rows live on disk and are read straight into each batch.

Episodes are appended to numbered segment files, each as its arrays one after another. The index
that says where they lie is part of the checkpoint, so a resumed run sees exactly what it saw then.
"""

import contextlib
import io
import logging
import math
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dmve.envs.spaces import Arrays, Fields, Spaces
from dmve.errors import DmveError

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
    ]
)


class Windows(NamedTuple):
    """Where each sequence of a batch lies."""

    episodes: np.ndarray  # Places in the index.
    starts: np.ndarray  # Rows.
    continues: np.ndarray  # Whether it goes on from the same sequence of the batch before.


def row_bytes(fields: Fields) -> dict[str, int]:
    return {name: math.prod(shape) * np.dtype(t).itemsize for name, (shape, t) in fields.items()}


def segment_bytes(kept_bytes: float) -> float:
    """Disk is freed a segment at a time, so a small replay has small segments."""
    return min(max(kept_bytes / 8, SMALLEST_SEGMENT), SEGMENT_BYTES)


def _read_all(reads: Sequence[tuple[io.FileIO, memoryview, int]]) -> None:
    """Fill each buffer from its place in its file."""
    if sys.platform == "linux":  # What is not in the page cache then comes from disk side by side.
        for file, buffer, position in reads:
            os.posix_fadvise(file.fileno(), position, buffer.nbytes, os.POSIX_FADV_WILLNEED)
    for file, buffer, position in reads:
        if os.preadv(file.fileno(), [buffer], position) < buffer.nbytes:
            raise DmveError(f"{file.name!s} was cut short. Repeat the command.")


class Replay:
    """The latest `capacity` steps of experience, or all if that is 0."""

    def __init__(
        self, folder: Path, spaces: Spaces, index: np.ndarray | None = None, capacity: int = 0
    ):
        self._folder, self._spaces, self._capacity = folder, spaces, capacity
        self._bytes = row_bytes(spaces.row)
        self._row_bytes = sum(self._bytes.values())
        self._before = dict(zip(self._bytes, np.cumsum([0, *self._bytes.values()]), strict=False))
        self._batch_fields = spaces.batch
        self._start = self._stop = self.steps = 0
        self._use(np.zeros(0, INDEX) if index is None else index)
        self._segment, self._offset = 0, 0  # Where the next episode goes.
        if len(self):
            segment, offset, rows, *_ = self.index[-1].item()
            self._segment, self._offset = segment, offset + rows * self._row_bytes

    def __len__(self) -> int:
        return self._stop - self._start

    @property
    def index(self) -> np.ndarray:
        return self._entries[self._start : self._stop]

    def add(self, episode: Arrays, steps: int) -> None:
        frames_per_row = max(steps / len(episode["reward"]), 1)
        kept_bytes = (self._capacity or math.inf) / frames_per_row * self._row_bytes
        if self._offset >= segment_bytes(kept_bytes):
            self._segment, self._offset = self._segment + 1, 0
        arrays = [np.ascontiguousarray(episode[k], t) for k, (_, t) in self._spaces.row.items()]
        data = b"".join(array.data for array in arrays)
        descriptor = os.open(self._path(self._segment), os.O_WRONLY | os.O_CREAT, 0o666)
        with open(descriptor, "wb") as file:
            file.seek(self._offset)
            file.write(data)

        if self._stop == len(self._entries):
            self._use(self.index)
        rows, terminated = len(episode["reward"]), episode["discount"][-1] == 0
        entry = self._segment, self._offset, rows, steps, terminated, zlib.crc32(data)
        self._entries[self._stop] = entry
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
        stored = [name for name in batch if name != "mask"]
        with contextlib.ExitStack() as stack:
            files = {
                segment: stack.enter_context(open(self._path(segment), "rb", buffering=0))
                for segment in set(entries["segment"].tolist())
            }
            reads = []
            for window, (segment, offset, total, *_) in enumerate(entries.tolist()):
                start, filled = int(starts[window]), int(lengths[window])
                for name in stored:
                    position = offset + total * self._before[name] + start * self._bytes[name]
                    reads.append((files[segment], batch[name][window, :filled].data, position))
                    batch[name][window, filled:] = 0
            _read_all(reads)
        return batch

    def episodes(self) -> Iterator[Arrays]:
        """Every undamaged episode, oldest first."""
        for entry in self.index:
            if (data := self._read(entry)) is None:
                self._report_damage(entry["segment"], 1)
                continue
            rows = entry["rows"]
            yield {
                name: np.frombuffer(data, dtype, rows * math.prod(shape), rows * self._before[name])
                .reshape(rows, *shape)
                .copy()
                for name, (shape, dtype) in self._spaces.row.items()
            }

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
        segment, offset, rows, *_, crc32 = entry.item()
        try:
            with open(self._path(segment), "rb", buffering=0) as file:
                data = os.pread(file.fileno(), rows * self._row_bytes, offset)
        except FileNotFoundError:
            return None
        return data if zlib.crc32(data) == crc32 else None

    def _report_damage(self, segment: int, count: int) -> None:
        log.warning("Skipping %d damaged or missing episode(s) of %s.", count, self._path(segment))

    def _path(self, segment: int) -> Path:
        return self._folder / f"{segment:06d}.bin"
