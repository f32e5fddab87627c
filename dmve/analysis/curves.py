"""From runs to curves: bins within each seed, then the mean and deviation across seeds."""

import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dmve.analysis.runs import STEP, Run, group

AUTOMATIC_BINS = 50


@dataclass(frozen=True)
class Bins:
    """Intervals (end - width, end], one of which ends at `origin`. Width 0 leaves points be."""

    width: float = 0
    origin: float = 0

    def ends(self, xs: np.ndarray) -> np.ndarray:
        if not self.width:
            return xs
        # Without the rounding, 2.1 / 0.3 would be just above 7 and fall in the next bin.
        return self.origin + self.width * np.ceil(np.round((xs - self.origin) / self.width, 9))


@dataclass(frozen=True)
class Curve:
    task: str
    method: str
    label: str
    xs: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    seeds: np.ndarray  # How many seeds have a value at each x.


def pool(runs: Sequence[Run], bins: Bins) -> Curve:
    """The curve of one method's seeds. Each counts once in a bin, however many points it has."""
    per_seed = [_moments(bins.ends(run.xs), run.ys)[:2] for run in runs]
    xs, ys = np.concatenate(per_seed, axis=1)
    return Curve(runs[0].task, runs[0].method, runs[0].label, *_moments(xs, ys))


def _moments(xs: np.ndarray, ys: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each distinct x, with the mean, the standard deviation and the count of its ys."""
    distinct, index, count = np.unique(xs, return_inverse=True, return_counts=True)
    mean = np.bincount(index, ys) / count
    return distinct, mean, np.sqrt(np.bincount(index, (ys - mean[index]) ** 2) / count), count


def task_curves(runs: Sequence[Run], width: float | None) -> tuple[list[Curve], Bins]:
    """One task's curves, and the bins given to those that were not published in bins."""
    methods = group(runs, lambda run: run.label)
    own = {label: bins for label, seeds in methods.items() if (bins := published_bins(seeds))}
    if own:
        shared = max(own.values(), key=lambda bins: bins.width)
    else:
        shared = Bins(automatic_width(list(methods.values())) if width is None else width)
    labels = sorted(methods)
    return [pool(methods[name], Bins() if name in own else shared) for name in labels], shared


def published_bins(seeds: Sequence[Run]) -> Bins | None:
    """The bins of a published series whose points fill one even grid, but for a few holes."""
    gaps = np.concatenate([np.diff(run.xs) for run in seeds])
    if not (seeds[0].published and gaps.size and gaps.min() > 0):
        return None
    bins = Bins(gaps.min(), seeds[0].xs[0])
    on_grid = all(np.array_equal(bins.ends(run.xs), run.xs) for run in seeds)
    return bins if on_grid and gaps.mean() < 1.5 * bins.width else None


def automatic_width(methods: Sequence[Sequence[Run]]) -> float:
    """No bins where seeds share their xs; otherwise a round width that lets them be averaged."""
    if all(_share_xs(seeds) for seeds in methods):
        return 0
    points = [np.unique(run.xs) for seeds in methods for run in seeds]
    spacing = max((np.median(np.diff(xs)) for xs in points if xs.size > 1), default=0)
    least = max(spacing, max(np.abs(xs).max() for xs in points) / AUTOMATIC_BINS)
    decade = 10.0 ** math.floor(math.log10(least))
    return next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least)


def _share_xs(seeds: Sequence[Run]) -> bool:
    points = [set(run.xs.tolist()) for run in seeds]
    return max(points, key=len) == set().union(*points)


def write_csv(curves: Iterable[Curve], path: Path, xaxis: str = STEP) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["task", "method", as_text(xaxis), "mean", "std", "seeds"])
        for curve in curves:
            names = [as_text(curve.task), as_text(curve.label)]
            for numbers in zip(curve.xs, curve.mean, curve.std, curve.seeds, strict=True):
                writer.writerow([*names, *(f"{number:.12g}" for number in numbers)])


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
