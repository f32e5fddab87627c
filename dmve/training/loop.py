"""Collect, update, evaluate, save.

What comes next follows from counters alone, and each piece of work changes them in one go. So the
run can be saved between any two pieces, and go on from there as if it had never stopped.
"""

import collections
import contextlib
import copy
import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from dmve import seeds
from dmve.config.settings import Config
from dmve.envs.spaces import Arrays
from dmve.envs.workers import Worker
from dmve.errors import Diverged, DmveError
from dmve.storage import videos
from dmve.storage.checkpoints import Best, Checkpoint, Counters
from dmve.storage.metrics import MetricsLog
from dmve.storage.replay import Replay
from dmve.storage.rundir import RunDir
from dmve.training import runaway
from dmve.training.batches import Batches
from dmve.training.collector import (
    Collector,
    Episode,
    evaluation_episode,
    exploration_amount,
    stack,
)
from dmve.training.interrupts import Interrupted, Interrupts
from dmve.training.learner import Learner
from dmve.training.progress import Progress

log = logging.getLogger(__name__)

# float16 may skip 15 updates in a row while its loss scale comes down.
MAX_SKIPPED_IN_A_ROW = 25
PREDICTED_SEQUENCES = 6
LONGEST_FIRST_EPISODE = 10_000  # In decisions, where no time limit is known.


