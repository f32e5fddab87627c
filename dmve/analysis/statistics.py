"""Estimates over seeds, each with a 95% interval."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

CONFIDENCE = 0.95


class Interval(NamedTuple):
    """An estimate and its bounds. The bounds are NaN when there are too few seeds for them."""

    mean: float
    low: float
    high: float


def mean_interval(values: ArrayLike) -> Interval:
    """The mean, with Student's t interval."""
    return contrast_interval([(1, values)])


def difference_interval(a: ArrayLike, b: ArrayLike) -> Interval:
    """mean(a) - mean(b) for independent samples, with Welch's interval."""
    return contrast_interval([(1, a), (-1, b)])


def contrast_interval(terms: Sequence[tuple[float, ArrayLike]]) -> Interval:
    """The sum of weight * mean(sample) over independent samples, by Welch and Satterthwaite."""
    samples = [weight * np.asarray(values, float) for weight, values in terms]
    mean = float(sum(sample.mean() for sample in samples))
    sizes = np.array([sample.size for sample in samples])
    if sizes.min() < 2:
        return Interval(mean, math.nan, math.nan)
    variances = np.array([sample.var(ddof=1) for sample in samples]) / sizes
    if not variances.any():
        return Interval(mean, mean, mean)
    degrees = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    margin = float(stdtrit(degrees, (1 + CONFIDENCE) / 2) * np.sqrt(variances.sum()))
    return Interval(mean, mean - margin, mean + margin)


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean of the last axis without its lowest and highest quarters."""
    ordered = np.sort(np.asarray(values, float))
    size = ordered.shape[-1]
    return ordered[..., size // 4 : size - size // 4].mean(-1)


def iqm_interval(tasks: Sequence[ArrayLike], resamples: int = 10_000, seed: int = 0) -> Interval:
    """The interquartile mean of all scores, with a bootstrap that redraws seeds within each task.

    This is the stratified percentile bootstrap of Agarwal et al. (2021).
    """
    return _bootstrap(lambda *x: interquartile_mean(np.concatenate(x, -1)), tasks, resamples, seed)


def improvement_interval(ours: Sequence[ArrayLike], theirs: Sequence[ArrayLike]) -> Interval:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half."""

    def chance(*samples: np.ndarray) -> np.ndarray:
        pairs = zip(samples[: len(ours)], samples[len(ours) :], strict=True)
        signs = [np.sign(a[..., :, None] - b[..., None, :]).mean((-2, -1)) for a, b in pairs]
        return (1 + np.mean(signs, 0)) / 2

    return _bootstrap(chance, [*ours, *theirs], 2000, 0)


def _bootstrap(statistic: Callable, strata: Sequence[ArrayLike], count: int, seed: int) -> Interval:
    samples = [np.asarray(scores, float) for scores in strata]
    estimate = float(statistic(*samples))
    if min(sample.size for sample in samples) < 2:
        return Interval(estimate, math.nan, math.nan)
    random, tail = np.random.default_rng(seed), (1 - CONFIDENCE) / 2
    draws = [random.choice(sample, (count, sample.size)) for sample in samples]
    low, high = np.quantile(statistic(*draws), [tail, 1 - tail])
    return Interval(estimate, float(low), float(high))


def interval_margins(std: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Half of Student's t interval, from population deviations. It is 0 for a single seed."""
    degrees = np.maximum(counts - 1, 1)
    return stdtrit(degrees, (1 + CONFIDENCE) / 2) * std / np.sqrt(degrees)
