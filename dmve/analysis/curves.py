"""From runs to curves: bins within each seed, then the mean and deviation across seeds."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dmve.analysis.runs import STEP, Run
from dmve.errors import DmveError

AUTOMATIC_BINS = 50
FORMULA = re.compile(r"'*\s*[=+@-]")


@dataclass(frozen=True)
class Curve:
    task: str
    method: str
    label: str
    xs: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    seeds: np.ndarray  # How many seeds have a value at each x.


def pool(runs: Sequence[Run], width: float = 0) -> Curve:
    """The curve of one method's seeds. Each counts once in a bin, however many points it has.

    A bin is (end - width, end], and its point stands at the mean x of what it holds.
    """
    per_seed = []
    for run in runs:
        xs, ys, *_ = _moments(run.xs, run.xs, run.ys)
        # Without the rounding, 2.1 / 0.3 would be just above 7 and fall in the next bin.
        bins = np.ceil(np.round(xs / width, 9)) if width else xs
        per_seed.append([np.unique(bins), *_moments(bins, xs, ys)[:2]])
    first = runs[0]
    return Curve(first.task, first.method, first.label, *_moments(*np.concatenate(per_seed, 1)))


def _moments(bins: np.ndarray, xs: np.ndarray, ys: np.ndarray) -> tuple[np.ndarray, ...]:
    """For each bin the mean x, and the mean, the standard deviation and the count of its ys."""
    _, first, index, count = np.unique(bins, True, True, True)

    def mean(values: np.ndarray) -> np.ndarray:  # Equal values keep their last digit this way.
        return values[first] + np.bincount(index, values - values[first][index]) / count

    return mean(xs), mean(ys), np.sqrt(mean((ys - mean(ys)[index]) ** 2)), count


def smoothed(run: Run, width: float) -> Run:
    """Each point as the mean of those within half of `width`, or as near as the run's end is."""
    curve = pool([run])
    xs, sums = curve.xs, np.cumsum([0, *(curve.mean - curve.mean[0])])
    reach = np.minimum(
        width / 2, np.minimum(xs - xs[0], xs[-1] - xs)
    )  # Even, so that it has no lag.
    first, stop = np.searchsorted(xs, xs - reach), np.searchsorted(xs, xs + reach, "right")
    return replace(run, xs=xs, ys=curve.mean[0] + (sums[stop] - sums[first]) / (stop - first))


def published_spacing(seeds: Sequence[Run]) -> float:
    """That of a published series whose points fill one even grid, but for a few holes. Else 0."""
    gaps = np.concatenate([np.diff(run.xs) for run in seeds])
    if not (seeds[0].published and gaps.size and gaps.min() > 0):
        return 0
    on_grid = not any(((run.xs - seeds[0].xs[0]) % gaps.min()).any() for run in seeds)
    return gaps.min() if on_grid and gaps.mean() < 1.5 * gaps.min() else 0


def automatic_width(seeds: Sequence[Run]) -> float:
    """No bins where seeds share evenly spread xs; otherwise a round width that averages them."""
    gaps = np.concatenate([np.diff(np.unique(run.xs)) for run in seeds])
    # Episodes of parallel environments end in bursts, and each is a point of its own.
    in_bursts = gaps.size > AUTOMATIC_BINS and gaps.mean() > 2 * np.median(gaps)
    if published_spacing(seeds) or (_share_xs(seeds) and not in_bursts):
        return 0
    spacing = np.median(gaps) if gaps.size else 0
    least = max(spacing, max(np.abs(run.xs).max() for run in seeds) / AUTOMATIC_BINS)
    decade = 10.0 ** math.floor(math.log10(least))
    return next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= least)


def _share_xs(seeds: Sequence[Run]) -> bool:
    points = [set(run.xs.tolist()) for run in seeds]
    return max(points, key=len) == set().union(*points)


def write_csv(curves: Iterable[Curve], path: Path, xaxis: str = STEP) -> None:
    rows = (
        [as_text(curve.task), as_text(curve.label), *(f"{number:.12g}" for number in numbers)]
        for curve in curves
        for numbers in zip(curve.xs, curve.mean, curve.std, curve.seeds, strict=True)
    )
    write_rows(path, ["task", "method", as_text(xaxis), "mean", "std", "seeds"], rows)


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Replaces only a table of its own kind: a user's data may have the same name."""
    old_header = path.read_bytes().splitlines()[:1] if path.exists() else []
    # The first columns' names may vary, as with --xaxis.
    if old_header and not old_header[0].endswith(",".join(header[3:]).encode()):
        raise DmveError(f"{path} holds other data than would go there. Choose another --outdir.")
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])


def as_text(cell: str) -> str:
    """Keep a spreadsheet from running a name as a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell
