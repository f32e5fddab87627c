"""Upstream Dreamer's episodes: a .npz file each, whose rows are as ours."""

import dataclasses
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from dmve.config.settings import Config
from dmve.envs import reading
from dmve.envs.actions import Actions
from dmve.envs.parts import Part, Picture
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
        seen = {name: x for name, x in first.items() if name not in NOT_OBSERVED}
        is_bare = [*seen] in (["state"], ["observation"], ["image"])
        offered = [(() if is_bare else tuple(k.split("/")), _space(x)) for k, x in seen.items()]
        taken, size = first["action"][1:], first["action"].shape[1]
        actions = Actions.box(-np.ones(size), np.ones(size), dtype="")
        if size > 1 and np.isin(taken, (0, 1)).all() and (taken.sum(1) == 1).all():
            actions = Actions.choice(size, dtype="")
        return reading.read(offered, actions, self._config)

    def misfits(self, spaces: Spaces) -> list[str]:
        first, config = _load(self._files[0]), self._config
        held = ", ".join(f"{k} {x.shape[1:]}" for k, x in first.items() if k not in NOT_OBSERVED)
        parts = spaces.parts
        lacking = [f"{x.name} {x.shape}" for x in parts if not _as_in_file(x, spaces, first)]
        found = [f"it has {held}, and no {', '.join(lacking)}"] * bool(lacking)
        if (size := first["action"].shape[1]) != spaces.actions.size:
            found.append(f"its action has {size} values, not {spaces.actions.size}")
        if spaces.mask and "action_mask" not in first:
            found.append("it has no action_mask")
        # The files do not tell their action repeat, but a whole Control Suite episode does.
        decisions, frames = len(first["reward"]) - 1, config.time_limit or 1000
        if config.suite == "dmc" and decisions != -(-frames // config.action_repeat):
            repeat, limit = max(round(frames / decisions), 1), decisions * config.action_repeat
            found.append(
                f"its episodes have {decisions} decisions, as with --action_repeat {repeat} or "
                f"--time_limit {limit}"
            )
        return found

    def episodes(self, spaces: Spaces, skipped: int) -> Iterator[Arrays]:
        for file in self._files[skipped:]:
            arrays = _load(file)
            try:
                rows = _rows(spaces, arrays)
            except DmveError as error:
                raise DmveError(f"{file}: {error} Mend or remove that file.") from None
            yield rows | {name: arrays[name].astype(np.float32) for name in NOT_OBSERVED[:3]}


def _rows(spaces: Spaces, arrays: Arrays) -> Arrays:
    found: Any = [
        [_as_in_file(x, spaces, arrays) for x in parts]
        for parts in (spaces.pictures, spaces.vectors)
    ]
    if not all(map(all, found)) or arrays["action"].shape[1] != spaces.actions.size:
        raise DmveError("It does not have the entries and shapes of the first.")
    own = dataclasses.replace(spaces, pictures=tuple(found[0]), vectors=tuple(found[1]))
    return own.encode_all(arrays, arrays, len(arrays["reward"]))


def _as_in_file(part: Part, spaces: Spaces, arrays: Arrays) -> Part | None:
    """How to read it, whether it is as the environment gave it or as `dmve.episodes` does."""
    names = [f"observation/{part.name}", part.name, *["observation"] * (not part.path)]
    if isinstance(part, Picture) and len(spaces.pictures) == 1:
        names.append(part.field)
    if (name := next((name for name in names if name in arrays), None)) is None:
        return None
    array, part = arrays[name], dataclasses.replace(part, path=(name,))
    if isinstance(part, Picture):
        stored = (spaces.side, spaces.side, len(part.channels))
        is_raw = array.shape[1:] == part.shape and array.max() <= part.white
        if array.shape[1:] == stored and not is_raw and (array.dtype == np.uint8 or not part.white):
            return Picture(
                part.path, stored, channels=tuple(range(stored[2])), white=255 * bool(part.white)
            )
    elif part.classes and array.shape[1:] == (part.size,) != part.shape:
        return Part(part.path, (part.size,))
    return part if array.shape[1:] == part.shape else None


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
        if action[0].any():
            raise ValueError(
                "a row must hold the action that led to it, so the first must be zeros. Shift the "
                "actions and rewards down a row"
            )
        if not np.isfinite([reward, discount]).all():
            raise ValueError("its reward or discount holds NaN or infinity")
    except (OSError, ValueError, EOFError, AttributeError, zipfile.BadZipFile, zlib.error) as error:
        cause = "it holds pickles, which are never loaded" if "pickle" in str(error) else error
        raise DmveError(f"{file} is no episode: {cause}. Mend or remove that file.") from None
    return arrays
