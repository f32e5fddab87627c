"""Each seed's mean over a stretch of its curve, and what the seeds say of the methods."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from dmve.experiments.curves import Bins, pool
from dmve.experiments.runs import Run, group
from dmve.experiments.statistics import Interval, difference_interval, mean_interval


def score(run: Run, low: float, high: float) -> float | None:
    """The mean of the points from `low` to `high`, unless the run lacks some or all of them."""
    curve = pool([run], Bins())
    within = (low <= curve.xs) & (curve.xs <= high)
    spacing = np.median(np.diff(curve.xs)) if curve.xs.size > 1 else 0
    stops_short = curve.xs[-1] < high and curve.xs[-1] + spacing <= high
    return float(curve.mean[within].mean()) if within.any() and not stops_short else None


def score_lines(runs: Sequence[Run], low: float, high: float) -> Iterator[str]:
    """A table for each task. Every method is compared with the first that has a score."""
    for task, of_task in sorted(group(runs, lambda run: run.task).items()):
        rows = [(task, "mean (95%)", "minus the first (95%)", "seed: score")]
        first: list[float] = []
        for label, seeds in sorted(group(of_task, lambda run: run.label).items()):
            found = [(run.seed, score(run, low, high)) for run in seeds]
            scores = [value for _, value in found if value is not None]
            mean = _text(mean_interval(scores)) if scores else "-"
            lead = _text(difference_interval(scores, first), "+") if scores and first else "-"
            each = (f"{seed}: {'incomplete' if x is None else f'{x:.5g}'}" for seed, x in found)
            rows.append((f"  {label}", mean, lead, ", ".join(each)))
            first = first or scores
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _text(interval: Interval, sign: str = "") -> str:
    mean, low, high = (f"{value:{sign}.5g}" for value in interval)
    return mean if math.isnan(interval.low) else f"{mean} ({low} to {high})"
