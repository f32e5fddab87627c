"""What a sweep has done so far, and what the rest will cost."""

import itertools
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dmve.config.settings import Config
from dmve.config.stacking import resolve
from dmve.envs.actions import Actions
from dmve.envs.parts import Part, Picture
from dmve.envs.spaces import SIDE, Spaces
from dmve.errors import DmveError
from dmve.launch import slurm
from dmve.launch.jobs import LOG, Job, logged_error, run_name
from dmve.storage.rundir import RunDir
from dmve.text import aligned, bytes_text, duration, readable
from dmve.training.footprint import disk_bytes

# Hours per million steps at the default sizes, for when no run of the sweep has been timed yet.
GPU_PACE = 3.0, "the Dreamer paper's pace on a V100"
CPU_PACE = 58.0, "the pace on 2 cores of an AMD EPYC"
START_SECONDS = 20
STATES_PER_FRAME = 300  # Imagining this many is as much arithmetic as training on one frame.
TIMED_RUNS = 9  # Reading every log would be slow.
# Disk is estimated before any environment is built, so it assumes a walker's spaces.
ACTIONS = Actions.box(-np.ones(6), np.ones(6))
PIXELS = Spaces(ACTIONS, pictures=(Picture(["image"], [SIDE, SIDE, 3]),))
STATES = Spaces(ACTIONS, vectors=(Part(["state"], [24]),), sees_state=True)
# The weights at the default sizes. They grow about as the square of the networks' widths.
CONVOLUTION_WEIGHTS, DENSE_WEIGHTS = 4.5e6, 1.8e6


def print_status(goals: Mapping[Path, int | None]) -> None:
    """A row for each run folder. Without a goal, a run is held to the steps that it was given."""
    queued = slurm.queued(list(goals))
    rows = [("run", "step", "score", "time left", "state")]
    for folder, goal in goals.items():
        try:
            rows.append((run_name(folder), *_progress(folder, goal, folder in queued)))
        except DmveError as error:
            rows.append((run_name(folder), "-", "-", "-", f"unreadable: {error}"))
    print(*aligned(rows), sep="\n")


def run_folders(root: Path) -> list[Path]:
    folders = sorted(root.glob("*/*/*/"))
    return [folder for folder in folders if RunDir(folder).exists() or (folder / LOG).exists()]


def _progress(folder: Path, goal: int | None, queued: bool) -> tuple[str, str, str, str]:
    status = RunDir(folder).status()
    finished = status.finished and status.step >= (goal or 0)
    if status.running or finished or queued:
        state = "running" if status.running else "finished" if finished else "queued"
    elif error := logged_error(folder):
        state = f"failed: {error}"
    else:
        state = "stopped" if RunDir(folder).has_begun() else "new"
    score = "-" if status.score is None else readable(status.score)
    return f"{status.step:,}", score, duration(status.time_left) if status.time_left else "-", state


def estimate(
    jobs: Sequence[Job],
    recorded: Sequence[Job],
    at_once: int,
    pace: float | None,
    on_gpu: bool,
    drop_replay: bool,
) -> str:
    """A sentence with the count of jobs, and the time and disk that the unfinished ones need.

    The `recorded` jobs are not counted, but their folders may tell this machine's pace.
    """
    remaining = [job for job in jobs if not job.finished]
    count = f"{len(jobs)} run{'s' * (len(jobs) != 1)}, {len(remaining)} to train"
    if not remaining:
        return f"{count}: no time and no disk."
    configs = [_rest_of(job) for job in remaining]
    at_once = min(at_once, len(remaining))
    if pace:
        seconds, basis = _seconds(configs, lambda _: pace), "the pace given"
    else:
        per_workload, basis = _pace_per_workload([*jobs, *recorded], on_gpu)
        seconds = _seconds(configs, lambda config: per_workload * _workload(config))
    disk = _disk(configs, replays=at_once if drop_replay else len(configs))
    return (
        f"{count}: about {duration(seconds / at_once)} and {bytes_text(disk)} of disk, "
        f"{at_once} at a time ({basis})."
    )


def _rest_of(job: Job) -> Config:
    return replace(job.config, steps=max(job.config.steps - RunDir(job.folder).status().step, 0))


def _seconds(configs: Sequence[Config], pace: Callable[[Config], float]) -> float:
    return sum(START_SECONDS + 3600 * pace(config) * config.steps / 1e6 for config in configs)


def _pace_per_workload(jobs: Sequence[Job], on_gpu: bool) -> tuple[float, str]:
    """Hours per million steps for a workload of 1, and what that rests on."""
    timed = (
        pace / _workload(job.config) for job in jobs if (pace := RunDir(job.folder).status().pace)
    )
    if sample := list(itertools.islice(timed, TIMED_RUNS)):
        return 1e6 * statistics.median(sample) / 3600, "the pace of these runs so far"
    reference, source = GPU_PACE if on_gpu else CPU_PACE
    basis = f"scaled from {source}; for yours, give --hours_per_million from `bench`"
    return reference / _workload(resolve()), basis


def _workload(config: Config) -> float:
    """Frames trained on for each step, or their worth in planning."""
    frames = config.batch_size * config.batch_length * config.train_steps / config.train_every
    planned = config.plan_horizon * config.plan_iterations * config.plan_candidates
    return frames + (config.method == "planet") * planned / config.action_repeat / STATES_PER_FRAME


def _disk(configs: Sequence[Config], replays: int) -> float:
    """Bytes at the peak, when only so many of the runs hold their replay."""
    emptied = [replace(config, replay_capacity=1) for config in configs[replays:]]
    default, total = resolve(), 0.0
    for config in [*configs[:replays], *emptied]:
        spaces = STATES if config.obs == "state" else PIXELS
        weights = DENSE_WEIGHTS * (config.num_units / default.num_units) ** 2
        if spaces.pictures:
            weights += CONVOLUTION_WEIGHTS * (config.cnn_depth / default.cnn_depth) ** 2
        total += disk_bytes(config, spaces, int(weights))
    return total
