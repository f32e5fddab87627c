"""The replay of another of our runs."""

import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dmve.config.settings import Config
from dmve.config.tasks import is_same_task
from dmve.envs import reading
from dmve.envs.spaces import PICTURES, Arrays, Spaces
from dmve.errors import DmveError
from dmve.storage.replay import Replay
from dmve.storage.rundir import RunDir

log = logging.getLogger(__name__)


class RunEpisodes:
    def __init__(self, path: Path, config: Config):
        self._run, self._config = RunDir(path), config
        self._spaces, self._theirs = self._run.spaces(), self._run.config()
        self._index = self._run.replay_index()
        self.count = len(self._index)
        Replay(self._run.replay, self._spaces, self._index).require_files()
        if not is_same_task(self._theirs.task, config.task):
            log.warning(f"{path} has the rewards of {self._theirs.task}, and they are learned too.")

    def spaces(self) -> Spaces:
        config, own = self._config, self._spaces
        reading.require_keys((part.path for part in own.parts), config)
        if config.read_as not in ({}, self._theirs.read_as):
            raise DmveError("A run's episodes have been read already. Leave out --read_as.")
        pictures = tuple(x for x in own.pictures if reading.is_chosen(x.path, config))
        vectors = tuple(x for x in own.vectors if reading.is_chosen(x.path, config))
        own = dataclasses.replace(own, side=reading.stored_side(config))
        return reading.as_obs_says(
            dataclasses.replace(own, pictures=pictures, vectors=vectors), config
        )

    def misfits(self, spaces: Spaces) -> list[str]:
        own = self._spaces
        held = {part.meaning for part in own.parts}
        parts = spaces.parts
        found = [f"it has no {x.name} of shape {x.shape}" for x in parts if x.meaning not in held]
        found += reading.action_misfits(spaces, own.actions, bool(own.mask))
        if spaces.pictures and own.pictures and own.side != spaces.side:
            found.append(f"its image_size is {self._theirs.image_size}")
        if self._theirs.action_repeat != self._config.action_repeat:
            found.append(f"its action_repeat is {self._theirs.action_repeat}")
        if spaces.pictures and self._theirs.suite == "dmc":
            names = ("render", "cameras")
            unlike = [x for x in names if getattr(self._theirs, x) != getattr(self._config, x)]
            found += [f"it has --{name} {getattr(self._theirs, name)!r}" for name in unlike]
        return found

    def episodes(self, spaces: Spaces, skipped: int) -> Iterator[Arrays]:
        wanted = {name: spaces.pictures_in(name) for name in PICTURES} | {"state": spaces.vectors}
        for number in range(skipped, self.count):
            replay = Replay(self._run.replay, self._spaces, self._index[number : number + 1])
            if (rows := next(replay.episodes(), None)) is None:
                raise DmveError(f"{self._run.replay} is damaged. Resume that run once to mend it.")
            columns = {part.meaning: array for part, array in self._spaces.split(rows)}
            for name, parts in wanted.items():
                if parts:
                    rows[name] = np.concatenate([columns[part.meaning] for part in parts], -1)
            yield {name: rows[name] for name in spaces.row}
