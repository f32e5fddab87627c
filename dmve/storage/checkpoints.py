"""Checkpoints: what they hold, and under which keys, in .npz files that are replaced atomically."""

import dataclasses
import json
import logging
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dmve.envs.spaces import Arrays
from dmve.errors import DmveError
from dmve.storage.atomic import atomic_write

log = logging.getLogger(__name__)

# A field's name is its key in the file. The entries of a dictionary are `field/name`.


@dataclasses.dataclass
class Model:
    """All that acting needs."""

    weight: Arrays
    moments: np.ndarray  # Row count, mean and summed squared deviation of each unit.


@dataclasses.dataclass
class Learning(Model):
    mean: Arrays  # The optimizers' two moments of each weight's gradient.
    square: Arrays
    applied: np.ndarray
    skipped: np.ndarray
    skipped_in_a_row: np.ndarray
    loss_scale: Arrays  # By optimizer, under float16.
    total: Arrays  # Sums of the metrics not yet logged.
    carried: Arrays  # The last state of each sequence of the last batch, under `carry_state`.


@dataclasses.dataclass
class Best(Model):
    """The agent at its best evaluation."""

    score: np.ndarray
    step: np.ndarray


@dataclasses.dataclass
class Collection:
    counts: np.ndarray  # The steps taken and the episodes begun.
    memory: Arrays
    actions: Arrays  # By environment, those of its open episode.
    origin: Arrays  # Likewise, its seed and a checksum of its last row.


@dataclasses.dataclass
class Counters:
    updates: int = 0
    episodes: int = 0
    stored_steps: int = 0
    logged_at: int = -1  # The step of the last row of training metrics.
    evaluated_at: int = -1  # The step of the last whole evaluation.
    test_returns: list[float] = dataclasses.field(default_factory=list)  # Of the one under way.
    elapsed: float = 0  # Seconds.
    largest_reward: float | None = None  # In magnitude. The first release did not keep it.
    warned_of_runaway: bool = False
    test_successes: float = 0  # Of the evaluation under way.
    reports_success: bool = False  # Whether any episode has.
    imported: int = 0  # The dataset's episodes so far, and their steps.
    imported_steps: int = 0
    dataset_count: int = 0
    is_imported: bool = False


@dataclasses.dataclass
class Checkpoint:
    learning: Learning
    collection: Collection
    counters: Counters
    replay: np.ndarray  # Its index.
    log_sizes: np.ndarray
    windows: np.ndarray | None  # Of the last batch.
    best: Best | None  # Kept here too, so that it goes back with the log when work is redone.

    def to_arrays(self) -> Arrays:
        counters = np.array(json.dumps(dataclasses.asdict(self.counters)))
        arrays = {"counters": counters, "replay": self.replay, "log_sizes": self.log_sizes}
        arrays |= {} if self.windows is None else {"windows": self.windows}
        arrays |= prefixed("best", _flat(self.best)) if self.best else {}
        return arrays | _flat(self.learning) | prefixed("collector", _flat(self.collection))

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Checkpoint":
        return cls(
            _nested(Learning, arrays),
            _nested(Collection, section(arrays, "collector")),
            Counters(**json.loads(arrays["counters"].item())),
            arrays["replay"],
            arrays["log_sizes"],
            arrays.get("windows"),
            _nested(Best, section(arrays, "best")) if "best/score" in arrays else None,
        )


def section(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays named `prefix/...`, without the prefix."""
    return {
        k.removeprefix(f"{prefix}/"): v for k, v in arrays.items() if k.startswith(f"{prefix}/")
    }


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def _flat(record: Any) -> Arrays:
    arrays: Arrays = {}
    for name, value in vars(record).items():
        arrays |= prefixed(name, value) if isinstance(value, dict) else {name: value}
    return arrays


def _nested(kind: Any, arrays: Arrays) -> Any:
    fields = dataclasses.fields(kind)
    return kind(*(section(arrays, f.name) if f.type == Arrays else arrays[f.name] for f in fields))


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

    def save(self, checkpoint: Checkpoint) -> None:
        # A damaged checkpoint must not displace the good one before it.
        backup = None if self._latest_is_damaged else self.previous
        with atomic_write(self.latest, backup) as file:
            np.savez(file, allow_pickle=False, **checkpoint.to_arrays())
        self._latest_is_damaged = False

    def load(self) -> Checkpoint:
        if (arrays := read(self.latest, "counters")) is not None:
            return Checkpoint.from_arrays(arrays)
        self._latest_is_damaged = self.latest.exists()
        if (arrays := read(self.previous, "counters")) is None:
            raise DmveError(
                f"{self.folder} has no readable checkpoint. Restore one from a backup, or train "
                "afresh with another --logdir. best.npz can be evaluated, but not resumed."
            )
        state = "damaged" if self._latest_is_damaged else "missing"
        log.warning("%s is %s. Falling back to %s.", self.latest, state, self.previous.name)
        return Checkpoint.from_arrays(arrays)

    def clear(self) -> None:
        for path in (self.latest, self.previous):
            path.unlink(missing_ok=True)

    def save_best(self, best: Best) -> None:
        with atomic_write(self.best) as file:
            np.savez(file, allow_pickle=False, **_flat(best))

    def restore_best(self, saved: Checkpoint) -> Best | None:
        """Put best.npz back as it was at this checkpoint."""
        if saved.best:
            self.save_best(saved.best)
            return saved.best
        if saved.counters.evaluated_at < 0:
            self.best.unlink(missing_ok=True)
        arrays = read(self.best)  # The first release kept it only there.
        return _nested(Best, arrays) if arrays else None

    def load_model(self, which: str) -> Model:
        if which not in ("latest", "best"):
            raise DmveError(f"checkpoint must be latest or best, not {which!r}.")
        if which == "latest":
            return self.load().learning
        if (arrays := read(self.best)) is None:
            cause = "is damaged" if self.best.exists() else "is missing: the first test writes it"
            raise DmveError(f"{self.best} {cause}. Use the latest checkpoint.")
        return _nested(Model, arrays)
