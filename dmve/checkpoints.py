"""Checkpoints: named arrays in .npz files, replaced atomically."""

import contextlib
import logging
import os
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from dmve.errors import DmveError
from dmve.spaces import Arrays

log = logging.getLogger(__name__)


@contextlib.contextmanager
def atomic_write(path: Path, backup: Path | None = None) -> Iterator[BinaryIO]:
    """A file that takes `path`'s place once it is whole and on disk. The old one may be kept."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if backup and path.exists():
            path.replace(backup)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def read(path: Path, needed: str = "moments") -> Arrays | None:
    """The arrays, or None if the file is missing, fails its checksums or lacks `needed`."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return None
        with np.load(path, allow_pickle=False) as arrays:
            return dict(arrays) if needed in arrays else None
    except PermissionError:
        raise
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile):
        return None


class Checkpoints:
    def __init__(self, folder: Path):
        self.folder = folder
        self.latest, self.previous, self.best = (
            folder / f"{name}.npz" for name in ("latest", "previous", "best")
        )
        self._latest_is_damaged = False

    def exist(self) -> bool:
        return self.latest.exists() or self.previous.exists()

    def save(self, arrays: Arrays) -> None:
        # A damaged checkpoint must not displace the good one before it.
        backup = None if self._latest_is_damaged else self.previous
        with atomic_write(self.latest, backup) as file:
            np.savez(file, allow_pickle=False, **arrays)
        self._latest_is_damaged = False

    def load(self) -> Arrays:
        if (arrays := read(self.latest, "counters")) is not None:
            return arrays
        self._latest_is_damaged = self.latest.exists()
        if (arrays := read(self.previous, "counters")) is None:
            raise DmveError(
                f"{self.folder} has no readable checkpoint. Restore one from a backup, or train "
                "afresh with another --logdir. best.npz can be evaluated, but not resumed."
            )
        state = "damaged" if self._latest_is_damaged else "missing"
        log.warning("%s is %s. Falling back to %s.", self.latest, state, self.previous.name)
        return arrays

    def save_best(self, arrays: Arrays, score: float, step: int) -> None:
        with atomic_write(self.best) as file:
            np.savez(file, allow_pickle=False, score=score, step=step, **arrays)

    def load_best(self) -> Arrays:
        if (arrays := read(self.best)) is None:
            cause = "is damaged" if self.best.exists() else "is missing: the first test writes it"
            raise DmveError(f"{self.best} {cause}. Use the latest checkpoint.")
        return arrays

    def best_score(self) -> float:
        return float((read(self.best) or {}).get("score", -np.inf))
