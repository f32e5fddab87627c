"""Runs jobs as a Slurm array. One that is pre-empted or out of time saves and requeues."""

import contextlib
import functools
import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from dmve.errors import DmveError
from dmve.launch.jobs import LOG, Job, python_path

JOB_ID = ".slurm_job"
MAX_CORES, MINUTES = 8, 24 * 60
MAX_REQUEUES = 1000
WARNING_SECONDS = 45  # Before the time limit. Training saves within 15.
LONGEST_POLL_SECONDS = 60
KILL_SECONDS = 60  # Longer than Slurm's default wait between SIGTERM and SIGKILL.


class Task:
    """What submitit calls on the node."""

    def __init__(self, job: Job, drop_replay: bool):
        self.job, self.drop_replay = job, drop_replay
        self.pid: int | None = None

    def __call__(self) -> None:
        # SIGTERM comes both from scancel and ahead of a pre-emption. Ending now would hide a
        # pre-emption from Slurm, so wait to be killed or requeued, and go on if neither happens.
        while (status := self._train()) in (128 + signal.SIGTERM, -signal.SIGTERM):
            time.sleep(KILL_SECONDS)
        self.job.conclude(status, self.drop_replay)
        if status:
            raise DmveError(f"{self.job} failed. See its log.")

    def _train(self) -> int:
        from submitit import JobEnvironment

        # Slurm warns every process of the job, and the warning would kill an unprepared one.
        warning = signal.Signals[f"SIG{JobEnvironment.USR_SIG}"]
        ignore_warning = functools.partial(signal.signal, warning, signal.SIG_IGN)
        process = self.job.start({}, ignore_warning, detach=False)
        self.pid = process.pid
        status = process.wait()
        self.pid = None
        return status

    def checkpoint(self) -> Any:
        """Submitit's handler calls this on Slurm's warning, and then requeues what it returns."""
        from submitit.helpers import DelayedSubmission

        if self.pid:
            # Not Popen.wait: the call that this handler interrupted holds its lock.
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(self.pid, signal.SIGTERM)
                os.waitpid(self.pid, 0)
        return DelayedSubmission(Task(self.job, self.drop_replay))


def require() -> None:
    if not importlib.util.find_spec("submitit"):
        raise DmveError("--slurm needs submitit. Run `pip install submitit`.")
    if not shutil.which("sbatch"):
        raise DmveError("There is no sbatch here. Run this on a cluster, or leave out --slurm.")


def submit(
    jobs: Sequence[Job],
    root: Path,
    options: Mapping[str, str],
    at_once: int | None,
    drop_replay: bool,
) -> None:
    import submitit

    defaults = default_resources(options.get("partition"))
    if any(name.startswith(("gres", "gpus")) for name in options):
        defaults.pop("gpus_per_node", None)
    options = {**defaults, **options}
    executor = submitit.SlurmExecutor(root.absolute() / ".slurm", max_num_timeout=MAX_REQUEUES)
    executor.update_parameters(
        job_name="dmve",
        signal_delay_s=WARNING_SECONDS,
        array_parallelism=at_once or len(jobs),
        setup=[f"export PYTHONPATH={shlex.quote(python_path())}"],
        additional_parameters={"requeue": True, "ntasks": 1, **options},
        # Since Slurm 22.05, srun does not inherit this from sbatch.
        srun_args=[f"--cpus-per-task={options['cpus_per_task']}"],
    )
    try:
        submitted = executor.submit_array([Task(job, drop_replay) for job in jobs])
    except submitit.core.utils.FailedJobError as error:
        raise DmveError(
            f"Slurm refused the jobs. Check the options after --slurm.\n{error}"
        ) from None
    for job, handle in zip(jobs, submitted, strict=True):
        job.folder.mkdir(parents=True, exist_ok=True)
        (job.folder / LOG).touch()  # Lets --status list the run while it waits.
        (job.folder / JOB_ID).write_text(handle.job_id)
    resources = " ".join(f"{name}={value}" for name, value in options.items())
    print(f"Submitted Slurm job {submitted[0].job_id.partition('_')[0]} with {resources}.")


def default_resources(partition: str | None) -> dict[str, str]:
    """A day, a few cores and a GPU, as far as the partition has them."""
    listing = _ask("sinfo", "--noheader", "--exact", "--format=%P %c %G %l")
    nodes = [  # A line for each kind of node in each partition.
        (int(cores), "gpu" in generic, limit)
        for name, cores, generic, limit in map(str.split, listing.splitlines())
        if (name.rstrip("*") in partition.split(",") if partition else name.endswith("*"))
    ]
    nodes = [node for node in nodes if node[1]] or nodes
    short = [limit for *_, limit in nodes if limit[0].isdigit() and "-" not in limit]
    return {
        "time": min(short, key=lambda limit: (len(limit), limit), default=str(MINUTES)),
        "cpus_per_task": str(min([MAX_CORES, *(cores for cores, *_ in nodes)])),
        **({"gpus_per_node": "1"} if any(has_gpu for _, has_gpu, _ in nodes) else {}),
    }


def queued(folders: Sequence[Path]) -> set[Path]:
    """The run folders whose job Slurm still holds, waiting or running."""
    ids = {folder: file.read_text() for folder in folders if (file := folder / JOB_ID).exists()}
    if not (ids and shutil.which("squeue")):
        return set()
    live = _ask("squeue", "--noheader", "--me", "--all", "--array", "--format=%i").split()
    return {folder for folder, job_id in ids.items() if job_id in live}


def wait(jobs: Sequence[Job]) -> None:
    print("Waiting for Slurm. Ctrl-C leaves the jobs running.", flush=True)
    pause = 1.0
    while jobs:
        time.sleep(pause)
        pause = min(pause * 1.05, LONGEST_POLL_SECONDS)
        with contextlib.suppress(DmveError):  # A busy controller may fail to answer for a while.
            held = queued([job.folder for job in jobs])
            for job in jobs:
                if job.folder not in held:
                    print("Finished" if job.finished else "Failed", job, flush=True)
            jobs = [job for job in jobs if job.folder in held]


def _ask(*command: str) -> str:
    answer = subprocess.run(command, capture_output=True, text=True)
    if answer.returncode:
        raise DmveError(f"{command[0]} failed, so check that Slurm is up: {answer.stderr.strip()}")
    return answer.stdout
