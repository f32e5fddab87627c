"""Dreamer with dynamic-horizon value expansion: `train`, `load`, `episodes` and `Agent`."""

import importlib
from typing import Any

from dmve.errors import DmveError

_HOMES = dict.fromkeys(("train", "load", "episodes"), "dmve.api")
_HOMES |= dict.fromkeys(("Agent", "Result"), "dmve.agent")
_HOMES |= dict.fromkeys(("Networks", "Head"), "dmve.networks")
__all__ = ["Agent", "DmveError", "Head", "Networks", "Result", "episodes", "load", "train"]


def __getattr__(name: str) -> Any:
    """Import on first use, so that commands and environment workers start at once."""
    if name not in _HOMES:
        raise AttributeError(f"module 'dmve' has no attribute {name!r}")
    if _HOMES[name] != "dmve.api":
        importlib.import_module("dmve.backend.runtime").load_tensorflow()
    return getattr(importlib.import_module(_HOMES[name]), name)
