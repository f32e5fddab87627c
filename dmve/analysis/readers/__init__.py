"""Finds and reads every kind of result under the paths that a user names."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from dmve.analysis.readers.folders import METRICS, is_run_folder, read_folder
from dmve.analysis.readers.scores import read_scores
from dmve.analysis.readers.tables import read_table
from dmve.analysis.runs import Baseline, Run, drop_gaps
from dmve.errors import DmveError

READERS = {".json": read_scores, ".csv": read_table, ".tsv": read_table}


@dataclass
class Results:
    runs: list[Run] = field(default_factory=list)
    baselines: list[Baseline] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # Why files met in a folder were left out.


def read(paths: Iterable[Path], xaxis: str, yaxis: str) -> Results:
    """A file that is named must be readable; one that merely lies in a folder may be skipped."""
    results = Results()
    seen = set()
    for given in paths:
        for path in _find(given):
            if (file := (path / METRICS if path.is_dir() else path).resolve()) in seen:
                continue
            seen.add(file)
            try:
                found = _read(path, given, xaxis, yaxis)
            except DmveError as error:
                if path == given:
                    raise
                results.skipped.append(str(error))
                continue
            results.runs += [drop_gaps(item) for item in found if isinstance(item, Run)]
            results.baselines += [item for item in found if isinstance(item, Baseline)]
    return results


def _find(given: Path) -> Iterator[Path]:
    """Run folders and data files. A run folder's thousands of episodes are never listed."""
    if not given.exists():
        raise DmveError(f"{given} does not exist. Check the path after --indir.")
    if not given.is_dir():
        yield given
    visited = set()
    for name, subfolders, files in os.walk(given, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited:  # Links can form a loop.
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        if is_run_folder(folder, {*subfolders, *files}):
            subfolders.clear()
            yield folder
        else:
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            yield from (folder / file for file in sorted(files) if _suffix(file) in READERS)


def _read(path: Path, given: Path, xaxis: str, yaxis: str) -> list[Run | Baseline]:
    if path.is_dir() or _suffix(path.name) == ".jsonl":
        return [read_folder(path, given, xaxis, yaxis)]
    if reader := READERS.get(_suffix(path.name)):
        return list(reader(path, xaxis, yaxis))
    raise DmveError(
        f"Cannot read {path}. Give a folder of runs, a metrics.jsonl, a score file "
        "(.json or .json.gz) or a table saved as .csv."
    )


def _suffix(name: str) -> str:
    return Path(name.lower().removesuffix(".gz")).suffix
