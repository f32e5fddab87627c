"""Each update's batch, read ahead by other threads."""

import collections
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from dmve import seeds
from dmve.backend.cpu import cores
from dmve.storage.replay import Replay, Windows
from dmve.training.learner import Learner

# Each has a thread. Decompressing a paper-size batch takes longer than a GPU's update.
BATCHES_AHEAD = min(max(len(cores()) // 2, 3), 8)


def with_continuations(batch: dict[str, np.ndarray], continues: Any) -> dict[str, np.ndarray]:
    """A batch as the compiled update takes it."""
    return batch | {"continues": np.full(len(batch["mask"]), continues, np.float32)}


class Batches:
    """`last` holds the windows of the last update, with episodes counted from the run's first."""

    def __init__(self, learner: Learner, replay: Replay, last: np.ndarray | None):
        self._learner, self._replay, self.last = learner, replay, last
        self._readers = ThreadPoolExecutor(BATCHES_AHEAD)
        self._ahead: collections.deque[tuple[np.ndarray, Future]] = collections.deque()

    def peek(self, number: int, due: int, episodes: int) -> Any:
        """The batch of update `number`, once `episodes` have been stored.

        No episode is added before update `due`, so the batches up to there can be read ahead.
        """
        # Replay counts from its oldest episode. Adding those dropped gives numbers that last.
        dropped = np.zeros((len(Windows._fields), 1), int)
        dropped[0] = episodes - len(self._replay)
        for ahead in range(number + len(self._ahead), min(number + BATCHES_AHEAD, due)):
            previous = self._ahead[-1][0] if self._ahead else self.last
            windows = self._windows(ahead, None if previous is None else previous - dropped)
            self._ahead.append((windows + dropped, self._readers.submit(self._read, windows)))
        return self._ahead[0][1].result()

    def take(self) -> None:
        self.last, _ = self._ahead.popleft()

    def close(self) -> None:
        self._readers.shutdown(cancel_futures=True)

    def _windows(self, number: int, previous: np.ndarray | None) -> Windows:
        config = self._learner.config
        generator = seeds.generator(config.seed, "batch", number)
        count, length = config.batch_size, config.batch_length
        fresh = self._replay.draw(generator, count, length, config.dataset_balance)
        if previous is None:
            return fresh
        wanted = generator.random(count) < config.carry_state
        return self._replay.follow(Windows(*previous), wanted, fresh, length)

    def _read(self, windows: Windows) -> Any:
        batch = self._replay.read(windows, self._learner.config.batch_length)
        return self._learner.programs.put(with_continuations(batch, windows.continues))
