"""The score files that the Dreamer repositories publish."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from dmve.analysis.readers.text import read_text
from dmve.analysis.runs import RETURN, STEP, Baseline, Run
from dmve.errors import DmveError


def read_scores(path: Path, xaxis: str, yaxis: str) -> Iterator[Run | Baseline]:
    """A list of curves, or a mapping from task to method to final score."""
    try:
        content = json.loads(read_text(path))
        if isinstance(content, list):
            yield from (_run(entry, path, xaxis, yaxis) for entry in content)
            return
        baselines = [
            Baseline(task, method, float(score))
            for task, scores in content.items()
            for method, score in scores.items()
            if score is not None
        ]
    except (json.JSONDecodeError, RecursionError) as error:
        raise DmveError(f"{path} is not valid JSON ({error}). Copy it again.") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise DmveError(
            f"{path} is not a score file. It must list objects with task, method, seed, and xs "
            "and ys of equal length, or map each task to its methods' final scores."
        ) from None
    if yaxis == RETURN:
        yield from baselines


def _run(entry: dict[str, Any], path: Path, xaxis: str, yaxis: str) -> Run:
    xs, ys = np.array([entry["xs"], entry["ys"]], float)  # A null becomes NaN.
    task, method, seed = (str(entry[name]) for name in ("task", "method", "seed"))
    if (xaxis, yaxis) != (STEP, RETURN):
        note = f"a score file holds only {RETURN} by {STEP}"
        return Run(task, method, seed, path.resolve(), np.empty(0), np.empty(0), notes=(note,))
    order = np.argsort(xs)
    return Run(task, method, seed, path.resolve(), xs[order], ys[order], published=True)
