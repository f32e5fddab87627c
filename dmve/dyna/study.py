"""Tunes each agent's settings on some seeds, and measures the winners on others."""

import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple

from dmve.analysis.runs import group
from dmve.dyna.workers import Workers
from dmve.errors import DmveError

FIRST_TUNING_SEED = 1_000_000  # Reported seeds count from 0.
TUNING_SHARES = (1 / 16, 1 / 8, 1 / 4)  # Seeds by round, against the number reported.
MAX_RUNS = 500_000


class Trial(NamedTuple):
    """An agent with all its settings. Those that do not apply to it are None, or length 0."""

    agent: str
    side: int | None
    length: int
    step_size: float
    kappa: float | None = None
    bins: int | None = None


class Outcome(NamedTuple):
    score: float
    curve: tuple[float, ...] = ()
    diverged: bool = False
    dropped: float = 0.0  # The share of the budget.


class Study(NamedTuple):
    trials: list[Trial]
    seeds: dict[int | None, int]  # How many to report, by side.
    run: Callable[[Trial, int], Outcome]


Scores = dict[Trial, list[float]]


class Results(NamedTuple):
    tuning: Scores
    reported: dict[Trial, list[Outcome]]  # Each length's tuned trial, by seed.
    best: list[Trial]  # Each agent's tuned length, at each side.

    def scores(self, trial: Trial) -> list[float]:
        return [outcome.score for outcome in self.reported[trial]]


def check_size(trials: int, seeds: int) -> None:
    if trials * seeds > MAX_RUNS:
        raise DmveError(
            f"{trials:,} settings with {seeds:,} seeds exceed the limit of {MAX_RUNS:,} runs. "
            "Ask for fewer seeds or settings."
        )


def conduct(study: Study, workers: Workers) -> Results:
    tuning: Scores = {}
    rivals = group(study.trials, attrgetter("agent", "side"))
    races = list(group(study.trials, attrgetter("agent", "side", "length")).values())
    # Successive halving: each round doubles the seeds and keeps the better half of each race.
    for number, share in enumerate(TUNING_SHARES, start=1):
        seeds = {}
        for trial in itertools.chain(*races):
            if len(rivals[trial.agent, trial.side]) > 1:
                done = len(tuning.setdefault(trial, []))
                due = math.ceil(share * max(study.seeds[trial.side], 1 / TUNING_SHARES[0]))
                seeds[trial] = range(FIRST_TUNING_SEED + done, FIRST_TUNING_SEED + due)
        title = f"Tuning {number}/{len(TUNING_SHARES)}"
        for trial, outcomes in _measure(study, seeds, workers, title).items():
            tuning[trial] += [outcome.score for outcome in outcomes]
        races = [_top(race, max(2, len(race) // 2), tuning) for race in races]

    seeds = {trial: range(study.seeds[trial.side]) for trial in _winners(races, tuning)}
    reported = _measure(study, seeds, workers, "Reporting")
    best = _winners(group(reported, attrgetter("agent", "side")).values(), tuning)
    return Results(tuning, reported, best)


def _measure(
    study: Study, seeds: dict[Trial, range], workers: Workers, title: str
) -> dict[Trial, list[Outcome]]:
    jobs = [functools.partial(study.run, trial, seed) for trial in seeds for seed in seeds[trial]]
    outcomes = iter(workers.run(jobs, title))
    return {trial: [next(outcomes) for _ in seeds[trial]] for trial in seeds}


def _top(race: list[Trial], count: int, tuning: Scores) -> list[Trial]:
    if len(race) <= count:
        return race
    return sorted(race, key=lambda trial: -statistics.fmean(tuning[trial]))[:count]


def _winners(races: Iterable[list[Trial]], tuning: Scores) -> list[Trial]:
    return [_top(race, 1, tuning)[0] for race in races]
