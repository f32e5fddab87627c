"""Rows of metrics, in metrics.jsonl as upstream Dreamer writes them, and on the dashboards."""

import json
import os
import textwrap
import threading
import time
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.hparams import metadata, plugin_data_pb2
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from dmve.config.settings import OPTIONS, Config
from dmve.storage.dashboard import Dashboard
from dmve.storage.rundir import RunDir


class MetricsLog:
    """Both files are cut back to `sizes`, their sizes at the checkpoint being resumed."""

    def __init__(self, run: RunDir, config: Config, sizes: np.ndarray):
        self._files: list[BinaryIO] = [run.metrics.open("ab"), run.events.open("ab")]
        for file, size in zip(self._files, sizes, strict=True):
            file.truncate(min(size, file.tell()))
        self._lines, self._events = self._files[0], RecordWriter(self._files[1])
        self._lock = threading.Lock()  # Videos come from another thread.
        self._dashboard = Dashboard(run, config)
        if not self.sizes()[1]:
            self._write_event(Event(file_version="brain.Event:2"))
            self._write_event(_settings(config))

    def write(self, step: int, values: dict[str, Any], group: str) -> None:
        """`group` is the row's section in TensorBoard."""
        self._lines.write(json.dumps({"step": step, **values}).encode() + b"\n")
        self._lines.flush()
        self._dashboard.send({"step": step, **values})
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

    def add_video(self, step: int, name: str, path: Path, gif: bytes) -> None:
        event = Event(step=step)
        image = event.summary.value.add(tag=f"videos/{name}").image
        image.width, image.height = np.frombuffer(gif, "<u2", 2, 6).tolist()
        image.colorspace, image.encoded_image_string = 3, gif
        self._write_event(event)
        self._dashboard.send({"step": step, f"videos/{name}": path})

    def sizes(self) -> np.ndarray:
        return np.array([os.fstat(file.fileno()).st_size for file in self._files])

    def sync(self) -> None:
        for file in self._files:
            os.fsync(file.fileno())

    def close(self, wait: bool) -> None:
        """`wait` says whether there is time to let the dashboard catch up."""
        self._dashboard.close(wait)
        for file in self._files:
            file.close()

    def _write_event(self, event: Event) -> None:
        event.wall_time = time.time()
        with self._lock:
            self._events.write(event.SerializeToString())
            self._events.flush()


def _settings(config: Config) -> Event:
    """For TensorBoard's Text tab, as a block of code, and for its HParams tab."""
    values = {name: getattr(config, name) for name in OPTIONS if name != "logdir"}
    text = "\n".join(f"{name}: {json.dumps(value)}" for name, value in values.items())
    event = Event(summary=text_pb("settings", textwrap.indent(text, "    ")))
    start = plugin_data_pb2.SessionStartInfo()
    for name, value in values.items():
        if isinstance(value, int | float) and not isinstance(value, bool):
            start.hparams[name].number_value = value
        else:
            start.hparams[name].string_value = str(value)
    data = plugin_data_pb2.HParamsPluginData(session_start_info=start)
    event.summary.value.add(
        tag=metadata.SESSION_START_INFO_TAG,
        metadata=metadata.create_summary_metadata(data),
        tensor=metadata.NULL_TENSOR,
    )
    return event
