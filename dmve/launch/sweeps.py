"""Brings a set of jobs to their end, wherever they run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dmve.backend.nvidia import visible_gpus
from dmve.errors import DmveError
from dmve.launch import local, overview, slurm
from dmve.launch.finished import FinishedCurves
from dmve.launch.jobs import LOG, Job, logged_error
from dmve.storage.rundir import RunDir


class Launch(NamedTuple):
    """The flags of `sweep` that say how its jobs run."""

    logdir: Path
    jobs: int | None
    slurm: Mapping[str, str] | None
    detach: bool
    drop_replay: bool
    hours_per_million: float | None
    curves: FinishedCurves | None = None


def train(
    jobs: Sequence[Job], launch: Launch, dry_run: bool = False, recorded: Sequence[Job] = ()
) -> dict[Job, str]:
    """The reason for each job that did not finish, or in a dry run, that could not start.

    `recorded` are the sweep's other jobs, which the table of curves stands in for.
    """

    def record(*ended: Job) -> None:
        if launch.curves:
            launch.curves.add(ended)

    on_slurm = launch.slurm is not None
    if on_slurm and not dry_run:
        slurm.require()
    queued = slurm.queued([job.folder for job in jobs])
    held = [job for job in jobs if job.folder in queued]
    failures = {job: reason for job in jobs if job not in held and (reason := _refusal(job))}
    print(_estimate([job for job in jobs if job not in failures], recorded, launch), flush=True)
    if dry_run:
        return failures

    record(*jobs)
    ready = [job for job in jobs if job not in held and job not in failures]
    pending = [job for job in ready if not job.finished]
    for job in ready:
        RunDir(job.folder).warn_of_edits()
        if launch.drop_replay and job not in pending:
            job.drop_replay()
    if pending and on_slurm:
        slurm.submit(pending, launch.logdir, launch.slurm or {}, launch.jobs, launch.drop_replay)
    elif pending:
        local.run(pending, launch.jobs or 1, launch.drop_replay, record)
    if launch.detach:
        return failures
    if awaited := held + pending if on_slurm else held:
        slurm.wait(awaited)
        record(*awaited)
    for job in held + pending:
        if not job.finished:
            reason = logged_error(job.folder) or "It was stopped before its end."
            failures[job] = f"{reason} (log: {job.folder / LOG})"
    return failures


def _refusal(job: Job) -> str | None:
    try:
        RunDir(job.folder).check(job.config)
    except (DmveError, OSError) as error:
        return str(error)
    return None


def _estimate(jobs: Sequence[Job], recorded: Sequence[Job], launch: Launch) -> str:
    on_slurm = launch.slurm is not None
    at_once = launch.jobs or (len(jobs) if on_slurm else 1)
    on_gpu = on_slurm or bool(visible_gpus())
    sound = [job for job in recorded if not _refusal(job)]
    pace = launch.hours_per_million
    return overview.estimate(jobs, sound, at_once, pace, on_gpu, launch.drop_replay)
