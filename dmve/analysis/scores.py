"""Each seed's mean over a stretch of its curve, and what the seeds say of the methods."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from dmve.analysis.curves import pool
from dmve.analysis.runs import Run, group
from dmve.analysis.statistics import Interval, difference_interval, mean_interval
from dmve.text import aligned


def mean_between(run: Run, low: float, high: float) -> float | None:
    """A seed's score: the mean of its curve from `low` to `high`, if it has points there."""
    curve = pool([run])
    within = (low <= curve.xs) & (curve.xs <= high)
    return float(curve.mean[within].mean()) if within.any() else None


def score(run: Run, low: float, high: float) -> float | None:
    """The same, unless the run stops short of `high` by its longest gap there, or more."""
    xs = np.unique(run.xs)
    spacing = np.diff(xs)[xs[1:] >= low].max(initial=0)
    return None if xs[-1] < high and xs[-1] + spacing <= high else mean_between(run, low, high)


def score_lines(
    runs: Sequence[Run], order: Collection[str], low: float, high: float
) -> Iterator[str]:
    """A table for each task."""
    for task, of_task in sorted(group(runs, lambda run: run.task).items()):
        seeds = group(of_task, lambda run: run.label)
        methods = {
            label: [(run.seed, score(run, low, high)) for run in seeds[label]]
            for label in order
            if label in seeds
        }
        header = (task, "mean (95%)", "minus the first (95%)", "seed: score")
        yield from aligned([header, *_rows(methods)])


def _rows(methods: Mapping[str, Sequence[tuple[str, float | None]]]) -> Iterator[tuple[str, ...]]:
    """Every method is compared with the first that has a score."""
    scores = {label: [x for _, x in seeds if x is not None] for label, seeds in methods.items()}
    style = f"z.{decimals([x for own in scores.values() for x in own])}f"
    first: list[float] = []
    for label, own in scores.items():
        mean = _text(mean_interval(own), style) if own else "-"
        lead = _text(difference_interval(own, first), f"+{style}") if own and first else "-"
        each = (f"{s}: {'incomplete' if x is None else f'{x:{style}}'}" for s, x in methods[label])
        yield f"  {label}", mean, lead, ", ".join(each)
        first = first or own


def decimals(scores: Sequence[float]) -> int:
    """Three digits of the scores' range: image losses differ only from their fifth digit on."""
    spread = (np.ptp(scores) or abs(scores[0])) if scores else 0
    return min(max(2 - math.floor(math.log10(spread or 1)), 0), 12)


def _text(interval: Interval, style: str) -> str:
    mean, low, high = (f"{value:{style}}" for value in interval)
    return mean if math.isnan(interval.low) else f"{mean} ({low} to {high})"
