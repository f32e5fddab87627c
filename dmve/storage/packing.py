"""One episode as bytes, from which any window of rows can be read without the rest.

First come the plain arrays, one after another. Pictures follow as zstd blocks of ten rows, after a
table of where each block begins. Format 1 kept pictures plain too.
"""

import io
import itertools
import math
import os
import sys
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import zstandard

from dmve.envs.spaces import PICTURES, Arrays, Fields
from dmve.errors import DmveError

BLOCK_ROWS, LEVEL = 10, 6
PLACE = np.dtype("<i8")
Read = tuple[io.FileIO, np.ndarray, int]  # A file, a buffer to fill, and from where.


class Window(NamedTuple):
    file: io.FileIO
    offset: int  # Of its episode, as are the next two.
    rows: int
    compressed: bool
    start: int
    into: Arrays


def row_bytes(fields: Fields) -> dict[str, int]:
    return {name: math.prod(shape) * np.dtype(t).itemsize for name, (shape, t) in fields.items()}


class Packing:
    def __init__(self, fields: Fields):
        self._fields, self._bytes = fields, row_bytes(fields)
        self._pictures = [name for name in fields if name in PICTURES]
        # By whether pictures are compressed: a row's bytes before each plain array, and in all.
        self._before: dict[bool, dict[str, int]] = {}
        for compressed in (False, True):
            plain = [name for name in fields if not (compressed and name in PICTURES)]
            sums = itertools.accumulate((self._bytes[name] for name in plain), initial=0)
            self._before[compressed] = dict(zip([*plain, "table"], sums, strict=True))

    def pack(self, episode: Arrays) -> bytes:
        arrays = {k: np.ascontiguousarray(episode[k], t) for k, (_, t) in self._fields.items()}
        plain = b"".join(x.data for name, x in arrays.items() if name not in PICTURES)
        if not self._pictures:
            return plain
        compress = zstandard.ZstdCompressor(LEVEL).compress
        blocks = [
            compress(arrays[name][start : start + BLOCK_ROWS].data)
            for name in self._pictures
            for start in range(0, len(episode["reward"]), BLOCK_ROWS)
        ]
        first = len(plain) + PLACE.itemsize * (len(blocks) + 1)
        return b"".join([plain, np.cumsum([first, *map(len, blocks)], dtype=PLACE).data, *blocks])

    def unpack(self, data: bytes, rows: int, compressed: bool) -> Arrays:
        episode = {k: np.empty((rows, *shape), t) for k, (shape, t) in self._fields.items()}
        for name, array in episode.items():
            if (before := self._before[compressed].get(name)) is not None:
                array.ravel()[:] = np.frombuffer(data, array.dtype, array.size, rows * before)
            else:
                position, count = self._table(name, rows, 0, rows)
                places = np.frombuffer(data, PLACE, count, position)
                _inflate(zstandard.ZstdDecompressor(), memoryview(data), places, 0, array)
        return episode

    def read(self, windows: Sequence[Window]) -> None:
        reads: list[Read] = []
        packed = []
        for window in windows:
            file, offset, rows, compressed, start, into = window
            for name, array in into.items():
                if (before := self._before[compressed].get(name)) is not None:
                    reads.append((file, array, offset + rows * before + start * self._bytes[name]))
                else:
                    position, count = self._table(name, rows, start, len(array))
                    packed.append((window, array, places := np.empty(count, PLACE)))
                    reads.append((file, places, offset + position))
        _read_all(reads)
        try:
            reads = [
                (w.file, np.empty(x[-1] - x[0], np.uint8), w.offset + x[0]) for w, _, x in packed
            ]
            _read_all(reads)
            decompressor = zstandard.ZstdDecompressor()
            for (window, array, places), (_, data, _) in zip(packed, reads, strict=True):
                _inflate(decompressor, data.data, places - places[0], window.start, array)
        except (zstandard.ZstdError, ValueError, MemoryError):
            raise DmveError("A replay file was damaged. Repeat the command to skip that.") from None

    def _table(self, name: str, rows: int, start: int, length: int) -> tuple[int, int]:
        """Where the table's entries for these rows lie, and how many they are."""
        first, stop = start // BLOCK_ROWS, -(-(start + length) // BLOCK_ROWS)
        earlier = self._pictures.index(name) * -(-rows // BLOCK_ROWS) + first
        return rows * self._before[True]["table"] + PLACE.itemsize * earlier, stop - first + 1


def _inflate(
    decompressor: zstandard.ZstdDecompressor,
    data: memoryview,
    places: Iterable[int],
    start: int,
    into: np.ndarray,
) -> None:
    """Fill `into` with the rows from `start` on, of the blocks between these places."""
    skipped, filled = start % BLOCK_ROWS, 0
    for begin, end in itertools.pairwise(places):
        block = np.frombuffer(decompressor.decompress(data[begin:end]), into.dtype)
        rows = block.reshape(-1, *into.shape[1:])[skipped:][: len(into) - filled]
        into[filled : filled + len(rows)] = rows
        skipped, filled = 0, filled + len(rows)


def _read_all(reads: Sequence[Read]) -> None:
    if sys.platform == "linux":  # What is not in the page cache then comes from disk side by side.
        for file, buffer, position in reads:
            os.posix_fadvise(file.fileno(), position, buffer.nbytes, os.POSIX_FADV_WILLNEED)
    for file, buffer, position in reads:
        if os.preadv(file.fileno(), [buffer.data], position) < buffer.nbytes:
            raise DmveError(f"{file.name!s} was cut short. Repeat the command.")
