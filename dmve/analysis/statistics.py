"""Estimates over seeds, each with a 95% interval."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

UPPER = 0.975  # The quantile at the top of a 95% interval.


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
    margin = float(stdtrit(degrees, UPPER) * np.sqrt(variances.sum()))
    return Interval(mean, mean - margin, mean + margin)


def interquartile_mean(values: ArrayLike) -> np.ndarray:
    """The mean of the last axis without its lowest and highest quarters."""
    ordered = np.sort(np.asarray(values, float))
    size = ordered.shape[-1]
    return ordered[..., size // 4 : size - size // 4].mean(-1)


def iqm_interval(tasks: Sequence[ArrayLike], resamples: int = 10_000, seed: int = 0) -> Interval:
    """The interquartile mean of all scores, with a bootstrap that redraws seeds within each task.

    This is the stratified percentile bootstrap of Agarwal et al. (2021). With few seeds that is
    too narrow, so it is widened as Student's interval is over the normal one.
    """
    samples = [np.asarray(scores, float) for scores in tasks]
    estimate = float(interquartile_mean(np.concatenate(samples)))
    if min(sample.size for sample in samples) < 2:
        return Interval(estimate, math.nan, math.nan)
    random = np.random.default_rng(seed)
    draws = np.hstack([random.choice(sample, (resamples, sample.size)) for sample in samples])
    offsets = np.quantile(interquartile_mean(draws), [1 - UPPER, UPPER]) - estimate
    count, degrees = draws.shape[1], draws.shape[1] - len(samples)
    widening = math.sqrt(count / degrees) * stdtrit(degrees, UPPER) / ndtri(UPPER)
    return Interval(estimate, *(estimate + widening * offsets).tolist())


def improvement_interval(ours: Sequence[ArrayLike], theirs: Sequence[ArrayLike]) -> Interval:
    """The chance that a run of ours beats one of theirs on a random task. A tie counts half.

    The interval is a score interval under Hanley and McNeil's model of the variance. A bootstrap
    would claim certainty whenever a few runs of one method all beat those of the other.
    """
    signs = [np.sign(np.subtract.outer(a, b)) for a, b in zip(ours, theirs, strict=True)]
    estimate = float(1 + np.mean([pairs.mean() for pairs in signs])) / 2
    chance = np.linspace(0, 1, 10_001)
    # The correlations between two pairs that share a run of ours, and of theirs, averaged.
    correlation = ((1 - chance) / (2 - chance) + chance / (1 + chance)) / 2
    shares = sum((1 + (sum(pairs.shape) - 2) * correlation) / pairs.size for pairs in signs)
    deviation = np.sqrt(chance * (1 - chance) * shares) / len(signs)
    plausible = chance[np.abs(estimate - chance) <= ndtri(UPPER) * deviation]
    return Interval(estimate, float(plausible[0]), float(plausible[-1]))


def interval_margins(std: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Half of Student's t interval, from population deviations. It is 0 for a single seed."""
    degrees = np.maximum(counts - 1, 1)
    return stdtrit(degrees, UPPER) * std / np.sqrt(degrees)
