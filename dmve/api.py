"""What `import dmve` offers: training, and a run's policy and episodes."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dmve.config.stacking import resolve
from dmve.envs.parts import Picture
from dmve.envs.simulator import Factory
from dmve.envs.spaces import PICTURES, Arrays
from dmve.errors import DmveError
from dmve.storage.replay import Replay
from dmve.storage.rundir import RunDir
from dmve.training.learner import Learner
from dmve.training.reporter import Callback
from dmve.training.startup import run_training

if TYPE_CHECKING:
    from dmve.world_model import WorldModel


def train(
    env: Factory | None = None,
    configs: str | Path | Sequence[str | Path] = (),
    callback: Callback | None = None,
    **options: Any,
) -> Path:
    """Train or resume as `train.py` does, with its flags as keywords. Returns the run folder.

    `env` is a function or class that makes a Gymnasium environment from `env_kwargs`.
    `callback` gets each row of metrics. If it returns True or raises, the run saves and stops.
    """
    if not (callback is None or callable(callback)):
        raise DmveError(f"callback must be a function of a row of metrics, not {callback!r}.")
    if env is not None:
        if not callable(env):
            raise DmveError("env must make a new environment each time, as `lambda: MyEnv()` does.")
        name = getattr(env, "__name__", "")
        if not name.isidentifier() and not {"task", "logdir"} & set(options):
            raise DmveError("Name this environment's runs, with task='gym_<name>' or a logdir.")
        options.setdefault("task", f"gym_{name if name.isidentifier() else 'custom'}")
    config = resolve(configs, **options)
    if env is not None and config.suite != "gym":
        raise DmveError(
            f"With an environment of your own, task begins with gym_: not {config.task}."
        )
    return run_training(config, env, callback=callback)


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

    def act(self, observation: Any, info: Any = None) -> Any:
        """`info` is needed where the environment gives its action_mask there."""
        spaces, noise = self.learner.spaces, self.learner.config.eval_noise
        inputs = spaces.encode_all(observation, info, None, inputs_only=True)
        self._memory = self.learner.act("evaluate", inputs, self._memory, noise, self._key)
        self._key[1] += 1
        return spaces.actions.decode(self._memory["action"][0])

    @functools.cached_property
    def world_model(self) -> "WorldModel":
        from dmve.world_model import WorldModel

        return WorldModel(self.learner)


def load(run: str | Path, checkpoint: str = "latest") -> Policy:
    """The policy of a run folder's `latest` or `best` checkpoint. It needs no environment."""
    folder = RunDir(run)
    spaces, saved = folder.spaces(), folder.checkpoints.load_model(checkpoint)
    return Policy(Learner.of(folder.config(), spaces, saved))


def episodes(run: str | Path) -> Iterator[Arrays]:
    """The training episodes in the latest checkpoint's replay, oldest first.

    Each has `action`, `reward`, `discount` and the observation's own keys, as upstream's do.
    An observation's key that is taken becomes `observation/<key>`.
    """
    folder = RunDir(run)
    spaces = folder.spaces()
    replay = Replay(folder.replay, spaces, folder.replay_index())

    def named(episode: Arrays) -> Arrays:
        rows = {name: x for name, x in episode.items() if name not in (*PICTURES, "state")}
        for part, array in spaces.split(episode):
            name = part.name
            if isinstance(part, Picture):
                name = part.field if len(spaces.pictures) == 1 else name
            elif not part.classes:
                array = array.reshape(-1, *part.shape)
            rows[f"observation/{name}" if name in rows else name] = array
        return rows

    return map(named, replay.episodes())
