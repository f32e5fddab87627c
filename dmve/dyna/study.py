"""Tunes each agent's settings on some seeds, and measures the winners on others."""

import collections
import functools
import math
import statistics
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from dmve.dyna.workers import Workers
from dmve.errors import DmveError

FIRST_TUNING_SEED = 1_000_000  # Reported seeds count from 0.
MAX_RUNS = 500_000

Key = TypeVar("Key", bound=Hashable)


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


class Results(NamedTuple):
    tuning: dict[Trial, list[float]]
    reported: dict[Trial, list[Outcome]]  # Each length's tuned trial, by seed.
    best: list[Trial]  # Each agent's tuned length, at each side.

    def scores(self, trial: Trial) -> list[float]:
        return [outcome.score for outcome in self.reported[trial]]


def group(trials: Iterable[Trial], key: Callable[[Trial], Key]) -> dict[Key, list[Trial]]:
    groups = collections.defaultdict(list)
    for trial in trials:
        groups[key(trial)].append(trial)
    return dict(groups)


def check_size(trials: int, seeds: int) -> None:
    if trials * seeds > MAX_RUNS:
        raise DmveError(
            f"{trials:,} settings with {seeds:,} seeds exceed the limit of {MAX_RUNS:,} runs. "
            "Ask for fewer seeds or settings."
        )


def conduct(study: Study, workers: Workers) -> Results:
    tuning: dict[Trial, list[float]] = collections.defaultdict(list)

    def measure(seeds: dict[Trial, range], title: str) -> dict[Trial, list[Outcome]]:
        jobs = [
            functools.partial(study.run, trial, seed) for trial in seeds for seed in seeds[trial]
        ]
        outcomes = iter(workers.run(jobs, title))
        return {trial: [next(outcomes) for _ in seeds[trial]] for trial in seeds}

    def top(trials: Sequence[Trial], count: int) -> list[Trial]:
        if len(trials) <= count:
            return list(trials)
        return sorted(trials, key=lambda trial: -statistics.fmean(tuning[trial]))[:count]

    # Successive halving: each round doubles the seeds and keeps the better half of each length.
    rivals = group(study.trials, lambda trial: (trial.agent, trial.side))
    races = list(
        group(study.trials, lambda trial: (trial.agent, trial.side, trial.length)).values()
    )
    for number, fraction in enumerate((1 / 16, 1 / 8, 1 / 4), start=1):
        seeds = {}
        for trial in (trial for race in races for trial in race):
            if len(rivals[trial.agent, trial.side]) > 1:
                total = math.ceil(fraction * max(16, study.seeds[trial.side]))
                seeds[trial] = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + total)[
                    len(tuning[trial]) :
                ]
        for trial, outcomes in measure(seeds, f"Tuning {number}/3").items():
            tuning[trial] += [outcome.score for outcome in outcomes]
        races = [top(race, max(2, len(race) // 2)) for race in races]

    winners = [top(race, 1)[0] for race in races]
    lengths = group(winners, lambda trial: (trial.agent, trial.side)).values()
    reported = measure({trial: range(study.seeds[trial.side]) for trial in winners}, "Reporting")
    return Results(dict(tuning), reported, [top(trials, 1)[0] for trials in lengths])
