"""Numbers and tables for the terminal."""

from collections.abc import Mapping, Sequence


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a plain-text table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def readable(number: float) -> str:
    """One decimal, or three digits of a number that is small."""
    return f"{number:#.3g}" if 0 < abs(number) < 10 else f"{number:z.1f}"


def duration(seconds: float) -> str:
    return _in_units(seconds, {"days": 86400, "h": 3600, "min": 60, "s": 1})


def bytes_text(count: float) -> str:
    return _in_units(count, {"TB": 1e12, "GB": 1e9, "MB": 1e6})


def _in_units(amount: float, units: Mapping[str, float]) -> str:
    name = next((name for name, unit in units.items() if amount >= unit), list(units)[-1])
    return f"{amount / units[name]:,.1f} {name}"
