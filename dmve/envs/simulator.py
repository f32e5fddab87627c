"""What each suite provides: one frame at a time, in its own units."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from dmve.envs.actions import Actions

Factory = Callable[..., Any]  # Makes a Gymnasium environment.


class SimulationError(Exception):
    """The physics broke down. That spoils the episode, and not the environment."""


class Simulator(Protocol):
    offered: Sequence[tuple[tuple, Any]]  # The path and the Gymnasium space of each entry.
    actions: Actions
    info: Mapping[str, Any]  # Of the latest frame.
    renderer: str
    modules: Sequence[str]  # Those that hold a user's own environment.
    declares_its_end: bool  # Whether its episodes are known to have a time limit.

    def reset(self, seed: int) -> None: ...
    def reseed(self, seed: int) -> None:
        """Change the chance to come, and nothing of the present."""

    def advance(self, action: Any) -> tuple[float, bool, bool]:
        """One frame. Returns the reward, and whether the episode terminated or was cut off."""

    def observe(self) -> Any: ...
    def render(self) -> np.ndarray | None: ...
    def close(self) -> None: ...
