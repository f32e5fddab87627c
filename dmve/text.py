"""Numbers and tables for the terminal."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The lines of a plain-text table."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def readable(number: float) -> str:
    """One decimal, or three digits of a number that is small."""
    return f"{number:#.3g}" if 0 < abs(number) < 10 else f"{number:z.1f}"
