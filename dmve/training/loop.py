"""Collect, update, evaluate, save.

What comes next follows from counters alone, and each piece of work changes them in one go. So the
run can be saved between any two pieces, and go on from there as if it had never stopped.
"""

import collections
import contextlib
import copy
import dataclasses
import logging
import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
from tqdm import tqdm

from dmve import seeds
from dmve.config.settings import Config
from dmve.datasets import Dataset
from dmve.envs.spaces import Arrays
from dmve.envs.workers import Worker
from dmve.errors import Diverged, DmveError
from dmve.storage.checkpoints import Best, Checkpoint, Counters
from dmve.storage.replay import Replay
from dmve.storage.rundir import RunDir
from dmve.training.batches import Batches
from dmve.training.collector import Collector, evaluation_episodes, stack
from dmve.training.films import films
from dmve.training.interrupts import Interrupted, Interrupts
from dmve.training.learner import Learner
from dmve.training.progress import Progress
from dmve.training.reporter import Callback, Reporter

log = logging.getLogger(__name__)

# float16 may skip 15 updates in a row while its loss scale comes down.
MAX_SKIPPED_IN_A_ROW = 25
LONGEST_FIRST_EPISODE = 10_000  # In decisions, where no time limit is known.


def updates_due(config: Config, step: int) -> int:
    """`pretrain` updates at the end of the prefill, then `train_steps` per `train_every` steps."""
    if step < config.prefill:
        return 0
    return config.pretrain + config.train_steps * ((step - config.prefill) // config.train_every)


class Loop:
    """`workers` are the training environments, then any for evaluation.

    `episodes_end` says whether they are known to have a time limit.
    """

    def __init__(
        self,
        run: RunDir,
        learner: Learner,
        workers: Sequence[Worker],
        interrupts: Interrupts,
        saved: Checkpoint | None,
        episodes_end: bool,
        callback: Callback | None,
    ):
        self.run, self.learner, self.interrupts = run, learner, interrupts
        self.config = config = learner.config
        self.collector = Collector(learner, workers[: config.envs], interrupts)
        self._test_workers, self._episodes_end = workers[config.envs :], episodes_end
        self._callback = callback
        self.counters = Counters(largest_reward=0)
        self.replay = Replay(
            run.replay, learner.spaces, saved.replay if saved else None, config.replay_capacity
        )
        if saved:
            with interrupts.allowed():
                self.counters = saved.counters
                learner.restore(saved.learning)
                self.replay.skip_damaged()
                self.collector.restore(saved.collection)
                if self.counters.largest_reward is None:
                    for episode in self.replay.episodes():
                        self._note_rewards(episode)
            log.info("Resuming at step %s.", f"{self.step:,}")
        log_sizes = saved.log_sizes if saved else np.zeros(2, int)
        self._reporter = Reporter(run, learner, self.counters, log_sizes, self.step)
        self._best = run.checkpoints.restore_best(saved) if saved else None
        self._saved_segments = self._segments()
        # Updates have a thread, so that this one can answer a signal in the middle of one.
        self._updater, self._writer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._batches = Batches(learner, self.replay, saved.windows if saved else None)
        self._writes: collections.deque[Future] = collections.deque()
        self._progress = Progress(config.steps, updates_due(config, config.steps))
        self._is_compiled = False
        self._saved_at = time.monotonic()

    @property
    def step(self) -> int:
        return self.collector.steps

    def train(self, dataset: Dataset | None) -> bool:
        """Returns whether it reached its last step: a callback may stop it sooner."""
        is_hurried = False
        try:
            if not self.run.checkpoints.exist():
                self._save()
                self._finish_writes()
            if dataset:
                self._import(dataset)
            return self._work()
        except Diverged:
            raise
        except (Interrupted, DmveError) as error:
            is_hurried = isinstance(error, Interrupted)
            self._finish_writes()
            if isinstance(error, DmveError) and not self.run.has_logged():
                self.run.checkpoints.clear()  # No work is lost, and the remedy may be a flag.
            else:
                self._stop()
            raise
        finally:
            self._progress.close()
            self._updater.shutdown(wait=False)
            self._batches.close()
            self._writer.shutdown()
            with contextlib.suppress(OSError):  # Only a write that has failed is left to flush.
                self._reporter.metrics.close(wait=not is_hurried)

    def _stop(self) -> None:
        if self._is_healthy():
            self._save()
            self._finish_writes()
            log.info("Saved at step %s. Repeat the command to resume.", f"{self.step:,}")
        else:
            log.warning("The last update was not finite, so the earlier checkpoint stands.")

    def _work(self) -> bool:
        counters = self.counters
        prefill = max(self.config.prefill - counters.imported_steps, 0) if self.config.envs else 0
        self.config = config = dataclasses.replace(self.config, prefill=prefill)
        while True:
            if self._is_told_to_stop():
                self._stop()
                return False
            self._progress.tick(self.step, counters.updates)
            self._finish_writes(wait=False)
            if self._is_time_to_save() and self._is_healthy():
                self._save()
            if not (self._episodes_end or counters.episodes):
                self._refuse_an_endless_episode()

            prefilled = len(self.replay) > 0 and counters.stored_steps >= config.prefill
            if prefilled and counters.updates < updates_due(config, self.step):
                self._update()
            elif prefilled and self._is_due(counters.logged_at, config.log_every):
                self._reporter.training(self.step)
            elif config.eval_episodes and (
                counters.test_returns
                or (prefilled and self._is_due(counters.evaluated_at, config.eval_every))
                or (self.step >= config.steps and counters.evaluated_at < self.step)
            ):
                self._evaluate()
            elif self.step < config.steps and config.envs:
                self._collect(random=not prefilled)
            elif self.step < config.steps:  # Offline, steps are only the schedule's clock.
                tick = math.gcd(config.train_every, config.log_every, config.eval_every)
                self.collector.steps = min(self.step // tick * tick + tick, config.steps)
            else:
                break
        if not (self._is_healthy() or self.learner.is_finding_its_loss_scale()):
            raise self._divergence()
        self._save()
        self._finish_writes()
        self.run.finish(self.step)
        return True

    def _is_told_to_stop(self) -> bool:
        """The callback is called between pieces of work, where the run can be saved."""
        try:
            return self._reporter.tell(self._callback)
        except Exception:
            self._stop()
            raise

    def _is_time_to_save(self) -> bool:
        """A segment that replay has left behind can be deleted only once checkpoints have too."""
        overdue = time.monotonic() - self._saved_at >= self.config.checkpoint_every
        return overdue or self._segments()[0] > self._saved_segments[0]

    def _refuse_an_endless_episode(self) -> None:
        config = self.config
        longest = max(LONGEST_FIRST_EPISODE * config.action_repeat * config.envs, config.prefill)
        if self.step >= min(longest, config.steps):
            raise DmveError(
                f"No episode of {config.task} has ended in {self.step:,} steps, and it declares no "
                "time limit. Only whole episodes are learned from, so give --time_limit, such as "
                "1000, or one above the length of its episodes if they do end."
            )

    def _is_due(self, last: int, every: int) -> bool:
        prefill = self.config.prefill
        return last < 0 or (self.step - prefill) // every > (last - prefill) // every

    # The pieces of work

    def _import(self, dataset: Dataset) -> None:
        counters = self.counters
        if counters.imported and dataset.count != counters.dataset_count:
            raise DmveError(
                "The dataset has changed in the middle of being read. Repeat the command, and it "
                "is read from its start."
            )
        counters.dataset_count = dataset.count
        episodes = dataset.episodes(self.learner.spaces, counters.imported)
        bar: dict[str, Any] = {"unit": " episodes", "disable": None, "leave": False}
        for _ in tqdm(range(counters.imported, dataset.count), "Reading the dataset", **bar):
            with self.interrupts.allowed():
                rows = next(episodes)
            self._store(rows, steps := (len(rows["reward"]) - 1) * self.config.action_repeat)
            counters.imported += 1
            counters.imported_steps += steps
            if self._is_time_to_save():
                self._save()
        counters.is_imported = True
        log.info(f"Dataset     {counters.imported:,} episodes, {counters.imported_steps:,} steps")

    def _store(self, rows: Arrays, steps: int) -> None:
        self.replay.add(rows, steps)
        self.learner.track_units(rows)
        self._note_rewards(rows)

    def _collect(self, random: bool) -> None:
        for episode in self.collector.advance(random):
            self._store(stack(episode.rows), episode.frames)
            self.counters.episodes += 1
            self.counters.stored_steps += episode.frames
            self._progress.returns["train"] = episode.total_reward
            self._reporter.episode(self.step, "train", episode)

    def _note_rewards(self, episode: Arrays) -> None:
        largest = float(np.abs(episode["reward"]).max())
        self.counters.largest_reward = max(self.counters.largest_reward or 0, largest)

    def _update(self) -> None:
        number, due = self.counters.updates, updates_due(self.config, self.step)
        key = seeds.key(self.config.seed, "update", number)
        if self.learner.programs.hardware.xla and not self._is_compiled:
            log.info("Compiling the update with XLA. That may take a few minutes.")
        self._is_compiled = True
        with self.interrupts.allowed():
            batch = self._batches.peek(number, due, self.counters.episodes + self.counters.imported)
            result = self._updater.submit(self.learner.updated, batch, key).result()
        self.learner.commit(result)
        self._batches.take()
        self.counters.updates += 1
        if self.counters.updates % 100 == 0 or self.counters.updates == due:
            self._is_healthy()

    def _is_healthy(self) -> bool:
        """Whether the last update was applied. Raises once too many in a row were not."""
        skipped = self.learner.counter("skipped_in_a_row")
        if skipped >= MAX_SKIPPED_IN_A_ROW:
            raise self._divergence()
        return skipped == 0

    def _divergence(self) -> Diverged:
        return Diverged(
            f"The losses or gradients of {self.learner.counter('skipped_in_a_row')} update(s) in a "
            f"row were not finite, at step {self.step:,}. The last good checkpoint is in "
            f"{self.run.checkpoints.folder}. Start a run with lower learning rates, or with "
            "--precision 32."
        )

    def _evaluate(self) -> None:
        config, counters = self.config, self.counters
        numbers = range(len(counters.test_returns), config.eval_episodes)
        names = ((config.seed, self.step, number) for number in numbers)
        with self.interrupts.allowed():
            episodes = evaluation_episodes(self.learner, self._test_workers, names)
            if config.log_images and self.learner.spaces.pictures and not counters.test_returns:
                made = films(self.learner, episodes[0], self.replay, self.step)
                for film in self._updater.submit(list, made).result():
                    self._write(self._reporter.video, self.step, *film)
        for episode in episodes:
            score = self._reporter.test(self.step, episode)
        if score is not None:
            self._progress.returns["test"] = score
            if not self._best or score > self._best.score:
                model = self.learner.saved_model()
                self._best = Best(model.weight, model.moments, np.array(score), np.array(self.step))
                self._write(self.run.checkpoints.save_best, self._best)

    # Saving

    def _save(self) -> None:
        self._finish_writes()
        self.counters.elapsed = self._reporter.elapsed
        checkpoint = Checkpoint(
            self.learner.snapshot(),
            self.collector.snapshot(),
            copy.deepcopy(self.counters),
            self.replay.index.copy(),
            self._reporter.metrics.sizes(),
            self._batches.last,
            self._best,
        )
        (oldest, newest), self._saved_segments = self._saved_segments, self._segments()

        def write() -> None:
            self.replay.sync(newest)
            self._reporter.metrics.sync()
            self.run.checkpoints.save(checkpoint)
            self.replay.delete_before(oldest)  # The previous checkpoint needs the rest.

        self._write(write)
        self._saved_at = time.monotonic()

    def _segments(self) -> list[int]:
        """The oldest and the newest replay segment in use."""
        segments = self.replay.index["segment"]
        return [int(segments[0]), int(segments[-1])] if len(segments) else [0, 0]

    def _write(self, function: Callable[..., None], *arguments: Any) -> None:
        self._writes.append(self._writer.submit(function, *arguments))

    def _finish_writes(self, wait: bool = True) -> None:
        """Raise the error of any write that has failed."""
        while self._writes and (wait or self._writes[0].done()):
            self._writes.popleft().result()
