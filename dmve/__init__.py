"""Dreamer with dynamic-horizon value expansion: `train`, `load` and `episodes`."""

import importlib
from typing import Any

from dmve.errors import DmveError

__all__ = ["DmveError", "episodes", "load", "train"]
_HOMES = {"train": "dmve.training", "load": "dmve.trained", "episodes": "dmve.trained"}


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands and environment workers start at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'dmve' has no attribute {name!r}")
    return getattr(importlib.import_module(_HOMES[name]), name)
