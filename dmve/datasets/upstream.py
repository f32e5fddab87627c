"""Upstream Dreamer's episodes: a .npz file each, whose rows are as ours."""

import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box

from dmve.config.settings import Config
from dmve.envs import reading
from dmve.envs.actions import Actions
from dmve.envs.parts import nested
from dmve.envs.spaces import Arrays, Spaces
from dmve.errors import DmveError

MAX_BYTES = 4 * 2**30  # Of one episode, which is held in memory.
NOT_OBSERVED = ("action", "reward", "discount", "is_first", "is_last", "is_terminal")


class UpstreamEpisodes:
    def __init__(self, path: Path, config: Config):
        folder = path / "episodes" if (path / "episodes").is_dir() else path
        found = [path] if path.is_file() else folder.glob("*.npz")
        self._files = sorted(file for file in found if not file.name.startswith("."))
        self._config, self.count = config, len(self._files)

    def spaces(self) -> Spaces:
        first = _load(self._files[0])
        offered = [
            (tuple(k.split("/")), _space(x)) for k, x in first.items() if k not in NOT_OBSERVED
        ]
        taken, size = first["action"][1:], first["action"].shape[1]
        actions = Actions.box(-np.ones(size), np.ones(size), dtype="")
        if size > 1 and np.isin(taken, (0, 1)).all() and (taken.sum(1) == 1).all():
            actions = Actions.choice(size, dtype="")
        return reading.read(offered, actions, self._config)

    def misfits(self, spaces: Spaces) -> list[str]:
        first, config = _load(self._files[0]), self._config
        shapes = {name: array.shape[1:] for name, array in first.items()}
        found = [
            f"it has no {part.name} of shape {part.shape}"
            for part in (*spaces.pictures, *spaces.vectors)
            if shapes.get(part.name) not in (part.shape, _stored_shape(part, spaces))
        ]
        if shapes["action"] != (spaces.actions.size,):
            found.append(f"its action has {shapes['action'][0]} values, not {spaces.actions.size}")
        if spaces.mask and "action_mask" not in first:
            found.append("it has no action_mask")
        # The files do not tell their action repeat, but a whole Control Suite episode does.
        decisions, frames = len(first["reward"]) - 1, config.time_limit or 1000
        if config.suite == "dmc" and decisions != -(-frames // config.action_repeat):
            found.append(
                f"its episodes have {decisions} decisions, and not the time_limit of {frames} over "
                f"the action_repeat of {config.action_repeat}"
            )
        return found

    def episodes(self, spaces: Spaces, skipped: int) -> Iterator[Arrays]:
        for file in self._files[skipped:]:
            arrays = _load(file)
            observation = nested((name.split("/"), array) for name, array in arrays.items())
            try:
                rows = spaces.encode_all(observation, arrays, len(arrays["reward"]))
                if arrays["action"].shape[1] != spaces.actions.size:
                    raise DmveError(f"Its action must have {spaces.actions.size} values.")
            except DmveError as error:
                raise DmveError(f"{file}: {error} Mend or remove that file.") from None
            yield rows | {name: arrays[name].astype(np.float32) for name in NOT_OBSERVED[:3]}


def _stored_shape(part: object, spaces: Spaces) -> tuple:
    channels = getattr(part, "channels", None)
    return (spaces.side, spaces.side, len(channels)) if channels else (-1,)


def _space(array: np.ndarray) -> Box:
    if array.dtype == np.uint8:
        return Box(0, 255, array.shape[1:], np.uint8)
    return Box(-np.inf, np.inf, array.shape[1:])


def _load(file: Path) -> Arrays:
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it unpacks to over {MAX_BYTES >> 30} GB")
        with np.load(file, allow_pickle=False) as content:
            arrays = {k: x for k, x in content.items() if x.ndim and x.dtype.kind in "biuf"}
        if "is_terminal" in arrays:  # As later Dreamers write it.
            arrays.setdefault("discount", 1.0 - arrays["is_terminal"])
        if missing := [name for name in NOT_OBSERVED[:3] if name not in arrays]:
            raise ValueError(f"it has no {missing[0]}")
        action, reward, discount = (arrays[name] for name in NOT_OBSERVED[:3])
        if reward.ndim != 1 or len(reward) < 2 or discount.shape != reward.shape:
            raise ValueError("reward and discount must have one number a row, for two rows or more")
        if action.ndim != 2 or len(action) != len(reward) or not np.abs(action).max() <= 1.001:
            raise ValueError("action must have a vector a row, one-hot or from -1 to 1")
        if not np.isfinite([reward, discount]).all():
            raise ValueError("its reward or discount holds NaN or infinity")
    except (OSError, ValueError, EOFError, AttributeError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds pickles, which are never loaded" if "pickle" in str(error) else error
        raise DmveError(f"{file} is no episode: {cause}. Mend or remove that file.") from None
    return arrays
