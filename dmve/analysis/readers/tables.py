"""Plain CSV: the columns task, method, seed, step and a metric, with rows in any order."""

import csv
import io
import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dmve.analysis.curves import from_text
from dmve.analysis.readers.text import read_text
from dmve.analysis.runs import ORIGIN, RETURN, STEP, TIME, Run
from dmve.config.tasks import task_names
from dmve.errors import DmveError

NAMES = ("task", "method", "seed")
# The later ones are DrQ-v2's and TD-MPC2's.
SPELLINGS = {STEP: (STEP, "steps", "frame"), "method": ("method", "agent")}
SPELLINGS |= {RETURN: (RETURN, "return", "score", "episode_reward", "reward"), TIME: (TIME, "hour")}
SPELLINGS |= {"test/success": ("test/success", "success")}
BLANKS = ("", "na", "n/a", "#n/a", "null", "none")
HEADER_WITHIN_LINES = 20


def read_table(path: Path, xaxis: str, yaxis: str) -> Iterator[Run]:
    try:
        records = list(_records(path, xaxis, yaxis))
    except csv.Error as error:
        raise DmveError(f"{path} is not valid CSV ({error}). Save it again as CSV.") from None
    if not records:
        raise DmveError(f"{path} has no rows below its header. Add some, or leave the file out.")
    tasks = task_names(task for task, *_ in records)
    methods: dict[str, str] = {}
    points = defaultdict(list)
    origins: dict[tuple, dict[str, str]] = defaultdict(dict)
    for task, spelling, seed, x, y, origin in records:
        method = methods.setdefault(unicodedata.normalize("NFKC", spelling).casefold(), spelling)
        points[tasks[task], method, seed].append((x, y))
        origins[tasks[task], method, seed] |= origin
    for (task, method, seed), pairs in points.items():
        xs, ys = np.array(pairs).T
        yield Run(task, method, seed, path.resolve(), xs, ys, origin=origins[task, method, seed])


def other_columns(path: Path, xaxis: str, yaxis: str) -> list[str]:
    """Those that `read_table` passes over."""
    *_, header = _find_header(path, read_text(path).splitlines())
    taken = {_column(path, header, name) for name in (xaxis, yaxis)}
    known = {"", *ORIGIN}.union(*map(_spellings, NAMES))
    return [name for index, name in enumerate(header) if index not in taken and name not in known]


def _records(path: Path, xaxis: str, yaxis: str) -> Iterator[tuple]:
    """Each row's task, method, seed, x, y and origin."""
    lines = io.StringIO(read_text(path), newline="").readlines()
    start, delimiter, header = _find_header(path, lines)
    # As TD-MPC2 publishes them: a folder for each method, and in it a file for each task.
    by_path = {
        "task": Path(path.name.removesuffix(".gz")).stem,
        "method": path.absolute().parent.name,
    }
    by_path = {name: text for name, text in by_path.items() if not _spellings(name) & {*header}}
    columns = {x: _column(path, header, x) for x in (*NAMES, xaxis, yaxis) if x not in by_path}
    described = {name: header.index(name) for name in ORIGIN if name in header}
    rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True)
    for row in rows:
        cells = [cell.strip() for cell in row] + [""] * (len(header) - len(row))
        if not any(cells) or [_plain(cell) for cell in cells] == header:
            continue
        place = f"{path}, line {start + 1 + rows.line_num}"
        if any(cells[len(header) :]):
            raise DmveError(f"{place} has more cells than the header. Quote cells with commas.")
        for name, cell in zip(header, cells, strict=False) if by_path else ():
            # It may be the task or the method under another name, and rows must not be merged.
            if (
                header.index(name) not in columns.values()
                and re.search(r"[^\W\d]{2}", cell)
                and cell.lower() not in (*BLANKS, "nan", "inf")
            ):
                raise DmveError(
                    f"{path} has no column {min(by_path)!r}, and has text in {name!r}. Rename that "
                    "column, or delete it."
                )
        named = by_path | {name: cells[column] for name, column in columns.items()}
        task, method, seed, x, y = (named[name] for name in (*NAMES, xaxis, yaxis))
        if not (task and method and seed):
            raise DmveError(f"{place} lacks a task, method or seed. Fill them in or delete it.")
        if xaxis == STEP and re.fullmatch(r"[1-9]\d{0,2}([.,]\d{3})+", x):
            raise DmveError(f"{place}: the step {x!r} is ambiguous. Write it without separators.")
        task, method, seed = map(from_text, (task, method, re.sub(r"[.,]0+$", "", seed)))
        origin = {name: from_text(cells[i]) for name, i in described.items() if cells[i]}
        yield task, method, seed, *(_number(cell, delimiter, place) for cell in (x, y)), origin


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The header's line index, delimiter and names. A title may stand above it."""
    for index, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            header = [_plain(cell) for cell in cells]
            has = {name for name in (*NAMES, STEP) if _spellings(name) & {*header}}
            if has >= {"task", "method"} or has >= {"seed", STEP}:
                return index, delimiter, header
    raise DmveError(
        f"{path} has no header in its first {HEADER_WITHIN_LINES} lines. It needs the columns "
        "seed, step and the metric, and may have task and method. Save it as UTF-8."
    )


def _column(path: Path, header: list[str], name: str) -> int:
    for spelling in map(_plain, SPELLINGS.get(name, [name])):
        if header.count(spelling) > 1:
            raise DmveError(f"{path} has two columns named {spelling!r}. Rename one.")
        if spelling in header:
            return header.index(spelling)
    raise DmveError(
        f"{path} has no column {name!r}, only {', '.join(filter(None, header))}. "
        "Add it, or choose other columns with --xaxis and --yaxis."
    )


def _spellings(name: str) -> set[str]:
    return set(SPELLINGS.get(name, [name]))


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "_", name.lower()).strip("_")


def _number(cell: str, delimiter: str, place: str) -> float:
    if cell.lower() in BLANKS:
        return math.nan
    try:
        # Spreadsheets separate by semicolons exactly where the comma is the decimal mark.
        return float(cell.replace(",", ".") if delimiter == ";" else cell)
    except ValueError:
        raise DmveError(f"{place}: {cell!r} is not a number. Write it like 1234.5.") from None
