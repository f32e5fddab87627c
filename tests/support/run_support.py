"""Starting training processes and reading what they leave."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from numpy_train import NumpyPrograms

from dmve.config.stacking import resolve
from dmve.storage import checkpoints
from dmve.training.startup import run_training

ROOT = Path(__file__).parents[2]
REAL, NUMPY = ROOT / "train.py", Path(__file__).with_name("numpy_train.py")
ENVIRONMENT = os.environ | {"PYTHONPATH": f"{ROOT}:{NUMPY.parent}"}
WALK = dict(configs="debug", task="gym_toy_envs:Walk-v0", horizon=3, batch_length=4)


def flags(**options):
    values = {k: json.dumps(v) if isinstance(v, dict) else str(v) for k, v in options.items()}
    return [word for name, value in values.items() for word in (f"--{name}", value)]


def start(script, *words, env=None, **options):
    command = [sys.executable, *map(str, (script, *words)), *flags(**options)]
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    return subprocess.Popen(command, env=ENVIRONMENT | (env or {}), **pipes)


def finish(process, status=0):
    """The process's output and errors, once it has ended with this status and no traceback."""
    try:
        output, errors = process.communicate(timeout=400)
    finally:
        process.kill()
    assert process.returncode == status and "Traceback" not in errors, output + errors
    return output, errors


def train_in_numpy(factory=None, callback=None, **options):
    return run_training(resolve(**options), factory, NumpyPrograms, callback)


def wait_for(condition, process=None):
    deadline = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < deadline
        assert process is None or process.poll() is None or condition(), process.communicate()
        time.sleep(0.005)


def rows(folder):
    """The whole rows of metrics.jsonl, without the keys that depend on the clock."""
    path = Path(folder, "metrics.jsonl")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [
        {k: v for k, v in json.loads(line).items() if k != "fps" and not k.startswith("time/")}
        for line in lines
    ]


def step_of(folder):
    return max((row["step"] for row in rows(folder)), default=0)


def saved(folder, name="latest"):
    return checkpoints.read(Path(folder, "checkpoints", f"{name}.npz"))


def events(folder):
    from tensorboard.compat.proto.event_pb2 import Event

    data, found = next(Path(folder).glob("events.*")).read_bytes(), []
    while data:  # A record is its length, a checksum, the event and a checksum.
        size = int.from_bytes(data[:8], "little")
        event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
        found += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    found.sort(key=lambda item: item[1].startswith("videos/"))  # Another thread writes them.
    return [item for item in found if "fps" not in item[1] and "time/" not in item[1]]


def assert_same_run(actual, expected):
    assert rows(actual) == rows(expected)
    assert events(actual) == events(expected)
    for name in ("latest", "best"):
        ours, theirs = saved(actual, name), saved(expected, name)
        assert ours.keys() == theirs.keys()
        for key in ours.keys() - {"counters", "log_sizes"}:  # These two hold clock readings.
            np.testing.assert_array_equal(ours[key], theirs[key], err_msg=key)


def fingerprint(folder):
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in paths}


def children(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return [int(pid) for task in tasks for pid in (task / "children").read_text().split()]


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
