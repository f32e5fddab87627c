"""Decides from an environment's Gymnasium spaces how each of its entries is read."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

from dmve.config.settings import Config
from dmve.envs.actions import Actions, Control
from dmve.envs.parts import Part, Picture, spelt
from dmve.envs.spaces import MASK, SIDE, Spaces
from dmve.errors import DmveError, nearest

MAX_STATE_SIZE, MAX_ACTION_SIZE, MAX_CHANNELS = 65_536, 4096, 256
# Narrower grids are tables or symbols. It takes more to tell so of other numbers than bytes.
LEAST_SIDE, LEAST_DEPTH_SIDE = 16, 32
READINGS = ("state", "channels_first", "channels_last", "depth")
Leaves = Sequence[tuple[tuple, gymnasium.Space]]


def leaves(space: gymnasium.Space, path: tuple = ()) -> Iterator[tuple[tuple, gymnasium.Space]]:
    if isinstance(space, Dict | Tuple):
        for key, child in space.items() if isinstance(space, Dict) else enumerate(space):
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def camera(side: int) -> Box:
    return Box(0, 255, (side, side, 3), np.uint8)


def stored_side(config: Config) -> int:
    return max(config.image_size, SIDE)


def name_of(path: Sequence) -> str:
    return spelt(path) or "observation"


def read_actions(space: gymnasium.Space) -> Actions:
    controls = []
    if _has_numbered_keys(space):
        raise DmveError("The keys of a Dict of actions must be text. Rename them, or use a Tuple.")
    for path, leaf in leaves(space):
        if isinstance(leaf, Box):
            controls.append(Control.box(path, leaf.low, leaf.high, str(leaf.dtype)))
        elif isinstance(leaf, MultiBinary):
            count = math.prod(leaf.shape)
            controls.append(Control(path, leaf.shape, [2] * count, [0] * count, dtype="int8"))
        elif isinstance(leaf, Discrete | MultiDiscrete):
            dtype = str(leaf.dtype) if leaf.shape else "int64"
            controls.append(Control(path, leaf.shape or (), *_classes(leaf), dtype=dtype))
        else:
            raise DmveError(f"The agent cannot act in {leaf}. Add an ActionWrapper.")
    actions = Actions(tuple(sorted(controls, key=lambda control: bool(control.classes))))
    if not 1 <= actions.size <= MAX_ACTION_SIZE:
        raise DmveError(f"There may be 1 to {MAX_ACTION_SIZE} actions, not {actions.size}.")
    return actions


def has_picture(offered: Leaves, config: Config, saved: Spaces | None) -> bool:
    if saved:
        return any((x.path, x.shape) in _shapes(offered) for x in saved.pictures)
    return any(isinstance(part, Picture) for part in _parts(offered, config))


def read(offered: Leaves, actions: Actions, config: Config, mask_in_info: bool = False) -> Spaces:
    require_keys((path for path, _ in offered), config)
    in_observation = any(path[:1] == (MASK,) for path, _ in offered)
    mask = "observation" if in_observation else "info" if mask_in_info else ""
    mask = mask if actions.choices else ""
    parts = list(_parts([x for x in offered if not (mask and x[0][:1] == (MASK,))], config))
    vectors = tuple(part for part in parts if not isinstance(part, Picture))
    pictures = sorted((x for x in parts if isinstance(x, Picture)), key=lambda x: not x.white)
    if [(x.field, x.channels) for x in pictures] == [("image", (0,))]:  # As an ordinary camera.
        pictures = [dataclasses.replace(pictures[0], channels=(0, 0, 0))]
    return as_obs_says(
        Spaces(actions, tuple(pictures), vectors, True, stored_side(config), mask), config
    )


def as_obs_says(spaces: Spaces, config: Config) -> Spaces:
    for found, kind in ((spaces.vectors, "state"), (spaces.pictures, "image")):
        if not found and config.obs in (kind, "both"):
            raise DmveError(
                f"There is no {kind} to see in {config.task}. Change --obs {config.obs}."
            )
    spaces = dataclasses.replace(
        spaces,
        pictures=() if config.obs == "state" else spaces.pictures,
        sees_state=bool(spaces.vectors) and config.obs != "image",
    )
    if not spaces.inputs:
        raise DmveError(f"{config.task} gives no numbers to observe. Add an ObservationWrapper.")
    if spaces.state_size > MAX_STATE_SIZE or spaces.channels() > MAX_CHANNELS:
        raise DmveError(
            f"The observation has {spaces.state_size:,} values of state and {spaces.channels()} "
            f"channels, and {MAX_STATE_SIZE:,} or {MAX_CHANNELS} is the most. Choose entries with "
            "--obs_keys, or say how to read them with --read_as."
        )
    return spaces


def as_saved(saved: Spaces, offered: Leaves, actions: Actions, config: Config) -> Spaces:
    """A run goes on reading its environment as it began to, whatever today's rules would say."""
    if not saved.actions.controls[0].dtype:  # It began on .npz files, which hold stored forms only.
        own = read(offered, actions, config)
        names = [[x.name for x in s.parts] for s in (own, saved)]
        if own.row == saved.row and names[0] == names[1] and saved.actions.fit(actions):
            return own
    changed = [part.name for part in lacking(saved, offered)]
    if changed := changed + ["the actions"] * (not saved.actions.fit(actions)):
        raise DmveError(
            f"The observations or actions of {config.task} have changed since the run was begun: "
            f"{', '.join(changed)}. Restore them, or train with another --logdir."
        )
    return dataclasses.replace(saved, actions=actions)


