"""Estimates over seeds, each with a 95% interval."""

import math
from collections.abc import Sequence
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
    samples = [np.asarray(scores, float) for scores in tasks]
    estimate = float(interquartile_mean(np.concatenate(samples)))
    if min(sample.size for sample in samples) < 2:
        return Interval(estimate, math.nan, math.nan)
    random = np.random.default_rng(seed)
    draws = np.hstack([random.choice(sample, (resamples, sample.size)) for sample in samples])
    tail = (1 - CONFIDENCE) / 2
    low, high = np.quantile(interquartile_mean(draws), [tail, 1 - tail])
    return Interval(estimate, float(low), float(high))
