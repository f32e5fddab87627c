"""The start of a run: settle its settings, claim its folder, and hand over to the loop."""

import contextlib
import errno
import logging
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from dmve.backend import nvidia
from dmve.backend.allocator import keep_freed_memory
from dmve.backend.cpu import processor
from dmve.config import names
from dmve.config.settings import Config
from dmve.config.settling import settle
from dmve.config.tasks import module_and_id
from dmve.datasets import checked_size, open_dataset
from dmve.envs import workers
from dmve.envs.environment import Description
from dmve.envs.simulator import Factory
from dmve.envs.spaces import Spaces
from dmve.errors import DmveError
from dmve.storage.dashboard import require_wandb
from dmve.storage.replay import Replay
from dmve.storage.rundir import RunDir
from dmve.text import bytes_text, readable
from dmve.training.collector import evaluation_lanes
from dmve.training.footprint import disk_bytes, memory_bytes
from dmve.training.interrupts import Interrupts
from dmve.training.learner import Learner, Programs, tensorflow_programs
from dmve.training.loop import Loop
from dmve.training.progress import Console
from dmve.training.reporter import Callback
from dmve.training.warm_start import warm_start

log = logging.getLogger(__name__)

ProgramMaker = Callable[[Config, Spaces], Programs]
REMEDIES: dict[int | None, str] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG), "Free some space"),
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENOENT),
        "Make it a writable folder, or choose a --logdir,",
    ),
    **dict.fromkeys((errno.ENOLCK, errno.ENOSYS), "Choose a --logdir where files can be locked,"),
}


def run_training(
    config: Config,
    factory: Factory | None = None,
    make_programs: ProgramMaker | None = None,
    callback: Callback | None = None,
) -> Path:
    Console.attach()
    require_wandb(config)
    run = RunDir(names.folder(workers.nameable(config, factory)))
    with Interrupts() as interrupts, contextlib.ExitStack() as cleanup:
        cleanup.enter_context(_disk_faults(run))
        config = run.check(config)
        known = run.known_spaces()
        environments, dataset = [], None
        for settings, count in (
            (config.for_collection(), config.envs),
            (config, evaluation_lanes(config, config.eval_episodes)),
        ):
            started = workers.started(settings, count, factory, saved=known)
            environments += cleanup.enter_context(started)
        with interrupts.allowed():
            if environments:
                task = workers.opened(config, environments)
            else:
                spaces = known or (dataset := open_dataset(config)).spaces()
                task = Description(spaces, "no rendering", (), True, ())
        spaces, config = task.spaces, settle(config, task.spaces.actions.discrete)
        run.warn_of_edits(is_its_script=factory is not None)
        if config.agent.startswith("__main__:"):
            log.warning("eval and export will not find a class that is in the script. Import it.")
        if (finished_at := run.finished_at()) >= config.steps:
            log.info(
                "%s is finished at step %s. Raise --steps to go on.", run.path, f"{finished_at:,}"
            )
            return run.path

        keep_freed_memory(config)
        with interrupts.allowed():
            imported = 0
            if config.dataset and not (known and run.checkpoints.load().counters.is_imported):
                dataset = dataset or open_dataset(config)
                imported = checked_size(dataset, spaces, config)
            programs = (make_programs or tensorflow_programs)(config, spaces)
            if programs.hardware.is_cpu and not make_programs:
                nvidia.refuse_an_idle_gpu()
            learner = Learner(config, spaces, programs)
            if config.init_from and not known:
                warm_start(learner)
        cleanup.enter_context(run.locked())
        run.check(config)  # Another process may have come first.
        saved = run.checkpoints.load() if run.has_begun() else None
        if saved:
            Replay(run.replay, spaces, saved.replay).require_files()
            dataset = None if saved.counters.is_imported else dataset
        modules = [*task.modules, *_modules(config, factory)]
        run.begin(config, spaces, f"{processor()}: {programs.hardware}", modules)
        _introduce(run, learner, task, imported)
        episodes_end = task.declares_its_end or not config.envs
        loop = Loop(run, learner, environments, interrupts, saved, episodes_end, callback)
        del saved
        if loop.train(dataset):
            _conclude(run, loop.step)
    return run.path


def _conclude(run: RunDir, step: int) -> None:
    status = run.status()
    score = "" if status.score is None else f", with test return {readable(status.score)}"
    log.info(f"Finished at step {step:,}{score}.")
    if not status.finished:
        log.info(f"The run keeps its earlier goal. Go on to it with --steps {run.config().steps}.")


def _modules(config: Config, factory: Factory | None) -> list[str]:
    """Those that the settings and the factory name."""
    maker = getattr(getattr(factory, "func", factory), "__module__", None)
    registrar = module_and_id(config.task)[0]
    return [name for name in (config.agent.partition(":")[0], maker, registrar) if name]


@contextlib.contextmanager
def _disk_faults(run: RunDir) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f"Cannot use {error.filename or run.path}: " if error.errno in REMEDIES else ""
        remedy = REMEDIES.get(error.errno, "Mend that")
        raise DmveError(
            f"{place}{error.strerror if place else error}. {remedy} and repeat the command. The "
            "run resumes from its last checkpoint."
        ) from error


def _introduce(run: RunDir, learner: Learner, task: Description, imported: int) -> None:
    config, programs = learner.config, learner.programs
    sizes = programs.layout.sizes
    counts = ", ".join(f"{size:,} {group}" for group, size in sorted(sizes.items(), reverse=True))
    disk = disk_bytes(config, learner.spaces, sum(sizes.values()), imported)
    memory = memory_bytes(config, learner.spaces, sum(sizes.values()), programs.hardware.dtype)
    space = f"{bytes_text(disk)} of disk ({bytes_text(shutil.disk_usage(run.path).free)} free)"
    log.info(f"Run         {run.path}")
    log.info(f"Device      {programs.hardware}")
    log.info(f"Renderer    {task.renderer}")
    spaces = task.spaces
    entries = [*(task.account or (part.name for part in spaces.parts))]
    if spaces.pictures and (side := config.image_size) < spaces.side:
        entries.append(f"The agent sees pictures averaged down to {side} x {side}.")
    log.info("Observes    " + "\n            ".join(entries))
    log.info(f"Acts with   {spaces.actions}")
    log.info(f"Parameters  {counts}")
    log.info(f"Expect      {bytes_text(memory)} of memory, {space}")
    if programs.hardware.is_cpu and sizes["model"] > 3e6:
        log.info("A paper-size run takes most of a week on a CPU. Try --configs cpu first.")
