"""Mazes: the open grids, the textbook's, and text files."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
from scipy import ndimage

from dmve.dyna.options import MAX_SIDE
from dmve.errors import DmveError

MAX_BYTES = 2**20
MOVES = ((-1, 0), (1, 0), (0, -1), (0, 1))  # Up, down, left, right.
LEGEND = "Use . for floor, # for a wall, S for the start and G for a goal."

# Sutton and Barto, Reinforcement Learning: An Introduction, Example 8.1.
TEXTBOOK = """\
.......#G
..#....#.
S.#....#.
..#......
.....#...
.........
"""


@dataclasses.dataclass(frozen=True, eq=False)
class Maze:
    """Cells are numbered row by row. A pair's number is 4 * cell + action."""

    symbols: np.ndarray

    @functools.cached_property
    def start(self) -> int:
        return int(np.flatnonzero(self.symbols == "S")[0])

    @functools.cached_property
    def goals(self) -> np.ndarray:
        return (self.symbols == "G").ravel()

    @functools.cached_property
    def successors(self) -> np.ndarray:
        """[cell, action]: where the pair leads. Walls and borders leave the agent in place."""
        cells = np.arange(self.symbols.size).reshape(self.symbols.shape)
        floor = np.pad(np.where(self.symbols == "#", -1, cells), 1, constant_values=-1)
        ahead = [np.roll(floor, (-down, -right), (0, 1))[1:-1, 1:-1] for down, right in MOVES]
        moved = [np.where(target < 0, cells, target).ravel() for target in ahead]
        return np.stack(moved, axis=1).astype(np.uint32)

    @functools.cached_property
    def predecessors(self) -> tuple[np.ndarray, np.ndarray]:
        """[cell, slot]: the pairs that lead to the cell, four at most. And [cell]: how many."""
        pairs = np.flatnonzero(np.isin(self.symbols, [".", "S"]).repeat(4))
        pairs = pairs[np.argsort(self.successors.flat[pairs], kind="stable")]
        targets = self.successors.flat[pairs]
        table = np.zeros_like(self.successors)
        table[targets, np.arange(len(pairs)) - np.searchsorted(targets, targets)] = pairs
        return table, np.bincount(targets, minlength=len(table)).astype(np.uint32)


def open_grid(side: int) -> Maze:
    symbols = np.full((side, side), ".")
    symbols[-1, 0], symbols[0, -1] = "S", "G"
    return Maze(symbols)


def load(name: str) -> Maze:
    """The textbook's maze for "dyna", and otherwise the one in that file."""
    if name.lower() == "dyna":
        return parse(TEXTBOOK)
    path = Path(name)
    if not path.is_file():
        raise DmveError(f"There is no maze file {name}. Give a text file, or 'dyna'.")
    if path.stat().st_size > MAX_BYTES:
        raise DmveError(f"{name} is over 1 MiB. A maze has at most {MAX_SIDE} cells a side.")
    try:
        return parse(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise DmveError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except DmveError as error:
        raise DmveError(f"{name}: {error}") from None


def parse(text: str) -> Maze:
    rows = {
        number: line.strip()
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip()
    }
    _check_rows(rows)
    symbols = np.array([list(row.upper()) for row in rows.values()])
    starts = np.count_nonzero(symbols == "S")
    if starts != 1:
        found = f"{starts} starts" if starts else "no start"
        raise DmveError(f"The maze has {found}. Mark exactly one cell with S.")
    if "G" not in symbols:
        raise DmveError("The maze has no goal. Mark at least one cell with G.")
    # Episodes end at a goal, so no path leads through one.
    regions, _ = ndimage.label(np.isin(symbols, [".", "S"]))
    reachable = ndimage.binary_dilation(regions == regions[symbols == "S"])
    for row, column in np.argwhere((symbols == "G") & ~reachable):
        raise DmveError(
            f"The goal in line {list(rows)[row]}, column {column + 1} is unreachable from the "
            "start. Open a path to it that crosses no other goal, or remove it."
        )
    return Maze(symbols)


def _check_rows(rows: dict[int, str]) -> None:
    if not rows:
        raise DmveError(f"The maze is empty. {LEGEND}")
    if max(len(rows), *map(len, rows.values())) > MAX_SIDE:
        raise DmveError(f"The maze is too large. Keep to {MAX_SIDE} cells a side.")
    first = min(rows)
    for number, row in rows.items():
        for column, symbol in enumerate(row, start=1):
            if symbol not in ".#SGsg":
                raise DmveError(
                    f"Line {number}, column {column} has {symbol!r}. {LEGEND} "
                    "Leave out titles and separators."
                )
        if len(row) != len(rows[first]):
            raise DmveError(
                f"The maze is ragged: line {number} has {len(row)} cells and line {first} has "
                f"{len(rows[first])}. Make every row the same length."
            )
