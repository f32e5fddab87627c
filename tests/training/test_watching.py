"""Callbacks and dashboards."""

import json
import runpy
import sys

import numpy as np
import pytest
import wandb
from PIL import Image
from run_support import NUMPY, ROOT, WALK, assert_same_run, finish, rows, start, train_in_numpy
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from wandb.proto.wandb_internal_pb2 import Record

import dmve
from dmve.storage import videos
from dmve.storage.rundir import RunDir

PIXELS = WALK | dict(task="gym_toy_envs:Counting-v0")


def test_a_callback_gets_every_row(tmp_path):
    seen = []
    train_in_numpy(logdir=tmp_path, callback=seen.append, **WALK)
    assert seen == list(map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines()))


def test_a_callback_stops_a_run_that_then_resumes_exactly(tmp_path):
    def refuse(row):
        if row["step"] >= 300:
            raise LookupError

    run = train_in_numpy(logdir=tmp_path / "a", callback=lambda row: row["step"] >= 200, **WALK)
    assert 200 <= rows(run)[-1]["step"] < 230 and not RunDir(run).status().finished
    with pytest.raises(LookupError):
        train_in_numpy(logdir=run, callback=refuse, **WALK)
    assert RunDir(run).checkpoints.load().collection.counts[0] >= 300
    assert_same_run(
        train_in_numpy(logdir=run, **WALK), train_in_numpy(logdir=tmp_path / "b", **WALK)
    )


def test_the_optuna_example_prunes(tmp_path, monkeypatch):
    def train(**options):
        """Gravity grows, so each trial scores worse than the one before."""
        gravity = next(gravities)
        run = train_in_numpy(env_kwargs={"g": gravity}, logdir=tmp_path / str(gravity), **options)
        trials.append(run)

    trials, gravities = [], iter([0, 30, 60, 90])
    monkeypatch.setattr(dmve, "train", train, raising=False)
    monkeypatch.setattr(sys, "argv", ["search.py", "debug"])
    study = runpy.run_path(ROOT / "examples/search.py")["study"]
    states = [trial.state.name for trial in study.trials]
    assert (
        states[0] == "COMPLETE" and "PRUNED" in states and len(trials) == states.count("COMPLETE")
    )


def test_tensorboard_has_the_settings_and_the_videos(tmp_path):
    board = EventAccumulator(str(train_in_numpy(logdir=tmp_path, **PIXELS))).Reload()
    assert b"    horizon: 3\n" in board.Tensors("settings")[0].tensor_proto.string_val[0]
    assert board.PluginTagToContent("hparams")
    for name in ("episode", "prediction"):
        last = board.Images(f"videos/{name}")[-1]
        path = tmp_path / f"videos/000000400.{name}.gif"
        assert last.encoded_image_string == path.read_bytes()
        assert (last.step, last.width, last.height) == (400, *Image.open(path).size)


def test_the_rows_of_a_prediction_are_labelled():
    frames = videos.comparison(*np.zeros((2, 3, 2, 64, 64, 3), np.uint8))
    labels = frames[1, :, : videos.LABEL_WIDTH].reshape(3, -1)
    assert labels.any(1).all() and len({label.tobytes() for label in labels}) == 3


def records(file):
    """A W&B log is a header, then blocks of 32 KB, which hold records in one or more pieces."""
    data, position, piece = file.read_bytes(), 7, b""
    while position < len(data):
        if (left := -position % 32768) in range(1, 7):
            position += left
        size, kind = int.from_bytes(data[position + 4 : position + 6], "little"), data[position + 6]
        piece, position = piece + data[position + 7 : position + 7 + size], position + 7 + size
        if kind in (1, 4):
            yield Record.FromString(piece)
            piece = b""


@pytest.mark.slow
def test_wandb_continues_one_run_across_a_resume(tmp_path):
    home = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    for steps in (200, 400):
        finish(start(NUMPY, env=home, logdir=tmp_path / "run", wandb="lab", steps=steps, **PIXELS))
    files = sorted(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    found = [record for file in files for record in records(file)]
    runs = [record.run for record in found if record.HasField("run")]
    assert len(files) == 2 and {(x.project, x.run_id) for x in runs} == {("lab", runs[0].run_id)}
    assert {item.key: item.value_json for item in runs[0].config.update}["horizon"] == "3"
    history = [
        {
            "/".join(item.nested_key) or item.key: json.loads(item.value_json)
            for item in x.history.item
        }
        for x in found
    ]
    for key in ("train/return", "test/return", "model_loss"):
        ours = [(row["step"], row[key]) for row in rows(tmp_path / "run") if key in row]
        assert [(row["step"], row[key]) for row in history if key in row] == ours
    assert list(tmp_path.glob("run/wandb/offline-run-*/files/media/videos/**/*.gif"))


def test_a_failing_dashboard_stops_nothing(tmp_path, monkeypatch, caplog):
    def fail(*arguments, **options):
        raise wandb.errors.CommError("no route")

    monkeypatch.setattr(wandb, "init", fail)
    assert RunDir(train_in_numpy(logdir=tmp_path, wandb="lab", **WALK)).status().finished
    assert "training goes on without it: no route" in caplog.text
