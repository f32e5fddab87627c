"""The train command: check the request, claim the folder, and hand over to the loop."""

import contextlib
import errno
import logging
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmve import config as settings
from dmve.config import Config
from dmve.errors import DmveError
from dmve.interrupts import Interrupted, Interrupts

if TYPE_CHECKING:
    from dmve.envs.environment import Factory
    from dmve.learner import Learner, Programs
    from dmve.rundir import RunDir
    from dmve.spaces import Spaces

log = logging.getLogger(__name__)

ProgramMaker = Callable[[Config, "Spaces"], "Programs"]


def main(argv: list[str], make_programs: ProgramMaker | None = None) -> None:
    parser = settings.parser("train.py", "Train an agent. Repeat the command to resume it.")
    config = settings.resolve(**vars(parser.parse_args(argv)))
    try:
        run_training(config, make_programs=make_programs)
    except Interrupted as interruption:
        with contextlib.suppress(OSError):
            sys.stdout.flush()
        os._exit(128 + interruption.number)  # All is saved. Do not wait for an abandoned update.


def train(
    env: "Factory | None" = None, configs: str | Path | Sequence[str | Path] = (), **options: Any
) -> Path:
    """Train or resume as `train.py` does, with its flags as keywords. Returns the run folder.

    `env` is a function or class that makes a Gymnasium environment from `env_kwargs`.
    """
    if env is not None:
        if not callable(env):
            raise DmveError("env must make a new environment each time, as `lambda: MyEnv()` does.")
        name = getattr(env, "__name__", "")
        if not name.isidentifier() and not {"task", "logdir"} & set(options):
            raise DmveError("Name this environment's runs, with task='gym_<name>' or a logdir.")
        options.setdefault("task", f"gym_{name if name.isidentifier() else 'custom'}")
    config = settings.resolve(configs, **options)
    if env is not None and config.suite != "gym":
        raise DmveError(
            f"With an environment of your own, task begins with gym_: not {config.task}."
        )
    return run_training(config, env)


def run_training(
    config: Config, factory: "Factory | None" = None, make_programs: ProgramMaker | None = None
) -> Path:
    # These load here so that --help and bad flags are answered at once.
    from dmve.envs import workers
    from dmve.hardware import processor
    from dmve.learner import Learner, tensorflow_programs
    from dmve.loop import Loop
    from dmve.progress import Console
    from dmve.replay import Replay
    from dmve.rundir import RunDir

    Console.attach()
    run = RunDir(config.folder())
    with _disk_faults(run), Interrupts() as interrupts, contextlib.ExitStack() as cleanup:
        run.check(config)
        if (finished_at := run.finished_at()) >= config.steps:
            log.info(
                "%s is finished at step %s. Raise --steps to go on.", run.path, f"{finished_at:,}"
            )
            return run.path

        environments = [
            *cleanup.enter_context(workers.started(config.for_collection(), config.envs, factory)),
            *cleanup.enter_context(workers.started(config, 1, factory)),
        ]
        with interrupts.allowed():
            spaces, renderer = environments[0].call("describe")
        config = config.for_actions(spaces.actions.discrete)

        cleanup.enter_context(run.locked())
        run.check(config)  # Another process may have come first.
        saved = run.checkpoints.load() if run.has_begun() else None
        if saved:
            Replay(run.replay, spaces, saved["replay"]).require_files()
        run.begin(config, spaces)
        with interrupts.allowed():
            learner = Learner(
                config, spaces, (make_programs or tensorflow_programs)(config, spaces)
            )
        run.note_hardware(f"{processor()}: {learner.programs.hardware}")
        _introduce(run, learner, renderer)
        loop = Loop(run, learner, environments, interrupts, saved)
        del saved
        loop.train()
        log.info(
            "Finished at step %s, with test return %.1f.", f"{loop.step:,}", run.status().score
        )
    return run.path


@contextlib.contextmanager
def _disk_faults(run: "RunDir") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Make it a writable folder, or choose a --logdir,"
        raise DmveError(
            f"Cannot use {error.filename or run.path}: {error.strerror}. {remedy} and repeat "
            "the command. The run resumes from its last checkpoint."
        ) from None


def _introduce(run: "RunDir", learner: "Learner", renderer: str) -> None:
    from dmve.footprint import disk_bytes, memory_bytes

    config, programs = learner.config, learner.programs
    sizes = programs.layout.sizes
    counts = ", ".join(f"{size:,} {group}" for group, size in sorted(sizes.items(), reverse=True))
    disk = disk_bytes(config, learner.spaces, sum(sizes.values()))
    memory = memory_bytes(config, learner.spaces, sum(sizes.values()), programs.hardware.dtype)
    space = f"{disk / 1e9:.1f} GB of disk ({shutil.disk_usage(run.path).free / 1e9:.0f} free)"
    log.info(f"Run         {run.path}")
    log.info(f"Device      {programs.hardware}")
    log.info(f"Renderer    {renderer}")
    log.info(f"Parameters  {counts}")
    log.info(f"Expect      {memory / 1e9:.1f} GB of memory, {space}")
    if programs.hardware.device.startswith("CPU") and sizes["model"] > 3e6:
        log.info("A paper-size run takes most of a week on a CPU. Try --configs cpu first.")
