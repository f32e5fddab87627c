"""Runs jobs on this machine, a few at a time, each on its own cores and GPU."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from dmve.backend import cpu
from dmve.backend.nvidia import visible_gpus
from dmve.launch.jobs import Job

POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Slot:
    cores: Sequence[int]
    gpu: str | None

    def start(self, job: Job) -> subprocess.Popen[bytes]:
        variables = {"CUDA_VISIBLE_DEVICES": self.gpu} if self.gpu else {}
        return job.start(variables, self._pin, detach=True)

    def _pin(self) -> None:
        if sys.platform == "linux":
            os.sched_setaffinity(0, self.cores)


def divide(cores: Sequence[int], gpus: Sequence[str], count: int) -> list[Slot]:
    """Even shares of the cores, and the GPUs in turn. Slots share only when there are too few."""
    starts = [len(cores) * index // count for index in range(count + 1)]
    return [
        Slot(cores[start : max(stop, start + 1)], gpus[index % len(gpus)] if gpus else None)
        for index, (start, stop) in enumerate(itertools.pairwise(starts))
    ]


def run(
    jobs: Sequence[Job],
    at_once: int,
    drop_replay: bool,
    after_each: Callable[[Job], object] = lambda job: None,
) -> None:
    """Returns when every job has ended. When interrupted, it first lets the active ones save."""
    free = deque(divide(cpu.cores(), visible_gpus(), min(at_once, len(jobs))))
    waiting = deque(jobs)
    active: dict[subprocess.Popen[bytes], tuple[Job, Slot]] = {}
    with _exit_on_signals():
        try:
            while waiting or active:
                while waiting and free:
                    job, slot = waiting.popleft(), free.popleft()
                    active[slot.start(job)] = job, slot
                    print(f"Started {job} ({len(jobs) - len(waiting)} of {len(jobs)})", flush=True)
                time.sleep(POLL_SECONDS)
                for process in [process for process in active if process.poll() is not None]:
                    job, slot = active.pop(process)
                    job.conclude(process.returncode, drop_replay)
                    free.append(slot)
                    print("Failed" if process.returncode else "Finished", job, flush=True)
                    after_each(job)
        finally:
            _stop(list(active))


def _stop(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    if processes:
        print("Saving the active runs. Repeat the command to resume.", file=sys.stderr)
    for process in processes:
        process.wait()


@contextlib.contextmanager
def _exit_on_signals() -> Iterator[None]:
    """Unwind on signals that would end this process at once. What nohup ignores stays ignored."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)
