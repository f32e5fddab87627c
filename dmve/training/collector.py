"""Runs episodes: several at a time for training, or from start to end for evaluation."""

import dataclasses
import itertools
import logging
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from dmve import seeds
from dmve.backend.cpu import cores
from dmve.config.settings import Config
from dmve.envs.environment import Transition
from dmve.envs.simulator import SimulationError
from dmve.envs.spaces import MASK, PICTURES, Arrays
from dmve.envs.workers import Worker
from dmve.errors import DmveError
from dmve.storage.checkpoints import Collection
from dmve.training.interrupts import Interrupts
from dmve.training.learner import Learner

log = logging.getLogger(__name__)

MAX_PHYSICS_ERRORS = 10
MAX_TEST_ENVIRONMENTS = 4  # One thread decides for them all.


def stack(rows: Sequence[Arrays]) -> Arrays:
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def repeatable(row: Arrays) -> Arrays:
    """What tells whether an episode was retraced. A GPU may round a pixel either way."""
    return {name: x for name, x in row.items() if name not in PICTURES or "state" not in row}


@dataclasses.dataclass
class Episode:
    seed: int
    rows: list[Arrays]
    frames: int = 0
    outcome: dict[str, float] = dataclasses.field(default_factory=dict)

    def extend(self, transition: Transition) -> None:
        self.rows.append(transition.row)
        self.frames, self.outcome = self.frames + transition.frames, transition.outcome

    @property
    def total_reward(self) -> float:
        return sum(float(row["reward"]) for row in self.rows)


def checksum(row: Arrays) -> int:
    return zlib.crc32(b"".join(array.tobytes() for array in row.values()))


def report_physics_error(error: SimulationError, in_a_row: int) -> None:
    if in_a_row >= MAX_PHYSICS_ERRORS:
        raise DmveError(f"{in_a_row} episodes in a row broke the physics. Mend the task: {error}")
    log.warning("Replacing an episode that ended in a physics error: %s", error)


def evaluation_lanes(config: Config, episodes: int) -> int:
    """How many to open. Only the Control Suite is known to allow any number at once."""
    side_by_side = (config.suite, config.parallel) == ("dmc", "process")
    return min(episodes, min(len(cores()), MAX_TEST_ENVIRONMENTS) if side_by_side else 1)


def evaluation_episodes(
    learner: Learner,
    workers: Sequence[Worker],
    names: Iterable[Sequence[int]],
    watch: Callable = lambda worker, row: None,
    program: str = "evaluate",
) -> list[Episode]:
    """An episode in each worker, side by side. Each follows from its name alone."""
    episodes: dict[int, Episode] = {}
    playing = {
        lane: _play(learner, worker, name, watch, program)
        for lane, (worker, name) in enumerate(zip(workers, names, strict=False))
    }
    while playing:
        for lane in list(playing):
            if episode := next(playing[lane]):
                episodes[lane] = episode
                del playing[lane]
    return [episodes[lane] for lane in sorted(episodes)]


def _play(
    learner: Learner, worker: Worker, name: Sequence[int], watch: Callable, program: str
) -> Iterator[Episode | None]:
    """Yields None while its worker steps, and at last the episode. `watch` sees each row."""
    for attempt in itertools.count(1):
        seed = seeds.integer("evaluation", *name, attempt)
        try:
            episode = Episode(seed, [worker.call("reset", seed)])
            memory, done = learner.blank_memory(1), False
            while not done:
                watch(worker, episode.rows[-1])
                key, observation = seeds.key(seed, episode.frames), stack(episode.rows[-1:])
                memory = learner.act(program, observation, memory, learner.config.eval_noise, key)
                worker.send("step", memory["action"][0])
                yield None
                episode.extend(transition := worker.receive())
                done = transition.done
            watch(worker, episode.rows[-1])
            yield episode
        except SimulationError as error:
            report_physics_error(error, attempt)


def exploration_amount(config: Config, step: int) -> float:
    decay = 0.5 ** (step / config.expl_decay) if config.expl_decay else 1
    return max(config.expl_amount * decay, config.expl_min)


