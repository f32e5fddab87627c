"""The start of a run: settle its settings, claim its folder, and hand over to the loop."""

import contextlib
import errno
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from dmve.backend.allocator import keep_freed_memory
from dmve.backend.devices import processor
from dmve.config import names
from dmve.config.settings import Config
from dmve.config.settling import settle
from dmve.envs import workers
from dmve.envs.simulator import Factory
from dmve.envs.spaces import Spaces
from dmve.errors import DmveError
from dmve.storage.replay import Replay
from dmve.storage.rundir import RunDir
from dmve.training.footprint import disk_bytes, memory_bytes
from dmve.training.interrupts import Interrupts
from dmve.training.learner import Learner, Programs, tensorflow_programs
from dmve.training.loop import Loop
from dmve.training.progress import Console

log = logging.getLogger(__name__)

ProgramMaker = Callable[[Config, Spaces], Programs]


def run_training(
    config: Config, factory: Factory | None = None, make_programs: ProgramMaker | None = None
) -> Path:
    Console.attach()
    with Interrupts() as interrupts, contextlib.ExitStack() as cleanup:
        environments = [
            *cleanup.enter_context(workers.started(config.for_collection(), config.envs, factory)),
            *cleanup.enter_context(workers.started(config, 1, factory)),
        ]
        with interrupts.allowed():
            spaces, renderer = environments[0].call("describe")
        run = RunDir(names.folder(settle(config, spaces.actions.discrete)))
        cleanup.enter_context(_disk_faults(run))
        config = settle(run.check(config), spaces.actions.discrete)
        _warn_of_the_agent(run, config)
        if (finished_at := run.finished_at()) >= config.steps:
            log.info(
                "%s is finished at step %s. Raise --steps to go on.", run.path, f"{finished_at:,}"
            )
            return run.path

        keep_freed_memory(config)
        with interrupts.allowed():
            programs = (make_programs or tensorflow_programs)(config, spaces)
            learner = Learner(config, spaces, programs)
        cleanup.enter_context(run.locked())
        run.check(config)  # Another process may have come first.
        saved = run.checkpoints.load() if run.has_begun() else None
        if saved:
            Replay(run.replay, spaces, saved.replay).require_files()
        run.begin(config, spaces, f"{processor()}: {programs.hardware}")
        _introduce(run, learner, renderer)
        loop = Loop(run, learner, environments, interrupts, saved)
        del saved
        loop.train()
        log.info(
            "Finished at step %s, with test return %.1f.", f"{loop.step:,}", run.status().score
        )
    return run.path


def _warn_of_the_agent(run: RunDir, config: Config) -> None:
    if run.agent_was_edited():
        log.warning(
            f"The module of {config.agent} has been edited since {run.path} last trained. If the "
            "algorithm has changed, stop and choose another --logdir or class name."
        )
    if config.agent.startswith("__main__:"):
        log.warning("eval and export will not find a class that is in the script. Import it.")


@contextlib.contextmanager
def _disk_faults(run: RunDir) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "Free some space" if full else "Make it a writable folder, or choose a --logdir,"
        raise DmveError(
            f"Cannot use {error.filename or run.path}: {error.strerror}. {remedy} and repeat "
            "the command. The run resumes from its last checkpoint."
        ) from None


def _introduce(run: RunDir, learner: Learner, renderer: str) -> None:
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
