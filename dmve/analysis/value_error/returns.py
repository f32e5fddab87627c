"""The discounted returns that the stochastic policy collects from one state of a real episode."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dmve import seeds
from dmve.envs.simulator import SimulationError
from dmve.envs.workers import Worker
from dmve.errors import DmveError
from dmve.training.collector import Episode, repeatable, stack
from dmve.training.learner import Learner

TAIL = 0.02  # A rollout stops once the discount has fallen to this.
MAX_DISCOUNT = 0.999  # Rollouts of 3,900 decisions.


class Returns(NamedTuple):
    values: np.ndarray  # One per rollout.
    unseen: float  # The mean weight, out of 1, of the rewards that had to be extrapolated.

    @property
    def mean(self) -> float:
        return float(self.values.mean())

    @property
    def noise(self) -> float:
        """The standard error of the mean."""
        return float(self.values.std(ddof=1)) / math.sqrt(len(self.values))


def discounted(rewards: np.ndarray, discount: float, terminated: bool) -> tuple[float, float]:
    """r_0 + c r_1 + ..., and the weight of its unseen part, which repeats the last third's mean."""
    unseen = 0 if terminated else discount ** len(rewards)
    tail = unseen * rewards[2 * len(rewards) // 3 :].mean() / (1 - discount)
    return rewards @ discount ** np.arange(len(rewards)) + tail, unseen


def real_returns(
    learner: Learner, workers: Sequence[Worker], episode: Episode, row: int, count: int
) -> Returns:
    results: list[tuple[float, float]] = []
    while len(results) < count:
        name = seeds.integer(episode.seed, "rollouts", len(results))
        try:
            results += _roll_out(learner, workers, episode, row, name)
        except SimulationError as error:
            raise DmveError(f"A rollout broke the physics ({error}). Try another --seed.") from None
    values, unseen = np.array(results[:count]).T
    return Returns(values, float(unseen.mean()))


def _roll_out(
    learner: Learner, workers: Sequence[Worker], episode: Episode, row: int, name: int
) -> list[tuple[float, float]]:
    """One rollout per worker. Each has its own latent samples, actions and environment noise."""
    config, past = learner.config, stack(episode.rows[: row + 1])
    for lane, worker in enumerate(workers):
        worker.send("branch", episode.seed, past["action"][1:], seeds.integer(name, lane))
    memory = learner.blank_memory(len(workers))  # Made while the workers retrace the episode.
    for time in range(row):
        seen = stack([episode.rows[time]] * len(workers))
        memory = learner.act("collect", seen, memory, 0, seeds.key(name, "past", time))
        memory["action"] = np.stack([past["action"][time + 1]] * len(workers))

    rows = [worker.receive() for worker in workers]
    if any(not np.array_equal(new[key], past[key][-1]) for new in rows for key in repeatable(new)):
        raise DmveError(
            f"An episode of {config.task} does not follow from its seed and actions, so its states "
            "cannot be visited again. Make reset(seed) decide all of its chance."
        )

    rewards = [[new["reward"]] for new in rows]
    running, time = list(range(len(workers))), 0
    while running and config.discount ** (time := time + 1) > TAIL:
        memory = learner.act("collect", stack(rows), memory, 0, seeds.key(name, "future", time))
        for lane in running:
            workers[lane].send("step", memory["action"][lane])
        for lane in list(running):
            rows[lane], _, done, _ = workers[lane].receive()
            rewards[lane].append(rows[lane]["reward"])
            if done:
                running.remove(lane)

    def as_learned(raw: np.ndarray) -> np.ndarray:
        unit = learner.reward_unit
        return unit * np.tanh(raw / unit) if config.clip_rewards == "tanh" else raw

    return [
        discounted(as_learned(np.array(collected, float)), config.discount, not last["discount"])
        for collected, last in zip(rewards, rows, strict=True)
    ]
