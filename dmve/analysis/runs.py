"""What the readers return, and the names under which runs may be compared."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

import numpy as np

STEP, TIME, RETURN = "step", "time", "test/return"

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


def task_key(name: str) -> str:
    """The same for every spelling of a task: dmc_cup_catch, Ball In Cup Catch, cup-catch."""
    words = re.sub(r"[\W_]+", " ", name.lower()).strip()
    words = re.sub(r"^gym ", "", words)
    words = re.sub(r"^(dmc|dm control|atari|ale) (.*?)( v\d+)?$", r"\2", words)
    return re.sub(r"noframeskipv\d$", "", words.replace(" ", "")).replace("ballincup", "cup")


def task_names(spellings: Iterable[str]) -> dict[str, str]:
    """Each spelling's common name: the one in the style of --task, if there is one."""

    def rank(name: str) -> tuple[bool, str]:
        return not name.startswith(("dmc_", "atari_", "gym_")), name

    tasks = group(set(spellings), task_key).values()
    return {name: min(names, key=rank) for names in tasks for name in names}


def tell_apart(runs: Iterable[Run]) -> list[Run]:
    """Give runs that share a method name, but not a source or settings, different labels."""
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
    """Nothing for a lone source; otherwise the shortest end of each path that is unique."""
    sources = {run.source for run in runs}
    if len(sources) == 1:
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
