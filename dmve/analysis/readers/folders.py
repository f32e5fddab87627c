"""Run folders, ours and upstream's: a metrics.jsonl, usually at <task>/<method>/<seed>."""

import contextlib
import json
import math
import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from dmve.analysis.readers.text import read_text
from dmve.analysis.runs import STEP, TIME, Run, survivors
from dmve.config.names import across_seeds, task_folder
from dmve.config.options import parse_yaml
from dmve.config.settings import OPTIONS
from dmve.config.settling import settle_alone
from dmve.config.stacking import FORMER_VALUES, completed, stack
from dmve.config.tasks import is_same_task
from dmve.errors import DmveError, nearest
from dmve.launch.jobs import LOG
from dmve.storage.rows import Row, parse_row
from dmve.storage.rundir import RunDir

METRICS, CONFIG = "metrics.jsonl", "config.yaml"
ELAPSED = "time/elapsed"
SEED_FOLDER = re.compile(r"(seed[-_]?)?\d+")
# What the seeds of one method may differ in.
INCIDENTAL = {"task", "seed", "configs"} | {
    name for name, option in OPTIONS.items() if not option.affects_results
}
# Converting floats is most of the cost of a long log, so they stay bytes until they are needed.
DECODER = json.JSONDecoder(parse_float=str.encode)
NUMBERS = (bytes, int, float)


def is_run_folder(folder: Path, entries: set[str]) -> bool:
    """Also true of a run that has logged nothing yet, so that it can be reported."""
    begun = not entries or not entries.isdisjoint({CONFIG, LOG, "episodes"})
    return METRICS in entries or (begun and bool(SEED_FOLDER.fullmatch(folder.name)))


def read_folder(path: Path, given: Path, xaxis: str, yaxis: str) -> Run:
    """The run in a folder or log file that was found under the path `given`."""
    log = path / METRICS if path.is_dir() else path
    folder = Path(os.path.abspath(log)).parent  # Links stay: their names are the user's labels.
    config = _read_config(folder / CONFIG)
    source, task, method, seed = _identify(folder, len(path.relative_to(given).parts), config)
    if log.name != METRICS:
        method = log.name.partition(".")[0]
    settings = {k: str(across_seeds(k, x)) for k, x in config.items() if k not in INCIDENTAL}
    xs, ys, notes = read_log(log, xaxis, yaxis)
    run = Run(task, method, seed, source.resolve(), xs, ys, settings, notes=tuple(notes))
    with contextlib.suppress(DmveError):  # A log is worth drawing without its run.json.
        run = replace(run, code=RunDir(folder).code())
    return replace(run, folder=folder)


def _read_config(path: Path) -> Row:
    config = parse_yaml(read_text(path), str(path)) if path.exists() else {}
    config = completed({str(key): value for key, value in config.items()})
    if config.keys() >= FORMER_VALUES.keys():  # Ours, which each release may spell differently.
        with contextlib.suppress(DmveError):
            return vars(settle_alone(stack([config])))
    return config


def _identify(folder: Path, depth: int, config: Row) -> tuple[Path, str, str, str]:
    """Source, task, method and seed. A config.yaml knows the task and the seed best."""
    source, task, method, seed = folder.parent, "unknown", config.get("method", folder.name), "0"
    if len(folder.parts) > 3:
        above = folder.parts[-3]
        if own := str(config.get("task", "")):
            usual = above == task_folder(own) or is_same_task(above, own)
        else:
            usual = depth >= 3 or bool(SEED_FOLDER.fullmatch(folder.name))
        if usual:
            source, (task, method, seed) = folder.parents[2], folder.parts[-3:]
            seed = numbered[0] if (numbered := SEED_FOLDER.match(seed)) else seed  # Or 0.bak.
    return source, str(config.get("task", task)), str(method), str(config.get("seed", seed))


def read_log(path: Path, xaxis: str, yaxis: str) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """The xs and ys of the rows that have the metric, and notes on what was wrong with them."""
    lines = read_text(path, errors="replace").splitlines() if path.exists() else []
    rows, damaged = _rows_with(yaxis, lines)
    notes = [f"ignored {damaged} half-written line(s)"] if damaged else []
    kept = survivors(_column(rows, STEP))
    if not kept.all():
        notes.append(f"steps go backward; later rows replace {np.sum(~kept)} earlier one(s)")
    xs = _hours(rows, lines) if xaxis == TIME else _column(rows, xaxis)
    ys = _column(rows, yaxis)
    if not rows or np.isnan(xs).all():
        return np.empty(0), np.empty(0), [*notes, _why_empty(xaxis if rows else yaxis, lines)]
    return xs[kept], ys[kept], notes


def _rows_with(key: str, lines: list[str]) -> tuple[list[Row], int]:
    """The rows that have a key, and how many were unreadable. For speed, no others are parsed."""
    quoted = json.dumps(key)
    rows = [parse_row(line, DECODER) for line in lines if quoted in line]
    return [row for row in rows if key in row], rows.count({})


def _column(rows: list[Row], key: str) -> np.ndarray:
    values = (row.get(key) for row in rows)
    return np.array([float(v) if isinstance(v, NUMBERS) else math.nan for v in values])


def _hours(rows: list[Row], lines: list[str]) -> np.ndarray:
    """Hours of training at each row. Upstream logs no clock, so its `fps` is integrated."""
    if any(ELAPSED in row for row in rows):
        return _column(rows, ELAPSED) / 3600
    timed, _ = _rows_with("fps", lines)
    steps, fps = _column(timed, STEP), _column(timed, "fps")
    usable = survivors(steps) & (fps > 0)
    if not usable.any():
        return np.full(len(rows), math.nan)
    steps = np.append(0, steps[usable])
    seconds = np.append(0, np.cumsum(np.diff(steps) / fps[usable]))
    return np.interp(_column(rows, STEP), steps, seconds) / 3600


def _why_empty(missing: str, lines: list[str]) -> str:
    keys = {key for line in lines[:100] for key in parse_row(line, DECODER)}
    return f"no {missing!r} is logged. {nearest(missing, keys)}" if keys else "nothing is logged"
