"""The curves of finished runs, in tables that stand in for the runs' folders."""

from collections.abc import Iterable
from pathlib import Path

from filelock import FileLock

from dmve.analysis.readers.folders import read_log
from dmve.analysis.readers.tables import other_columns, read_table
from dmve.analysis.records import table
from dmve.analysis.runs import RETURN, STEP, Run, drop_gaps
from dmve.config import names
from dmve.config.tasks import task_key
from dmve.errors import DmveError
from dmve.launch.jobs import Job
from dmve.storage.atomic import atomic_write
from dmve.storage.rundir import RunDir

SELECTED_HORIZON = "horizon_mean"


class FinishedCurves:
    """`path` holds the returns. The selected horizons are in a file beside it."""

    def __init__(self, path: Path):
        # The returns are written last, as they are what marks a run as finished.
        self._paths = {SELECTED_HORIZON: path.with_suffix(f".{SELECTED_HORIZON}.csv"), RETURN: path}
        self._load()

    def __str__(self) -> str:
        return str(self._paths[RETURN])

    def find(self, job: Job, metric: str = RETURN) -> Run | None:
        returns = self._runs[RETURN].get(key := _key(*_names(job)))
        if returns and returns.origin["settings"] != names.fingerprint(job.config):
            raise DmveError(
                f"{self} holds {job} with other settings than these flags and presets give today. "
                "Give --curves a new file, or go back to commit "
                f"{returns.origin.get('commit', 'unknown')}."
            )
        if returns is None or returns.xs.max() < job.config.steps:
            return None
        return self._runs[metric].get(key)

    def add(self, jobs: Iterable[Job]) -> None:
        """Those whose folders hold a finished run with their settings."""
        new = [job for job in jobs if job.finished and not self.find(job) and _is_as_planned(job)]
        if not new:
            return
        path = self._paths[RETURN]
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            self._load()  # Another command may have added some.
            if new := [job for job in new if not self.find(job)]:
                for metric in self._paths:
                    self._write(metric, new)
                self._load()

    def _write(self, metric: str, new: Iterable[Job]) -> None:
        path, runs = self._paths[metric], dict(self._runs[metric])
        for job in new:
            xs, ys, _ = read_log(RunDir(job.folder).metrics, STEP, metric)
            run = drop_gaps(Run(*_names(job), path, xs, ys, folder=job.folder))
            if run.xs.size:
                runs[_key(*_names(job))] = run
        if runs:
            with atomic_write(path) as file:
                file.write(table(runs.values(), STEP, metric))

    def _load(self) -> None:
        self._runs = {metric: self._read(metric) for metric in self._paths}

    def _read(self, metric: str) -> dict[tuple, Run]:
        path = self._paths[metric]
        if not path.exists():
            return {}
        runs = [*map(drop_gaps, read_table(path, STEP, metric))]
        if not all("settings" in run.origin for run in runs):
            raise DmveError(
                f"{path} does not give each run's settings, so --curves did not write it, and "
                "will not write over it. Give --curves a new file."
            )
        if others := other_columns(path, STEP, metric):
            raise DmveError(
                f"{path} has a column {others[0]!r}, which --curves would lose as it adds runs. "
                "Keep that column in a copy of the file, and delete it here."
            )
        return {_key(run.task, run.method, run.seed): run for run in runs if run.xs.size}


def _names(job: Job) -> tuple[str, str, str]:
    return job.config.task, job.folder.parent.name, str(job.config.seed)


def _key(task: str, method: str, seed: str) -> tuple:
    """A table's reader gives all spellings of a task one name."""
    return task_key(task), method, seed


def _is_as_planned(job: Job) -> bool:
    return names.fingerprint(RunDir(job.folder).config()) == names.fingerprint(job.config)
