"""The runs behind the paper's figures, and what they have measured so far."""

import collections
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmve.analysis.curves import Curve, pool
from dmve.analysis.readers.folders import read_log
from dmve.analysis.runs import RETURN, STEP, Run, drop_gaps
from dmve.analysis.scores import mean_between
from dmve.analysis.statistics import difference_interval
from dmve.config import names
from dmve.config.settings import OPTIONS, Config
from dmve.config.settling import settle_alone
from dmve.config.stacking import resolve
from dmve.launch.finished import SELECTED_HORIZON, FinishedCurves
from dmve.launch.jobs import Job
from dmve.paper import experiments
from dmve.paper.experiments import Arm
from dmve.storage.rundir import RunDir
from dmve.storage.sources import edited

SCORED_SHARE = 0.05
LEAST_GAIN = 50  # Of the 1,000 that a Control Suite episode can earn.
Departures = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Study:
    figures: Sequence[experiments.PaperFigure]
    jobs: Mapping[Arm, Sequence[Job]]  # Arms that the user left out are absent.
    curves: FinishedCurves | None = None

    @property
    def all_jobs(self) -> list[Job]:
        """Seed by seed, so that early results cover every figure."""
        return [job for same_seed in zip(*self.jobs.values(), strict=True) for job in same_seed]

    def is_recorded(self, job: Job) -> bool:
        """Whether `curves` stand in for its folder."""
        return bool(self.curves and self.curves.find(job))

    def is_finished(self, job: Job) -> bool:
        return self.is_recorded(job) or job.finished

    @property
    def begun(self) -> list[Job]:
        return [
            job for job in self.all_jobs if self.is_recorded(job) or RunDir(job.folder).exists()
        ]

    @property
    def config(self) -> Config:
        """For the settings that all runs share."""
        usual = {name: OPTIONS[name].convert(name, text) for name, text in self._usual_departures}
        return replace(self.all_jobs[0].config, **usual)

    @functools.cached_property
    def _usual_departures(self) -> Departures:
        """Runs from an earlier release or preset may not be what these flags would train today."""
        found = [self._departures(job) for job in self.begun]
        return collections.Counter(found).most_common(1)[0][0] if found else ()

    def _alike(self, arm: Arm) -> list[Job]:
        return [
            job for job in self.jobs.get(arm, ()) if self._departures(job) == self._usual_departures
        ]

    def _departures(self, job: Job) -> Departures:
        return () if self.is_recorded(job) else _folders_departures(job)

    def _read(self, job: Job, metric: str, label: str = "") -> Run:
        """Up to the decision that reaches the job's goal, in case the run was taken further."""
        recorded = self.curves.find(job, metric) if self.curves else None
        xs, ys, notes = (recorded.xs, recorded.ys, []) if recorded else _read_once(job, metric)
        within = xs < job.config.steps + job.config.envs * job.config.action_repeat
        task, seed = job.config.task, str(job.config.seed)
        return drop_gaps(
            Run(task, label, seed, job.folder, xs[within], ys[within], notes=tuple(notes))
        )

    @property
    def window(self) -> int:
        """How many of the last steps are scored: whole evaluation periods, at least one."""
        period = self.config.eval_every
        return period * math.ceil(SCORED_SHARE * self.config.steps / period)

    def curve(self, arm: Arm, metric: str, label: str, width: float) -> Curve | None:
        runs = [run for job in self._alike(arm) if (run := self._read(job, metric, label)).xs.size]
        return pool(runs, width) if runs else None

    def scores(self, arm: Arm) -> dict[int, float]:
        """Each finished seed's mean test return in the scoring window."""
        return self._means(arm, RETURN, after=self.config.steps - self.window)

    def has_learned(self, arm: Arm) -> bool:
        """Whether its scores lie clearly above the first evaluations of all runs on its task."""
        jobs = (job for other in self.jobs if other.task == arm.task for job in self._alike(other))
        firsts = [pool([run]).mean[0] for job in jobs if (run := self._read(job, RETURN)).ys.size]
        if not (scores := list(self.scores(arm).values())):
            return False
        gain = difference_interval(scores, firsts)
        # A few seeds that have all learned may still lie too far apart for the interval.
        each_has = min(scores) - np.mean(firsts) >= LEAST_GAIN
        return bool(each_has or (gain.mean >= LEAST_GAIN and gain.low > 0))

    def selected_horizons(self, arm: Arm) -> dict[int, float]:
        """Each finished seed's mean selected horizon over all of training."""
        return self._means(arm, SELECTED_HORIZON, after=0)

    def _means(self, arm: Arm, metric: str, after: int) -> dict[int, float]:
        runs = [self._read(job, metric) for job in self._alike(arm) if self.is_finished(job)]
        means = {int(run.seed): mean_between(run, after + 1, math.inf) for run in runs}
        return {seed: mean for seed, mean in means.items() if mean is not None}

    def notes(self) -> list[str]:
        """What was wrong in the logs of the runs that have begun."""
        begun = {job: self._read(job, RETURN) for job in self.begun}
        notes = [f"{job}: {note}" for job, run in begun.items() for note in run.notes]
        for job in begun:
            if odd := dict({*self._departures(job)} ^ {*self._usual_departures}):
                notes.append(f"{job}: left out, as it differs from the rest in {', '.join(odd)}")
        scored = [run.xs for job, run in begun.items() if self.is_finished(job)]
        if early := [xs.max() for xs in scored if xs.size and xs.max() < self.config.steps]:
            notes.append(
                f"{len(early)} run(s) went past --steps {self.config.steps} with no test there, "
                f"so their scores end at step {min(early):,.0f}. Raise --steps to score their ends"
            )
        folders = [RunDir(job.folder) for job in begun if not self.is_recorded(job)]
        if modules := edited(*(version for folder in folders for version in folder.code())):
            notes.append(f"The runs were trained by differing code, in {', '.join(modules)}")
        return notes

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
            config = self.config
            own = {"steps", *names.changes(config)}  # The presets' names stand for the rest.
            words = [f"the {preset} preset" for preset in config.configs]
            words += [f"{name} {value}" for name, value in changed.items() if name in own]
            shown, more = words[:3], f" and {len(words) - 3} more" if len(words) > 3 else ""
            kind = "SHRUNKEN" if self.config.steps < resolve().steps else "ALTERED"
            parts.append(f"{kind}, not the paper's settings: {', '.join(shown)}{more}.")
        return " ".join(parts)


@functools.cache
def _folders_departures(job: Job) -> Departures:
    """The settings in which the folder's run is not the job's."""
    if not RunDir(job.folder).exists():
        return ()
    saved = RunDir(job.folder).config()
    differing = saved.differences(settle_alone(job.config))
    return tuple((name, str(getattr(saved, name))) for name in differing)


@functools.cache
def _read_once(job: Job, metric: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
    return read_log(RunDir(job.folder).metrics, STEP, metric)
