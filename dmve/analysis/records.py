"""Each seed's curve and how it was made, as a table that is small to share and that plot reads."""

import csv
from collections.abc import Iterable
from pathlib import Path

from dmve.analysis.curves import as_text, pool
from dmve.analysis.runs import Run
from dmve.config.names import command
from dmve.storage.rundir import RunDir

ORIGIN = ("command", "commit", "hardware")


def write_table(runs: Iterable[Run], path: Path, xaxis: str, yaxis: str) -> None:
    """A seed's values at one x are averaged. Its origin stands in its first row only."""
    rows = [["task", "method", "seed", as_text(xaxis), as_text(yaxis), *ORIGIN]]
    for run in runs:
        curve, origin = pool([run]), _origin(run.folder)
        for x, y in zip(curve.xs, curve.mean, strict=True):
            names = map(as_text, (run.task, run.label, run.seed))
            rows.append([*names, f"{x:.12g}", f"{y:.6g}", *map(as_text, origin)])
            origin = [""] * len(ORIGIN)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _origin(folder: Path | None) -> list[str]:
    if folder is None or not (run := RunDir(folder)).exists():
        return [""] * len(ORIGIN)
    starts = run.record()["starts"]

    def over_starts(key: str) -> str:
        return "; ".join(dict.fromkeys(start[key] for start in starts if start.get(key)))

    return [command(run.config()), over_starts("commit"), over_starts("hardware")]
