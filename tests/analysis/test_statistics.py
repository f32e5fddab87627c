import math

import numpy as np
import pytest
from scipy import stats

from dmve.analysis.statistics import (
    contrast_interval,
    difference_interval,
    improvement_interval,
    interquartile_mean,
    iqm_interval,
    mean_interval,
)


def test_mean_interval_on_worked_numbers():
    margin = 4.302653 / math.sqrt(3)  # t at 2 degrees of freedom, and a deviation of 1.
    assert mean_interval([1, 2, 3]) == pytest.approx((2, 2 - margin, 2 + margin), abs=1e-6)


def test_difference_is_welchs():
    a, b = [1, 2, 4], [2, 5, 9, 1, 20]
    expected = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert difference_interval(a, b)[1:] == pytest.approx(tuple(expected))


def test_a_contrast_covers_the_truth_95_times_in_100():
    random = np.random.default_rng(0)
    weights, spreads = (1, -1, -1, 1), (1, 2, 3, 4)
    intervals = [
        contrast_interval(
            [(w, random.normal(7, s, 5)) for w, s in zip(weights, spreads, strict=True)]
        )
        for _ in range(2000)
    ]
    assert np.mean([low < 0 < high for _, low, high in intervals]) == pytest.approx(0.95, abs=0.015)


def test_one_seed_gives_no_bounds_and_equal_seeds_give_a_point():
    for mean, low, high in (mean_interval([3]), iqm_interval([[3], [3, 3]])):
        assert mean == 3 and math.isnan(low) and math.isnan(high)
    assert mean_interval([3, 3]) == (3, 3, 3)


@pytest.mark.parametrize("size", range(1, 10))
def test_interquartile_mean_is_the_quarter_trimmed_mean(size):
    values = np.random.default_rng(size).normal(size=size)
    assert interquartile_mean(values) == pytest.approx(stats.trim_mean(values, 0.25))


def test_the_bootstrap_redraws_within_tasks_only():
    assert iqm_interval([[0, 0], [100, 100]]) == (50, 50, 50)
    mean, low, high = iqm_interval([[0, 10, 20], [100, 110, 120]])
    assert 40 < low < mean == 60 < high < 80


@pytest.mark.parametrize(("tasks", "seeds"), [(1, 2), (1, 3), (4, 2), (4, 5)])
def test_intervals_across_tasks_hold_the_truth_with_few_seeds(tasks, seeds):
    studies = np.random.default_rng(0).normal(size=(300, 2, tasks, seeds))
    means = [iqm_interval(ours, 200) for ours, _ in studies]
    chances = [improvement_interval(ours + 1, theirs) for ours, theirs in studies]
    for intervals, truth in (means, 0), (chances, stats.norm.cdf(1 / math.sqrt(2))):
        assert 0.87 < np.mean([low <= truth <= high for _, low, high in intervals]) < 0.995


def test_one_pair_of_runs_gives_wilsons_interval():
    wilson = stats.binomtest(1, 1).proportion_ci(method="wilson")
    assert improvement_interval([[2]], [[1]]) == pytest.approx((1, *wilson), abs=1e-4)
