from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_support import train_in_numpy
from toy_envs import Counting

import dmve
from dmve.envs.actions import Actions
from dmve.envs.parts import Part, Picture
from dmve.envs.spaces import Spaces
from dmve.storage import replay as replay_module
from dmve.storage.replay import Replay
from dmve.storage.rundir import RunDir

SPACES = Spaces(Actions.choice(2), (), (Part([], [1]),), sees_state=True)


def episode(rows, name=0, terminated=False):
    """Its reward is the row's number, and its state the episode's name."""
    discount = np.ones(rows)
    discount[-1] = not terminated
    columns = {"state": np.full((rows, 1), name), "action": np.zeros((rows, 2))}
    return columns | {"reward": np.arange(rows), "discount": discount}


def filled(folder, *episodes, capacity=0):
    replay = Replay(folder, SPACES, capacity=capacity)
    for arrays in episodes:
        replay.add(arrays, len(arrays["reward"]) - 1)
    return replay


def sample(replay, length=4, **options):
    return replay.sample(np.random.default_rng(0), 3000, length, **options)


def shares(values):
    return np.bincount(values.astype(int).ravel()) / values.size


def test_an_episode_is_drawn_and_then_a_window(tmp_path):
    batch = sample(filled(tmp_path, episode(6, 0), episode(60, 1)))
    names = batch["state"][:, 0, 0]
    np.testing.assert_allclose(shares(names), 0.5, atol=0.03)
    np.testing.assert_allclose(shares(batch["reward"][names == 0, 0]), [1 / 3] * 3, atol=0.04)
    assert batch["mask"].all() and (np.diff(batch["reward"]) == 1).all()
    assert batch["reward"].max() == 59


def test_balance_favours_the_last_window(tmp_path):
    starts = sample(filled(tmp_path, episode(6)), balance=True)["reward"][:, 0]
    np.testing.assert_allclose(shares(starts), [1 / 6, 1 / 6, 4 / 6], atol=0.03)


def test_terminal_rows_occur_at_every_later_position(tmp_path):
    batch = sample(filled(tmp_path, episode(8, terminated=True)))
    terminal = (batch["discount"] == 0) & (batch["mask"] == 1)
    assert terminal.any(0).tolist() == [False, True, True, True]
    assert (batch["reward"][terminal] == 7).all()


@pytest.mark.parametrize("terminated", [False, True])
def test_an_episode_of_one_step_is_padded(tmp_path, terminated):
    batch = sample(filled(tmp_path, episode(2, 5, terminated)))
    assert (batch["mask"] == [1, 1, 0, 0]).all() and (batch["state"][..., 0] == [5, 5, 0, 0]).all()


def test_capacity_keeps_the_latest(tmp_path):
    replay = filled(tmp_path, *(episode(11, name) for name in range(100)), capacity=30)
    assert set(sample(replay)["state"].ravel()) == {97, 98, 99}


def test_damage_is_named_and_skipped(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(replay_module, "SEGMENT_BYTES", 300)
    index = filled(tmp_path, *(episode(10, name) for name in range(8))).index  # Two a segment.
    (tmp_path / "000000.bin").unlink()
    (tmp_path / "000001.bin").write_bytes(b"!" + (tmp_path / "000001.bin").read_bytes()[1:])
    (tmp_path / "000003.bin").write_bytes((tmp_path / "000003.bin").read_bytes()[:-1])
    replay = Replay(tmp_path, SPACES, index)
    replay.skip_damaged()
    replay.add(episode(10, 8), 9)
    assert set(sample(replay)["state"].ravel()) == {3, 4, 5, 6, 8}
    assert all(f"00000{n}.bin" in caplog.text for n in (0, 1, 3))


def test_capacity_bounds_the_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(replay_module, "SEGMENT_BYTES", 1)
    options = dict(configs="debug", task="gym_count", replay_capacity=30)
    train_in_numpy(Counting, logdir=tmp_path, steps=400, **options)
    train_in_numpy(Counting, logdir=tmp_path, steps=410, **options)
    assert len(list((tmp_path / "replay").iterdir())) <= 4  # One may be a checkpoint's.
    assert len(list(dmve.episodes(tmp_path))) == 3


@pytest.mark.parametrize("envs", [1, 3])
def test_actions_images_and_rewards_stay_aligned(tmp_path, envs):
    options = dict(task="gym_count", action_repeat=2, envs=envs, env_kwargs={"length": 20})
    run = RunDir(train_in_numpy(Counting, configs="debug", logdir=tmp_path, **options))
    replay = Replay(run.replay, run.spaces(), run.checkpoints.load().replay)
    batch = replay.sample(np.random.default_rng(0), 100, 5)
    time, echoed_action = np.moveaxis(batch["state"], -1, 0)
    assert (np.diff(time) == 2).all() and {0, 20} <= set(time.ravel())
    np.testing.assert_array_equal(batch["image"][:, :, 9, 9, 0], time)
    np.testing.assert_array_equal(batch["reward"], np.maximum(2 * time - 1, 0))
    np.testing.assert_array_equal(batch["action"][..., 0], echoed_action)
    assert batch["discount"].all()


@given(st.integers(2, 35), st.integers(2, 25), st.booleans())
def test_any_window_of_compressed_pictures_is_exact(tmp_path_factory, rows, length, terminated):
    pictures = Picture(["a"], [64, 64, 3]), Picture(["b"], [64, 64], channels=[0], white=0)
    replay = Replay(tmp_path_factory.mktemp("replay"), replace(SPACES, pictures=pictures))
    generator, arrays = np.random.default_rng(rows), episode(rows, terminated=terminated)
    arrays["image"] = generator.integers(256, size=(rows, 1, 64, 3), dtype=np.uint8).repeat(64, 1)
    arrays["depth"] = generator.random((rows, 64, 1, 1), np.float32).repeat(64, 2)
    for _ in range(2):
        replay.add(arrays, rows - 1)
    np.testing.assert_equal(list(replay.episodes()), [arrays] * 2)
    assert replay.index["bytes"].sum() < arrays["image"].nbytes
    batch = replay.sample(generator, 5, length)
    real = batch["mask"] == 1
    for name in ("image", "depth"):
        np.testing.assert_array_equal(
            batch[name][real], arrays[name][batch["reward"][real].astype(int)]
        )
        assert not batch[name][~real].any()
