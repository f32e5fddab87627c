"""A study's results as CSV files, and as text."""

import csv
import json
import math
import statistics
from argparse import Namespace
from collections.abc import Iterable, Sequence
from typing import Any

from dmve.analysis.runs import group
from dmve.analysis.statistics import Interval, difference_interval, mean_interval
from dmve.dyna.options import SCORE_EVERY
from dmve.dyna.study import Results, Trial
from dmve.text import aligned

TRIAL_COLUMNS = {
    "gridworld": ["agent", "side", "length", "step_size"],
    "cartpole": ["agent", "length", "step_size", "kappa", "bins"],
}
OUTCOME_COLUMNS = {"gridworld": ["score"], "cartpole": ["score", "diverged", "dropped"]}
PROPOSED_AGENT = {"gridworld": "bidirectional", "cartpole": "bidirectional_de"}


def _pick(record: Any, names: Sequence[str]) -> list[Any]:
    return [getattr(record, name) for name in names]


def write(results: Results, options: Namespace) -> None:
    settings, measures = TRIAL_COLUMNS[options.task], OUTCOME_COLUMNS[options.task]

    def table(name: str, columns: list[str], rows: Iterable[tuple[Any, ...]]) -> None:
        """Each row is a trial, then its values for `columns`."""
        with open(options.outdir / name, "w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(settings + columns)
            writer.writerows([*_pick(trial, settings), *values] for trial, *values in rows)

    runs = [
        (trial, seed, outcome)
        for trial, outcomes in results.reported.items()
        for seed, outcome in enumerate(outcomes)
    ]
    table(
        "runs.csv",
        ["seed", *measures],
        ((trial, seed, *_pick(outcome, measures)) for trial, seed, outcome in runs),
    )
    table(
        "summary.csv",
        ["seeds", "mean", "low", "high", "tuned_length"],
        (
            (trial, len(outcomes), *mean_interval(results.scores(trial)), trial in results.best)
            for trial, outcomes in results.reported.items()
        ),
    )
    table(
        "tuning.csv",
        ["seeds", "mean"],
        (
            (trial, len(scores), statistics.fmean(scores))
            for trial, scores in results.tuning.items()
        ),
    )
    if options.task == "cartpole":
        points = (
            (trial, seed, number * SCORE_EVERY, score)
            for trial, seed, outcome in runs
            for number, score in enumerate(outcome.curve, start=1)
        )
        table("curves.csv", ["seed", "step", "score"], points)
    (options.outdir / "options.json").write_text(json.dumps(vars(options), indent=2, default=str))


def _with_margin(interval: Interval, sign: str = "") -> str:
    margin = interval.high - interval.mean
    return f"{interval.mean:{sign}.1f}" + ("" if math.isnan(margin) else f" +- {margin:.1f}")


def overview(results: Results, task: str) -> str:
    """Each agent at its tuned settings, and the lead of the paper's agent over it."""
    settings = TRIAL_COLUMNS[task]
    rows = [[*settings, "seeds", "score (95%)", f"lead of {PROPOSED_AGENT[task]}"]]
    for trials in group(results.best, lambda trial: trial.side).values():
        proposed = next((trial for trial in trials if trial.agent == PROPOSED_AGENT[task]), None)
        rows += [_overview_row(results, trial, proposed, settings) for trial in trials]
    has_lead = any(trial.agent == PROPOSED_AGENT[task] for trial in results.best)
    lines = aligned(rows if has_lead else [row[:-1] for row in rows])
    for trial, outcomes in results.reported.items():
        if diverged := sum(outcome.diverged for outcome in outcomes):
            lines.append(f"{trial.agent}, length {trial.length}: {diverged} diverged, still scored")
    return "\n".join(lines)


def _overview_row(
    results: Results, trial: Trial, proposed: Trial | None, settings: list[str]
) -> list[str]:
    scores, lead = results.scores(trial), "-"
    if proposed and proposed != trial:
        lead = _with_margin(difference_interval(results.scores(proposed), scores), "+")
    return [
        *(str(value or "-") for value in _pick(trial, settings)),
        str(len(scores)),
        _with_margin(mean_interval(scores)),
        lead,
    ]