def updates_due(config: Config, step: int) -> int:
    """`pretrain` updates at the end of the prefill, then `train_steps` per `train_every` steps."""
    if step < config.prefill:
        return 0
    return config.pretrain + config.train_steps * ((step - config.prefill) // config.train_every)


class Loop:
    """`workers` are the training environments, then the one for evaluation.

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
    ):
        self.run, self.learner, self.interrupts = run, learner, interrupts
        self.config = config = learner.config
        self.collector = Collector(learner, workers[:-1], interrupts)
        self._test_worker, self._episodes_end = workers[-1], episodes_end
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
        self._metrics = MetricsLog(run, saved.log_sizes if saved else np.zeros(2, int))
        self._best = run.checkpoints.restore_best(saved) if saved else None
        self._saved_segments = self._segments()
        # Updates have a thread, so that this one can answer a signal in the middle of one.
        self._updater, self._writer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._batches = Batches(learner, self.replay, saved.windows if saved else None)
        self._writes: collections.deque[Future] = collections.deque()
        self._progress = Progress(config.steps, updates_due(config, config.steps))
        self._is_compiled = False
        self._began = time.monotonic() - self.counters.elapsed
        self._saved_at = time.monotonic()
        self._last_log = self.step, time.monotonic()

    @property
    def step(self) -> int:
        return self.collector.steps

    def train(self) -> None:
        try:
            self._work()
        except Diverged:
            raise
        except (Interrupted, DmveError) as error:
            self._finish_writes()
            if isinstance(error, DmveError) and not self.run.has_logged():
                self.run.checkpoints.clear()  # No work is lost, and the remedy may be a flag.
            elif self._is_healthy():
                self._save()
                self._finish_writes()
                log.info("Saved at step %s. Repeat the command to resume.", f"{self.step:,}")
            else:
                log.warning("The last update was not finite, so the earlier checkpoint stands.")
            raise
        finally:
            self._progress.close()
            self._updater.shutdown(wait=False)
            self._batches.close()
            self._writer.shutdown()
            with contextlib.suppress(OSError):  # Only a write that has failed is left to flush.
                self._metrics.close()

    def _work(self) -> None:
        config, counters = self.config, self.counters
        if not self.run.checkpoints.exist():
            self._save()
            self._finish_writes()
        while True:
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
                self._log_training()
            elif counters.test_returns or (
                (prefilled and self._is_due(counters.evaluated_at, config.eval_every))
                or (self.step >= config.steps and counters.evaluated_at < self.step)
            ):
                self._evaluate()
            elif self.step < config.steps:
                self._collect(random=not prefilled)
            else:
                break
        if not (self._is_healthy() or self.learner.is_finding_its_loss_scale()):
            raise self._divergence()
        self._save()
        self._finish_writes()
        self.run.finish(self.step)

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

    def _collect(self, random: bool) -> None:
        for episode in self.collector.advance(random):
            arrays = stack(episode.rows)
            self.replay.add(arrays, episode.frames)
            self.learner.track_units(arrays)
            self._note_rewards(arrays)
            self.counters.episodes += 1
            self.counters.stored_steps += episode.frames
            self._progress.returns["train"] = episode.total_reward
            self._log_episode("train", episode)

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
            batch = self._batches.peek(number, due, self.counters.episodes)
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
        name = config.seed, self.step, len(counters.test_returns)
        with self.interrupts.allowed():
            episode = evaluation_episode(self.learner, self._test_worker, name)
            if config.log_images and self.learner.spaces.image and not counters.test_returns:
                self._film(episode)
        counters.test_returns.append(episode.total_reward)
        self._log_episode("test", episode)
        if len(counters.test_returns) == config.eval_episodes:
            self._progress.returns["test"] = score = float(np.mean(counters.test_returns))
            counters.test_returns, counters.evaluated_at = [], self.step
            if not self._best or score > self._best.score:
                model = self.learner.saved_model()
                self._best = Best(model.weight, model.moments, np.array(score), np.array(self.step))
                self._write(self.run.checkpoints.save_best, self._best)

    def _film(self, episode: Episode) -> None:
        stem = self.run.videos / f"{self.step:09d}"
        frames = [row["image"] for row in episode.rows]
        self._write(videos.write, stem.with_suffix(".episode.gif"), frames)
        if not len(self.replay):
            return
        moment = self.config.seed, "video", self.step
        shape = PREDICTED_SEQUENCES, self.config.batch_length
        batch = self.replay.sample(seeds.generator(*moment), *shape)
        try:
            predicted = self._updater.submit(
                self.learner.predict, batch, seeds.key(*moment)
            ).result()
        except Exception as error:
            log.warning("Could not make the prediction video: %s", error)
        else:
            comparison = videos.comparison(batch["image"], predicted)
            self._write(videos.write, stem.with_suffix(".prediction.gif"), comparison)

    # Logging and saving

    def _log_episode(self, kind: str, episode: Episode) -> None:
        values = {f"{kind}/return": episode.total_reward, f"{kind}/length": len(episode.rows) - 1}
        self._log(values | {"episodes": self.counters.episodes}, "sim")

    def _log_training(self) -> None:
        metrics = self.learner.take_metrics()
        if not self.counters.warned_of_runaway:
            largest = (self.counters.largest_reward or 0) / self.learner.reward_unit
            if warning := runaway.warning(self.config, metrics, largest):
                log.warning("At step %s, %s", f"{self.step:,}", warning)
                self.counters.warned_of_runaway = True
        values = {"expl_amount": exploration_amount(self.config, self.step)}
        values |= metrics if self.config.log_scalars else {}
        values |= {
            "updates": self.counters.updates,
            "skipped_updates": self.learner.counter("skipped"),
        }
        (step, then), now = self._last_log, time.monotonic()
        self._log(values | {"fps": (self.step - step) / (now - then)}, "agent")
        self._last_log, self.counters.logged_at = (self.step, now), self.step

    def _log(self, values: dict[str, Any], group: str) -> None:
        elapsed = round(time.monotonic() - self._began, 3)
        self._metrics.write(self.step, values | {"time/elapsed": elapsed}, group)

    def _save(self) -> None:
        self._finish_writes()
        self.counters.elapsed = time.monotonic() - self._began
        checkpoint = Checkpoint(
            self.learner.snapshot(),
            self.collector.snapshot(),
            copy.deepcopy(self.counters),
            self.replay.index.copy(),
            self._metrics.sizes(),
            self._batches.last,
            self._best,
        )
        (oldest, newest), self._saved_segments = self._saved_segments, self._segments()

        def write() -> None:
            self.replay.sync(newest)
            self._metrics.sync()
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