def lacking(spaces: Spaces, offered: Leaves) -> list[Part]:
    """The parts that are not offered, or not in that form."""
    vectors = [_part(path, space) for path, space in offered if _is_numeric(space)]
    pictures = [x for x in spaces.pictures if (x.path, x.shape) not in _shapes(offered)]
    return [*pictures, *(part for part in spaces.vectors if part not in vectors)]


def action_misfits(spaces: Spaces, actions: Actions, has_mask: bool) -> list[str]:
    found = [f"it has no {MASK}"] if spaces.mask and not has_mask else []
    if not spaces.actions.fit(actions):
        found.append(f"its actions are {actions}, and not {spaces.actions}")
    return found


def require_keys(paths: Iterable[Sequence], config: Config) -> None:
    known = {name for path in paths for name in _names(path)}
    if unknown := sorted({*config.obs_keys.split(","), *config.read_as} - {"", MASK, *known}):
        raise DmveError(
            f"The observation has no entry {unknown[0]!r}. {nearest(unknown[0], known)} Mend "
            "--obs_keys or --read_as."
        )


def is_chosen(path: Sequence, config: Config) -> bool:
    return not config.obs_keys or not set(config.obs_keys.split(",")).isdisjoint(_names(path))


def account(spaces: Spaces, offered: Leaves) -> Iterator[str]:
    """How each entry is read."""
    parts = {part.path: part for part in (*spaces.vectors, *spaces.pictures)}
    for path, space in offered:
        part, shape = parts.get(path), " x ".join(map(str, space.shape or ()))
        if isinstance(part, Picture):
            kind = f"image with white at {part.white:g}" if part.white else "depth, standardised"
            how = f"{kind}, {len(set(part.channels))} channel(s) at {spaces.side} x {spaces.side}"
        elif part:
            how = f"state, {part.size} {'one-hot ' if part.classes else ''}value(s)"
            how += "" if spaces.sees_state else ", stored but not seen"
        elif path[:1] == (MASK,) and spaces.mask:
            how = "the legal actions"
        else:
            how = "left out, as it is text" if _is_text(space) else "left out"
        yield f"{name_of(path)}{f' ({shape})' if shape else ''}: {how}"
    if spaces.mask == "info":
        yield f"info's {MASK}: the legal actions"


