"""Each seed's curve and how it was made, as a table that is small to share and that plot reads."""

import csv
import io
from collections.abc import Iterable, Mapping

from dmve.analysis.curves import as_text, pool
from dmve.analysis.runs import ORIGIN, Run
from dmve.config import names
from dmve.storage.rundir import RunDir


def table(runs: Iterable[Run], xaxis: str, yaxis: str) -> bytes:
    """A seed's values at one x are averaged. Its origin stands in its first row only."""
    rows = [["task", "method", "seed", as_text(xaxis), as_text(yaxis), *ORIGIN]]
    for run in runs:
        curve, origin = pool([run]), _origin(run)
        for x, y in zip(curve.xs, curve.mean, strict=True):
            texts = run.task, run.label, run.seed, *(origin.get(name, "") for name in ORIGIN)
            cells = [*map(as_text, texts)]
            rows.append([*cells[:3], f"{x:.12g}", f"{y:.6g}", *cells[3:]])
            origin = {}
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _origin(run: Run) -> Mapping[str, str]:
    if run.folder is None or not (folder := RunDir(run.folder)).exists():
        return run.origin
    config, starts = folder.config(), folder.record()["starts"]
    origin = {"command": names.command(config), "settings": names.fingerprint(config)}
    for key in ("commit", "hardware"):
        origin[key] = "; ".join(dict.fromkeys(start[key] for start in starts if start.get(key)))
    return origin
