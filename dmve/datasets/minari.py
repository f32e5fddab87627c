"""A Minari dataset, whose observations and actions are in its environment's own units."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from dmve.config.settings import Config
from dmve.envs import reading
from dmve.envs.spaces import MASK, Arrays, Spaces
from dmve.errors import DmveError


class MinariEpisodes:
    def __init__(self, path: Path, config: Config):
        self._path, self._config = path, config
        with self._faults():
            from minari.dataset.minari_storage import MinariStorage

            # Without them, Minari would run whatever code the file names as its environment.
            if {"observation_space", "action_space"} - MinariStorage.read_raw_metadata(path).keys():
                raise ValueError("its metadata.json has no observation_space or action_space")
            self._storage = MinariStorage.read(path)
            self.count = int(self._storage.total_episodes)
            infos = [episode["infos"] for episode in self._storage.get_episodes([0][: self.count])]
        self._offered = list(reading.leaves(self._storage.observation_space))
        self._actions = reading.read_actions(self._storage.action_space)
        self._mask_in_info = any(MASK in (info or {}) for info in infos)

    def spaces(self) -> Spaces:
        return reading.read(self._offered, self._actions, self._config, self._mask_in_info)

    def misfits(self, spaces: Spaces) -> list[str]:
        lacking = reading.lacking(spaces, self._offered)
        found = [f"it has no {part.name} of shape {part.shape}" for part in lacking]
        has_mask = self._mask_in_info or any(path[:1] == (MASK,) for path, _ in self._offered)
        found += reading.action_misfits(spaces, self._actions, has_mask)
        if spaces.mask == "info" and not has_mask:
            found.append("Minari keeps `info` only with record_infos=True")
        return found + ["its action_repeat is 1"] * (self._config.action_repeat != 1)

    def episodes(self, spaces: Spaces, skipped: int) -> Iterator[Arrays]:
        boxes = [x for _, x in reading.leaves(self._storage.action_space) if isinstance(x, Box)]
        is_bounded = all(box.is_bounded() for box in boxes)
        with self._faults():
            for episode in self._storage.get_episodes(range(skipped, self.count)):
                rows = _rows(episode, spaces, clip=is_bounded)
                if np.abs(rows["action"]).max() > 1.001:
                    raise ValueError(
                        "its actions pass what the agent can reach, as they have no bounds"
                    )
                yield rows

    @contextlib.contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise DmveError(f"{error}. Run `pip install 'minari[hdf5,arrow]'`.") from None
        except Exception as error:  # Each of Minari's formats has its own ways to fail.
            cause = str(error).rstrip(".") or repr(error)
            raise DmveError(f"Cannot read the Minari dataset {self._path}: {cause}.") from None


def _rows(episode: dict[str, Any], spaces: Spaces, clip: bool) -> Arrays:
    """Minari keeps an action with the observation before it, and we with the one after."""
    reward = np.asarray(episode["rewards"], np.float32).ravel()
    if not (len(reward) and np.isfinite(reward).all()):
        raise ValueError(f"episode {episode['id']} is empty, or has NaN or infinite rewards")
    rows = spaces.encode_all(episode["observations"], episode["infos"], len(reward) + 1)
    action = spaces.actions.encode(episode["actions"], len(reward), clip)
    return rows | {
        "action": np.pad(action, [(1, 0), (0, 0)]),
        "reward": np.pad(reward, (1, 0)),
        "discount": 1 - np.pad(np.ravel(episode["terminations"]), (1, 0)).astype(np.float32),
    }
