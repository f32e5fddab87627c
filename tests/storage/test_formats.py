"""Run folders of each released format. tests/training/test_resume.py resumes those of format 1."""

import json
import shutil

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from run_support import ROOT, rows, saved
from toy_envs import Crane, Sampled

import dmve
from dmve.config.stacking import resolve
from dmve.envs.environment import Environment
from dmve.envs.spaces import Spaces
from dmve.errors import DmveError
from dmve.storage.migration import upgraded

DATA = ROOT / "tests" / "data"


@pytest.mark.slow
def test_a_format_2_run_opens_whole_and_goes_on(tmp_path):
    folder = shutil.copytree(DATA / "run-format-2", tmp_path / "run")
    before, stored = rows(folder), list(dmve.episodes(folder))
    returns = [row["train/return"] for row in before if "train/return" in row]
    assert [episode["reward"].sum() for episode in stored] == pytest.approx(returns, abs=1e-5)
    assert stored[-1]["depth"][:, 0, 0, 0].tolist() == list(range(1500, 1507))
    assert Crane.action_space.contains(dmve.load(folder, "best").act(*Crane().reset()))
    dmve.train(configs=folder / "config.yaml", logdir=folder, steps=130)
    assert rows(folder)[: len(before)] == before and saved(folder)["applied"] == 8


def in_format_1(space, is_image):
    record = json.loads((DATA / "run-format-1" / "run.json").read_text())
    part = record["spaces"]["image"] | {"shape": space.shape, "white": float(space.high.max())}
    record["spaces"]["actions"] |= {"shape": [], "low": [], "high": [], "choices": 2}
    record["spaces"] |= {"image": part} if is_image else {"image": None, "vectors": [part]}
    record["spaces"]["sees_state"] = not is_image
    return Spaces.from_json(upgraded(json.loads(json.dumps(record)))["spaces"])


@pytest.mark.parametrize(
    ("space", "array", "field", "expected"),
    [
        (Box(0, 1, (32, 32), np.uint8), 1, "image", np.ones((64, 64, 3))),
        (Box(0, 1, (1, 32, 32)), 1, "image", np.full((64, 64, 3), 255)),
        (Box(0, 255, (7, 7, 3), np.uint8), 5, "image", np.full((64, 64, 3), 5)),
        (
            Box(0, 255, (84, 84, 4), np.uint8),
            [1, 2, 3, 4],
            "image",
            np.tile([1, 2, 3], (64, 64, 1)),
        ),
        (Box(0, 255, (4, 84, 84), np.uint8), 9, "state", np.full(28_224, 9)),
        (Box(-9, 9, (40, 40)), -2, "state", np.full(1600, -2)),
    ],
    ids=range(6),
)
def test_a_format_1_run_reads_its_environment_as_it_did(space, array, field, expected):
    config, then = resolve(task="gym_toy"), in_format_1(space, field == "image")
    spaces = Environment(config, lambda: Sampled(space), saved=then).describe().spaces
    np.testing.assert_array_equal(
        spaces.encode(np.full(space.shape, array, space.dtype))[field], expected
    )
    with pytest.raises(DmveError, match=r"have changed.*the actions"):
        Environment(config, lambda: Sampled(space, Discrete(3)), saved=then)
