"""What an episode's `info` dictionaries add up to."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

MAX_KEYS = 100
NUMBERS = (int, float, np.number, np.bool_)


class Outcome:
    def __init__(self) -> None:
        self._last: dict[str, float] = {}
        self._sums: dict[str, float] = {}

    def add(self, info: Mapping[str, Any], prefix: str = "") -> None:
        for key, value in info.items():
            name = f"{prefix}{key}"
            if isinstance(value, np.ndarray) and value.size == 1:
                value = value.item()
            if isinstance(value, Mapping):
                self.add(value, f"{name}/")
            has_room = name in self._last or len(self._last) < MAX_KEYS or "success" in name
            if has_room and isinstance(value, NUMBERS) and math.isfinite(number := float(value)):
                self._last[name], self._sums[name] = number, self._sums.get(name, 0) + number

    def metrics(self) -> dict[str, float]:
        """`success` counts at any step, as in Meta-World, and `is_success` at the last one."""
        values = {f"info/{name}": value for name, value in self._last.items()}
        values |= {f"info/{name}_sum": total for name, total in self._sums.items()}
        if (success := self._sums.get("success", self._last.get("is_success"))) is not None:
            values["success"] = float(success > 0)
        return {name: value for name, value in values.items() if math.isfinite(value)}
