"""Made-up logs, runs and trainers for the tests of sweeps and figures."""

import csv
import json
import sys
import time
from dataclasses import replace

from dmve.config.settling import settle
from dmve.envs.actions import Actions
from dmve.envs.spaces import Spaces
from dmve.launch.jobs import make_job
from dmve.storage.rundir import RunDir


def write_log(folder, rows):
    """A row that is a string is written as it is."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = (row if isinstance(row, str) else json.dumps(row) + "\n" for row in rows)
    (folder / "metrics.jsonl").write_text("".join(lines))


def returns(*points):
    return [{"step": step, "test/return": value} for step, value in points]


def write_run(folder, config, rows, finished=True):
    run = RunDir(folder)
    with run.locked():
        run.begin(settle(config, discrete=False), Spaces(Actions(())), "made up")
        write_log(folder, rows)
        if finished:
            run.finish(config.steps)


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def script_job(root, script, seed=0):
    """A job that runs a Python script in place of training, with its folder as `folder`."""
    job = make_job(root, ["debug"], {"seed": seed})
    prelude = "import os, pathlib, signal, sys, time\nfolder = pathlib.Path(sys.argv[1])\n"
    return replace(job, command=(sys.executable, "-c", prelude + script, str(job.folder)))


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
