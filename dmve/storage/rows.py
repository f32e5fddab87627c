"""Reads the rows of a metrics.jsonl, ours or upstream's, that may have been cut at any byte."""

import contextlib
import json
from pathlib import Path
from typing import Any

Row = dict[str, Any]
PLAIN = json.JSONDecoder()
TAIL_BYTES = 2**19


def parse_row(line: str, decoder: json.JSONDecoder = PLAIN) -> Row:
    """Empty if the line holds none."""
    # A run that is killed in mid-line appends its next row to the stump.
    for text in (line, line[line.rfind("{") :]):
        with contextlib.suppress(json.JSONDecodeError):
            return row if isinstance(row := decoder.decode(text), dict) else {}
    return {}


def latest_rows(path: Path) -> list[Row]:
    if not path.exists():
        return []
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - TAIL_BYTES))
        return [row for line in file if (row := parse_row(line.decode(errors="replace")))]
