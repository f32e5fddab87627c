"""Using a run from Python: its policy and its episodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dmve.collector import stack
from dmve.config import Config
from dmve.envs.workers import Worker
from dmve.errors import DmveError
from dmve.learner import Learner, tensorflow_programs
from dmve.replay import Replay
from dmve.rundir import RunDir
from dmve.spaces import Arrays, Spaces

CHECKPOINTS = ("latest", "best")


def read_checkpoint(run: RunDir, checkpoint: str) -> Arrays:
    if checkpoint not in CHECKPOINTS:
        raise DmveError(f"checkpoint must be latest or best, not {checkpoint!r}.")
    return run.checkpoints.load_best() if checkpoint == "best" else run.checkpoints.load()


def unchanged_spaces(run: RunDir, worker: Worker) -> Spaces:
    spaces, _ = worker.call("describe")
    if run.exists() and spaces != run.spaces():
        task = run.config().task
        raise DmveError(f"The observations or actions of {task} have changed. Undo that.")
    return spaces


def restored_learner(config: Config, spaces: Spaces, saved: Arrays) -> Learner:
    learner = Learner(config, spaces, tensorflow_programs(config, spaces))
    learner.restore(saved)
    return learner


class Policy:
    """A trained agent, acting as in evaluation and in the environment's own units.

    It expects each action to be repeated for `action_repeat` frames, as in training.
    """

    def __init__(self, learner: Learner):
        self.learner = learner
        self.action_repeat = learner.config.action_repeat
        self.reset()

    def reset(self, seed: int = 0) -> None:
        """Begin an episode. The seed decides the latent samples."""
        self._memory = self.learner.blank_memory(1)
        self._key = np.array([seed % 2**31, 0], np.int32)

    def act(self, observation: Any) -> Any:
        spaces, noise = self.learner.spaces, self.learner.config.eval_noise
        inputs = stack([spaces.encode(observation, inputs_only=True)])
        self._memory = self.learner.act("evaluate", inputs, self._memory, noise, self._key)
        self._key[1] += 1
        return spaces.actions.decode(self._memory["action"][0])


def load(run: str | Path, checkpoint: str = "latest") -> Policy:
    """The policy of a run folder's `latest` or `best` checkpoint. It needs no environment."""
    folder = RunDir(run)
    spaces, saved = folder.spaces(), read_checkpoint(folder, checkpoint)
    return Policy(restored_learner(folder.config(), spaces, saved))


def episodes(run: str | Path) -> Iterator[Arrays]:
    """The training episodes in the latest checkpoint's replay, oldest first.

    Each has `action`, `reward`, `discount` and the observation's own keys, as upstream's do.
    """
    folder = RunDir(run)
    spaces = folder.spaces()
    if folder.record()["replay_dropped"]:
        raise DmveError(f"{folder.path} has dropped its replay, so it has no episodes.")
    replay = Replay(folder.replay, spaces, folder.checkpoints.load()["replay"])

    def named(episode: Arrays) -> Arrays:
        parts = spaces.split_state(episode.pop("state")) if "state" in episode else {}
        return parts | episode

    return map(named, replay.episodes())
