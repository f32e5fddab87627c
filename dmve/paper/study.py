"""The runs behind the paper's figures, and what they have measured so far."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dmve.analysis.curves import Bins, Curve, pool
from dmve.analysis.readers.folders import read_log
from dmve.analysis.runs import RETURN, STEP, Run, drop_gaps
from dmve.analysis.scores import mean_between
from dmve.config.settings import OPTIONS, Config
from dmve.config.stacking import resolve
from dmve.launch.jobs import Job
from dmve.paper import experiments
from dmve.paper.experiments import Arm
from dmve.storage.rundir import RunDir

SELECTED_HORIZON = "horizon_mean"
SCORED_SHARE = 0.05


@dataclass(frozen=True)
class Study:
    figures: Sequence[experiments.PaperFigure]
    jobs: Mapping[Arm, Sequence[Job]]  # Arms that the user left out are absent.

    @property
    def all_jobs(self) -> list[Job]:
        """Seed by seed, so that early results cover every figure."""
        return [job for same_seed in zip(*self.jobs.values(), strict=True) for job in same_seed]

    @property
    def config(self) -> Config:
        """For the settings that all runs share."""
        return self.all_jobs[0].config

    @property
    def window(self) -> int:
        """How many of the last steps are scored: whole evaluation periods, at least one."""
        period = self.config.eval_every
        return period * math.ceil(SCORED_SHARE * self.config.steps / period)

    def curve(self, arm: Arm, metric: str, label: str, width: float) -> Curve | None:
        runs = [run for job in self.jobs.get(arm, ()) if (run := _read(job, metric, label)).xs.size]
        return pool(runs, Bins(width)) if runs else None

    def scores(self, arm: Arm) -> dict[int, float]:
        """Each finished seed's mean test return in the scoring window."""
        return self._means(arm, RETURN, after=self.config.steps - self.window)

    def selected_horizons(self, arm: Arm) -> dict[int, float]:
        """Each finished seed's mean selected horizon over all of training."""
        return self._means(arm, SELECTED_HORIZON, after=0)

    def _means(self, arm: Arm, metric: str, after: int) -> dict[int, float]:
        runs = [_read(job, metric) for job in self.jobs.get(arm, ()) if job.finished]
        means = {int(run.seed): mean_between(run, after + 1, math.inf) for run in runs}
        return {seed: mean for seed, mean in means.items() if mean is not None}

    def notes(self) -> list[str]:
        """What was wrong in the logs of the runs that have begun."""
        begun = (job for job in self.all_jobs if RunDir(job.folder).exists())
        return [f"{job}: {note}" for job in begun for note in _read(job, RETURN).notes]

    def changed_settings(self) -> dict[str, object]:
        """Where the runs depart from the paper's settings, which are the defaults."""
        arm = next(iter(self.jobs))
        original = resolve(**arm._asdict(), seed=self.config.seed)
        changed = {*self.config.differences(original)}
        changed |= {"steps"} if self.config.steps != original.steps else set()
        return {name: getattr(self.config, name) for name in OPTIONS if name in changed}

    @functools.cached_property
    def caveat(self) -> str:
        """Why these figures are not the paper's experiment; empty if they are."""
        arms = {arm for figure in self.figures for arm in figure.arms}
        needed = len(arms) * max(len(experiments.SEEDS), *map(len, self.jobs.values()))
        scored = sum(len(self.scores(arm)) for arm in arms)
        parts = [f"PARTIAL: {scored} of {needed} runs finished."] if scored < needed else []
        if changed := self.changed_settings():
            shown = [f"{name} {value}" for name, value in changed.items()][:2]
            more = f" and {len(changed) - 2} more" if len(changed) > 2 else ""
            kind = "SHRUNKEN" if self.config.steps < resolve().steps else "ALTERED"
            parts.append(f"{kind}, not the paper's settings: {', '.join(shown)}{more}.")
        return " ".join(parts)


def _read(job: Job, metric: str, label: str = "") -> Run:
    """Up to the decision that reaches the job's goal, in case the run was later taken further."""
    xs, ys, notes = _read_once(job, metric)
    within = xs < job.config.steps + job.config.envs * job.config.action_repeat
    task, seed = job.config.task, str(job.config.seed)
    return drop_gaps(Run(task, label, seed, job.folder, xs[within], ys[within], notes=tuple(notes)))


@functools.cache
def _read_once(job: Job, metric: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
    return read_log(RunDir(job.folder).metrics, STEP, metric)
