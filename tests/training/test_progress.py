"""What a run shows of itself."""

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event

from dmve.config.stacking import resolve
from dmve.storage.metrics import MetricsLog
from dmve.storage.rundir import RunDir
from dmve.text import readable
from dmve.training import progress


def test_small_returns_keep_their_digits():
    assert [readable(x) for x in (0.0125, 0, -3.14159, 812.34)] == [
        "0.0125",
        "0.0",
        "-3.14",
        "812.3",
    ]


def test_the_time_left_ignores_the_start_and_waits_for_a_whole_block(monkeypatch, caplog):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    caplog.set_level("INFO", "dmve")
    bar = progress.Progress(steps=10, updates=10)
    ticks = [(0, 0, 0), (50, 1, 0), (9000, 1, 1), (40, 2, 1), (60, 2, 2), (40, 3, 2), (60, 3, 3)]
    for seconds, steps, updates in ticks:
        clock[0] += seconds
        bar.tick(steps, updates)
    assert {line for line in caplog.messages if "left" in line} == {"step 3, update 3, 11:40 left"}


def test_a_histogram_of_one_horizon_spans_that_horizon(tmp_path):
    log = MetricsLog(run := RunDir(tmp_path), resolve(), np.zeros(2, int))
    before = log.sizes()[1]
    log.write(1, {"horizon_histogram": [0, 0, 1, 0, 0]}, "agent")
    log.close(wait=True)
    (value,) = Event.FromString(run.events.read_bytes()[before + 12 : -4]).summary.value
    assert (value.histo.min, value.histo.max) == (2.5, 3.5)
