"""The rows of metrics that a run makes, and who is told of them."""

import logging
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from dmve.storage import videos
from dmve.storage.checkpoints import Counters
from dmve.storage.metrics import MetricsLog
from dmve.storage.rundir import RunDir
from dmve.training import runaway
from dmve.training.collector import Episode, exploration_amount
from dmve.training.learner import Learner

log = logging.getLogger(__name__)

Row = dict[str, Any]
Callback = Callable[[Row], Any]


class Reporter:
    def __init__(
        self, run: RunDir, learner: Learner, counters: Counters, sizes: np.ndarray, step: int
    ):
        self._run, self._learner, self._counters = run, learner, counters
        self.metrics = MetricsLog(run, learner.config, sizes)
        self._began = time.monotonic() - counters.elapsed
        self._last_training = step, time.monotonic()
        self._untold: list[Row] = []

    @property
    def elapsed(self) -> float:
        """Seconds, summed over resumes."""
        return time.monotonic() - self._began

    def episode(self, step: int, kind: str, episode: Episode) -> None:
        self._write(step, self._episode_row(kind, episode), "sim")

    def test(self, step: int, episode: Episode) -> float | None:
        """Returns the evaluation's score, if this episode is its last."""
        counters, row = self._counters, self._episode_row("test", episode)
        counters.test_returns.append(episode.total_reward)
        counters.test_successes += row.get("test/success", 0)
        if (count := len(counters.test_returns)) == self._learner.config.eval_episodes:
            row["test/mean_return"] = float(np.mean(counters.test_returns))
            if counters.reports_success:
                row["test/success_rate"] = counters.test_successes / count
            counters.test_returns, counters.test_successes, counters.evaluated_at = [], 0, step
        self._write(step, row, "sim")
        return row.get("test/mean_return")

    def training(self, step: int) -> None:
        learner, counters, config = self._learner, self._counters, self._learner.config
        metrics = learner.take_metrics()
        if not counters.warned_of_runaway:
            largest = (counters.largest_reward or 0) / learner.reward_unit
            if warning := runaway.warning(config, metrics, largest):
                log.warning("At step %s, %s", f"{step:,}", warning)
                counters.warned_of_runaway = True
        values = {"expl_amount": exploration_amount(config, step)}
        values |= metrics if config.log_scalars else {}
        values |= {"updates": counters.updates, "skipped_updates": learner.counter("skipped")}
        (before, then), now = self._last_training, time.monotonic()
        self._write(step, values | {"fps": (step - before) / (now - then)}, "agent")
        self._last_training, counters.logged_at = (step, now), step

    def video(self, step: int, name: str, frames: np.ndarray) -> None:
        path = self._run.videos / f"{step:09d}.{name}.gif"
        if gif := videos.write(path, map(videos.still, frames)):
            self.metrics.add_video(step, name, path, gif)

    def tell(self, callback: Callback | None) -> bool:
        """Hand over the rows since the last call. Returns whether the callback asks to stop."""
        rows, self._untold = self._untold, []
        answers = [callback(row) for row in rows if callback]
        return any(answer is True or answer is np.True_ for answer in answers)

    def _episode_row(self, kind: str, episode: Episode) -> Row:
        values = {"return": episode.total_reward, "length": len(episode.rows) - 1}
        self._counters.reports_success |= "success" in episode.outcome
        if self._counters.reports_success:  # Some tasks tell of it only when it comes.
            values["success"] = 0.0
        row = {f"{kind}/{name}": value for name, value in (values | episode.outcome).items()}
        return row | {"episodes": self._counters.episodes}

    def _write(self, step: int, values: Row, group: str) -> None:
        values = values | {"time/elapsed": round(self.elapsed, 3)}
        self.metrics.write(step, values, group)
        self._untold.append({"step": step, **values})