class Collector:
    """The training environments, their open episodes and the policy's memory of them."""

    def __init__(self, learner: Learner, workers: Sequence[Worker], interrupts: Interrupts):
        self._learner, self._config = learner, learner.config
        self._workers, self._interrupts = workers, interrupts
        self._open: dict[int, Episode] = {}
        self._memory = learner.blank_memory(len(workers))
        self._begun, self._physics_errors = 0, 0
        self.steps = 0

    def advance(self, random: bool) -> list[Episode]:
        """One decision in every environment. Returns the episodes that it ends."""
        self._begin_episodes()
        config, memory, count = self._config, self._memory, len(self._workers)
        # A physics error may leave `steps` as it was, and must not bring the same draws again.
        moment = (config.seed, "collect", self.steps, self._begun)
        with self._interrupts.allowed():
            observation = stack([self._open[slot].rows[-1] for slot in range(count)])
            if random:
                generator, legal = seeds.generator(*moment), observation.get(MASK)
                actions = self._learner.spaces.actions.random(generator, count, legal)
            else:
                amount, key = exploration_amount(config, self.steps), seeds.key(*moment)
                memory = self._learner.act("collect", observation, memory, amount, key)
                actions = memory["action"]
            results = self._call("step", dict(enumerate(actions)))
        self._memory = memory
        ended = []
        for slot, transition in results:
            self._open[slot].extend(transition)
            self.steps += transition.frames
            if transition.done:
                ended.append(self._open.pop(slot))
                self._physics_errors = 0
        return ended

    def _begin_episodes(self) -> None:
        while idle := [slot for slot in range(len(self._workers)) if slot not in self._open]:
            numbers = enumerate(idle, self._begun)
            drawn = {slot: seeds.integer(self._config.seed, "episode", n) for n, slot in numbers}
            with self._interrupts.allowed():
                results = self._call("reset", drawn)
            self._begun += len(idle)
            self._memory = {name: array.copy() for name, array in self._memory.items()}
            for slot, row in results:
                self._open[slot] = Episode(drawn[slot], [row])
                for array in self._memory.values():
                    array[slot] = 0

    def _call(self, method: str, arguments: dict[int, Any]) -> Iterator[tuple[int, Any]]:
        """Call now. Iterating gives the results, and drops the episodes whose physics failed."""
        for slot, argument in arguments.items():
            self._workers[slot].send(method, argument)
        results: dict[int, Any] = {}
        for slot in arguments:
            try:
                results[slot] = self._workers[slot].receive()
            except SimulationError as error:
                results[slot] = error

        def survivors() -> Iterator[tuple[int, Any]]:
            for slot, result in results.items():
                if isinstance(result, SimulationError):
                    self._open.pop(slot, None)
                    self._physics_errors += 1
                    report_physics_error(result, self._physics_errors)
                else:
                    yield slot, result

        return survivors()

    def snapshot(self) -> Collection:
        """An open episode is saved as its seed and its actions, which bring it back."""
        saved = Collection(np.array([self.steps, self._begun]), self._memory, {}, {})
        for slot, episode in self._open.items():
            saved.actions[str(slot)] = np.array([row["action"] for row in episode.rows])
            last = repeatable(episode.rows[-1])
            saved.origin[str(slot)] = np.array([episode.seed, checksum(last)])
        return saved

    def restore(self, saved: Collection) -> None:
        self._memory = saved.memory
        self.steps, self._begun = saved.counts.tolist()
        for slot, actions in saved.actions.items():
            seed, fingerprint = saved.origin[slot].tolist()
            episode = _retrace(self._workers[int(slot)], seed, actions[1:])
            last = episode.rows[-1] if episode else {}
            # The first release summed the whole row.
            if episode and fingerprint in (checksum(repeatable(last)), checksum(last)):
                self._open[int(slot)] = episode
            else:
                log.warning("An open episode does not follow from its seed, so it restarts.")


def _retrace(worker: Worker, seed: int, actions: np.ndarray) -> Episode | None:
    try:
        episode = Episode(seed, [worker.call("reset", seed)])
        for action in actions:
            episode.extend(transition := worker.call("step", action))
            if transition.done:
                return None
    except SimulationError:
        return None
    return episode