def _names(path: Sequence) -> list[str]:
    """Its own, and then those above it: a key stands for all that lies below."""
    if tuple(path) in ((), ("state",)):  # A lone array, bare or beside a rendering.
        return ["observation", "state"]
    return [name_of(path[:length]) for length in range(len(path), 0, -1)]


def _shapes(offered: Leaves) -> set[tuple]:
    return {(path, space.shape) for path, space in offered}


def _has_numbered_keys(space: gymnasium.Space) -> bool:
    if isinstance(space, Dict):
        return not all(isinstance(k, str) and not _has_numbered_keys(x) for k, x in space.items())
    return isinstance(space, Tuple) and any(map(_has_numbered_keys, space))


def _is_numeric(space: gymnasium.Space) -> bool:
    return isinstance(space, Box | MultiBinary | Discrete | MultiDiscrete)


def _is_text(space: gymnasium.Space) -> bool:
    return space.dtype is not None and space.dtype.kind in "US"


def _classes(space: Discrete | MultiDiscrete) -> tuple[list[int], list[int]]:
    counts = space.n if isinstance(space, Discrete) else space.nvec
    return np.ravel(counts).tolist(), np.ravel(space.start).tolist()


def _part(path: tuple, space: gymnasium.Space) -> Part:
    classes = _classes(space) if isinstance(space, Discrete | MultiDiscrete) else ()
    return Part(path, space.shape or (), *classes)


def _parts(offered: Leaves, config: Config) -> Iterator[Part]:
    """Of the entries that the settings choose."""
    for path, space in offered:
        if _is_text(space) or not is_chosen(path, config):
            continue
        if not _is_numeric(space):
            raise DmveError(
                f"The agent cannot observe {name_of(path)}, a {space}. Leave it out with "
                "--obs_keys, or make it a Box with an ObservationWrapper."
            )
        told = next((config.read_as[name] for name in _names(path) if name in config.read_as), None)
        yield _picture(path, space, told) or _part(path, space)


def _picture(path: tuple, space: gymnasium.Space, told: str | None) -> Picture | None:
    shape, name = space.shape or (), name_of(path)
    if told not in (*READINGS, None):
        raise DmveError(f"--read_as takes {', '.join(READINGS)} for {name}, not {told!r}.")
    if told == "state":
        return None
    if len(shape) < 2 or not isinstance(space, Box | MultiBinary):
        if told:
            raise DmveError(f"{name} is a {space}, and no picture. Take it out of --read_as.")
        return None
    low, high = (space.low.min(), space.high.max()) if isinstance(space, Box) else (0, 1)
    is_whole = space.dtype is not None and space.dtype.kind in "biu"
    is_depth = told == "depth" or "depth" in name.lower()
    whites = set(np.unique(space.high).tolist()) - {0} if isinstance(space, Box) else {1}
    is_image = low >= 0 and 0 < high <= 255 and (is_whole or whites in ({1}, {255}))
    is_image = is_image and (not is_depth or (is_whole and told != "depth"))
    if told and told != "depth":
        axis = len(shape) - 2 if told == "channels_first" else max(len(shape) - 3, 0)
    else:
        least = LEAST_SIDE if is_image or is_depth else LEAST_DEPTH_SIDE
        axes = [i for i in range(len(shape) - 1) if min(shape[i : i + 2]) >= least]
        axes = [i for i in axes if shape[i] == shape[i + 1]] or axes
        if not (axes or told):
            return None
        is_plain = low >= 0 or (low, high) == (-1, 1) or is_depth
        if len(axes) != 1 or not is_plain:
            raise DmveError(
                f"{name} has the shape {shape} and values from {low:g} to {high:g}, which can be "
                f"read in several ways. Say which, as in --read_as '{{{name}: channels_last}}'. "
                "The others are channels_first and state."
            )
        (axis,) = axes
    depth = math.prod(shape) // math.prod(shape[axis : axis + 2])
    white = float(high) if is_image else 0
    return Picture(path, shape, axis=axis, channels=tuple(range(depth)), white=white)
