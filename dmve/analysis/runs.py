"""What the readers return, and the names under which runs may be compared."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

STEP, TIME, RETURN = "step", "time", "test/return"
ORIGIN = ("command", "commit", "hardware", "settings")

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Run:
    """One seed's points for one metric. It may have none; its notes then say why."""

    task: str
    method: str
    seed: str
    source: Path  # The file, or the root of the tree of run folders.
    xs: np.ndarray
    ys: np.ndarray
    settings: Mapping[str, str] = field(default_factory=dict)
    published: bool = False
    variant: str = ""  # What sets it apart from other runs that have the same method name.
    notes: tuple[str, ...] = ()
    folder: Path | None = None
    code: Sequence[Mapping[str, str]] = ()  # The digests of its modules at each start.
    origin: Mapping[str, str] = field(default_factory=dict)  # A table's cells under ORIGIN.

    @property
    def label(self) -> str:
        return f"{self.method} ({self.variant})" if self.variant else self.method


@dataclass(frozen=True)
class Baseline:
    """A final score without a curve."""

    task: str
    method: str
    score: float


def group(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def drop_gaps(run: Run) -> Run:
    """The run without its NaN and infinite points."""
    finite = np.isfinite(run.xs) & np.isfinite(run.ys)
    if finite.all():
        return run
    note = f"ignored {np.sum(~finite)} of {finite.size} values, which are not finite numbers"
    return replace(run, xs=run.xs[finite], ys=run.ys[finite], notes=(*run.notes, note))


def survivors(steps: np.ndarray) -> np.ndarray:
    """Which rows of a log still count: going back to a step replaces all rows from that step on."""
    resumed_at = np.where(np.diff(steps) < 0, steps[1:], np.inf)
    earliest_later = np.minimum.accumulate(np.append(resumed_at, np.inf)[::-1])[::-1]
    return steps < earliest_later


def without_copies(runs: Iterable[Run]) -> list[Run]:
    """One run for each that was copied, finished or not. Its notes name the copies."""
    kept = []
    for namesakes in group(runs, lambda run: (run.task, run.method, run.seed)).values():
        originals: list[Run] = []
        for run in sorted(namesakes, key=lambda run: -run.xs.size):
            index = next((i for i, x in enumerate(originals) if _is_copy(run, x)), None)
            if index is None:
                originals.append(run)
            else:
                note = f"{run.folder or run.source} repeats it, and is not counted"
                originals[index] = replace(originals[index], notes=(*originals[index].notes, note))
        kept += originals
    return kept


def _is_copy(run: Run, original: Run) -> bool:
    size = run.xs.size
    return (
        size > 0
        and (run.source, run.settings) == (original.source, original.settings)
        and np.array_equal([run.xs, run.ys], [original.xs[:size], original.ys[:size]])
    )


def tell_apart(runs: Iterable[Run]) -> list[Run]:
    """Give runs that share a task and a method name, but not a source or settings, other labels."""
    result = []
    for namesakes in group(runs, lambda run: run.method).values():
        sources = _source_names(namesakes)
        settings = _differing_settings(namesakes)
        configured = {(run.task, run.source) for run in namesakes if run.settings}
        for run in namesakes:
            if run.settings:
                words = [f"{name}={run.settings.get(name, '?')}" for name in settings]
            else:
                words = ["no config.yaml"] if (run.task, run.source) in configured else []
            result.append(replace(run, variant=", ".join([*sources[run.source], *words])))
    return result


def _source_names(runs: list[Run]) -> dict[Path, list[str]]:
    """Nothing if each task has one source; otherwise the shortest unique end of each path."""
    sources = {run.source for run in runs}
    if len({(run.task, run.source) for run in runs}) == len({run.task for run in runs}):
        return {source: [] for source in sources}
    length = 1
    while len({source.parts[-length:] for source in sources}) < len(sources):
        length += 1
    return {source: [Path(*source.parts[-length:]).as_posix()] for source in sources}


def _differing_settings(runs: list[Run]) -> list[str]:
    """The settings that differ among runs that would otherwise be pooled."""
    runs = [run for run in runs if run.settings]
    return sorted(
        {
            name
            for pool in group(runs, lambda run: (run.task, run.source)).values()
            for name in {name for run in pool for name in run.settings}
            if len({run.settings.get(name) for run in pool}) > 1
        }
    )
