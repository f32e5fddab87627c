"""One training run of a sweep: its folder, its command and how it ended."""

import itertools
import math
import os
import shlex
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dmve
from dmve.config import names
from dmve.config.settings import OPTIONS, Config
from dmve.config.stacking import resolve
from dmve.envs.workers import nameable
from dmve.errors import DmveError
from dmve.storage.rundir import RunDir

LOG = "train.log"
PROMPT, ERROR = "$ ", "Error: "  # How an attempt begins in the log, and how a failed one ends.
MAX_JOBS = 1000  # Also the largest array that Slurm takes by default.


@dataclass(frozen=True, eq=False)
class Job:
    config: Config
    folder: Path
    command: tuple[str, ...]

    def __str__(self) -> str:
        return run_name(self.folder)

    @property
    def finished(self) -> bool:
        return RunDir(self.folder).finished_at() >= self.config.steps

    def start(
        self, variables: Mapping[str, str], prepare: Callable[[], object], detach: bool
    ) -> subprocess.Popen[bytes]:
        """`prepare` runs in the new process. A detached one gets no signals from the terminal."""
        self.note(PROMPT + shlex.join(self.command))
        environment = {**os.environ, "PYTHONPATH": python_path(), "PYTHONUNBUFFERED": "1"}
        with (self.folder / LOG).open("ab") as log:
            return subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={**environment, **variables},
                preexec_fn=prepare,
                start_new_session=detach,
            )

    def conclude(self, status: int, drop_replay: bool) -> None:
        """Make sure that a failure is in the log, or free a finished run's disk."""
        if status == 0 and drop_replay:
            self.drop_replay()
        elif status and not logged_error(self.folder):
            how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
            last_words = "".join(_last_attempt(self.folder)[-1:])
            self.note(f"{ERROR}Training ended early ({how}). {last_words}")

    def drop_replay(self) -> None:
        try:
            RunDir(self.folder).drop_replay()
        except DmveError as error:
            print(error, file=sys.stderr)

    def note(self, line: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / LOG).open("a", encoding="utf-8") as log:
            print(f"\n{line}", file=log)


def make_job(root: Path, configs: Sequence[str], options: Mapping[str, Any]) -> Job:
    config = nameable(resolve(configs, **options, logdir=""))
    folder = names.folder(config, root).absolute()
    # Every setting is spelt out, as files and presets may be edited while the job waits.
    values = {name: getattr(config, name) for name in OPTIONS} | {"logdir": folder}
    flags = names.flags(config.configs, values)
    return Job(config, folder, (sys.executable, "-m", "dmve", "train", *flags))


def grid(root: Path, configs: Sequence[str], options: Mapping[str, Sequence[Any]]) -> list[Job]:
    """A job for every combination. Seeds vary slowest, so that early results cover the grid."""
    check_count(math.prod(map(len, options.values())))
    order = sorted(options, key=lambda name: name != "seed")
    combinations = itertools.product(*(options[name] for name in order))
    return distinct(
        make_job(root, configs, dict(zip(order, values, strict=True))) for values in combinations
    )


def check_count(count: int) -> None:
    if count > MAX_JOBS:
        raise DmveError(f"That is {count:,} runs, and a sweep takes {MAX_JOBS:,}. Split it up.")


def distinct(jobs: Iterable[Job]) -> list[Job]:
    by_folder: dict[Path, Job] = {}
    for job in jobs:
        first = by_folder.setdefault(job.folder, job).config
        if differing := [
            name for name, value in vars(first).items() if vars(job.config)[name] != value
        ]:
            raise DmveError(
                f"Runs that differ only in --{differing[0]} would share the folder {job}. "
                "Give that flag one value."
            )
    return list(by_folder.values())


def run_name(folder: Path) -> str:
    return "/".join(folder.parts[-3:])


def python_path() -> str:
    """Lets other processes import this very package, installed or not."""
    paths = [str(Path(dmve.__file__).parents[1]), os.environ.get("PYTHONPATH")]
    return os.pathsep.join(filter(None, paths))


def logged_error(folder: Path) -> str | None:
    """Why the latest attempt failed, if it did."""
    errors = [line for line in _last_attempt(folder) if line.startswith(ERROR)]
    return errors[-1].removeprefix(ERROR).strip() if errors else None


def _last_attempt(folder: Path) -> list[str]:
    log = folder / LOG
    text = log.read_text("utf-8", "replace") if log.exists() else ""
    return text.rpartition(f"\n{PROMPT}")[2].rstrip().splitlines()[1:]
