"""Rows of metrics, in metrics.jsonl as upstream Dreamer writes them, and in TensorBoard."""

import json
import os
import time
from typing import Any, BinaryIO

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from dmve.storage.rundir import RunDir


class MetricsLog:
    """Both files are cut back to `sizes`, their sizes at the checkpoint being resumed."""

    def __init__(self, run: RunDir, sizes: np.ndarray):
        self._files: list[BinaryIO] = [run.metrics.open("ab"), run.events.open("ab")]
        for file, size in zip(self._files, sizes, strict=True):
            file.truncate(min(size, file.tell()))
        self._lines, self._events = self._files[0], RecordWriter(self._files[1])
        if not self.sizes()[1]:
            self._write_event(Event(file_version="brain.Event:2"))

    def write(self, step: int, values: dict[str, Any], group: str) -> None:
        """`group` is the row's section in TensorBoard."""
        self._lines.write(json.dumps({"step": step, **values}).encode() + b"\n")
        self._lines.flush()
        event = Event(step=step)
        for name, value in values.items():
            entry = event.summary.value.add(tag=name if "time/" in name else f"{group}/{name}")
            if isinstance(value, list):  # The shares of 1, 2, 3 and so on.
                # TensorBoard drops the empty outer buckets, and widens the rest to these ends.
                filled = np.flatnonzero(value) if any(value) else [0]
                entry.histo.min, entry.histo.max = filled[0] + 0.5, filled[-1] + 1.5
                entry.histo.num = 1
                entry.histo.bucket_limit.extend(np.arange(len(value)) + 1.5)
                entry.histo.bucket.extend(value)
            else:
                entry.simple_value = value
        self._write_event(event)

    def sizes(self) -> np.ndarray:
        return np.array([os.fstat(file.fileno()).st_size for file in self._files])

    def sync(self) -> None:
        for file in self._files:
            os.fsync(file.fileno())

    def close(self) -> None:
        for file in self._files:
            file.close()

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        self._events.write(event.SerializeToString())
        self._events.flush()
