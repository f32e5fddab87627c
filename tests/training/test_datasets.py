"""Episodes and weights from elsewhere."""

import os
import pickle
import shutil
from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from run_support import WALK, assert_same_run, rows, saved, train_in_numpy
from toy_envs import Counting, Crane, Sampled

import dmve
from dmve.config import names
from dmve.config.stacking import resolve
from dmve.envs.environment import Environment
from dmve.errors import DmveError
from dmve.storage.checkpoints import section
from dmve.storage.rundir import RunDir
from dmve.training.loop import Loop

COUNT = dict(configs="debug", task="gym_toy_envs:Counting-v0", log_images=False, steps=200)
OFFLINE = dict(envs=0, eval_episodes=0)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return train_in_numpy(logdir=tmp_path_factory.mktemp("source"), **COUNT)


@pytest.fixture
def upstream(source, tmp_path):
    """As upstream writes them under its default precision."""
    folder = tmp_path / "theirs" / "episodes"
    folder.mkdir(parents=True)
    for number, episode in enumerate(dmve.episodes(source)):
        halves = {k: x.astype(np.float16) if k != "image" else x for k, x in episode.items()}
        np.savez_compressed(folder / f"2020-{number:03d}-11.npz", **halves)
    return folder.parent


def minari_dataset(root, factory, monkeypatch, **options):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(root))
    env, played = minari.DataCollector(factory(), jpeg_encoding=False, **options), []
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        played.append([(observation, None, 0)])
        while len(played[-1]) < 7:
            action = env.action_space.sample()
            action = action | {"gear": 1 + len(played[-1]) % 3} if factory is Crane else action
            observation, reward, *_ = env.step(action)
            played[-1].append((observation, action, reward))
    with pytest.warns(UserWarning):
        env.create_dataset("lab/toy-v0")
    return played


def test_another_runs_episodes_come_first_and_stand_for_the_prefill(source, tmp_path):
    run = train_in_numpy(logdir=tmp_path, dataset=source, **COUNT | {"seed": 1})
    theirs, ours = list(dmve.episodes(source)), list(dmve.episodes(run))
    np.testing.assert_equal(ours[:20], theirs)
    assert len(ours) == 40 and rows(run)[0]["step"] == 0 and rows(run)[0]["updates"] == 4
    assert saved(run)["moments"][0, 0] == 40 * 11


@pytest.mark.parametrize("options", [{}, OFFLINE | {"task": "gym_nowhere"}], ids=["env", "none"])
def test_upstreams_episodes(source, upstream, tmp_path, options):
    run = train_in_numpy(logdir=tmp_path / "run", dataset=upstream, **COUNT | options)
    for ours, theirs in zip(dmve.episodes(run), dmve.episodes(source), strict=False):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-3, atol=1e-6)
    assert saved(run)["applied"] == 12


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 1, (64, 64, 3)),
        Dict(depth=Box(0, 5, (3, 40, 40)), arm=Dict(gear=Discrete(3), reward=Box(0, 1, (1,)))),
        Dict(cam=Dict(rgb=Box(0, 1, (32, 32), np.uint8)), reward=Box(0, 1, (1,))),
    ],
    ids=range(3),
)
def test_our_own_episodes_saved_as_npz_come_back_the_same(tmp_path, space):
    options = dict(configs="debug", task="gym_any", time_limit=4, steps=8, eval_episodes=0)
    theirs = list(
        dmve.episodes(train_in_numpy(lambda: Sampled(space), logdir=tmp_path / "a", **options))
    )
    np.savez(tmp_path / "first.npz", **theirs[0])
    run = train_in_numpy(lambda: Sampled(space), logdir=tmp_path / "b", dataset=tmp_path, **options)
    np.testing.assert_equal(next(dmve.episodes(run)), theirs[0])


def test_a_run_begun_on_npz_files_alone_goes_on_to_meet_its_environment(tmp_path):
    arrays = {"observation": (3,), "action": (1,), "reward": (), "discount": ()}
    np.savez(tmp_path / "a.npz", **{k: np.zeros((9, *shape)) for k, shape in arrays.items()})
    options = dict(configs="debug", task="gym_Pendulum-v1", logdir=tmp_path / "run", **OFFLINE)
    run = RunDir(train_in_numpy(dataset=tmp_path, **options))
    train_in_numpy(dataset=f"{tmp_path}/./", steps=500, **options)
    met = Environment(run.config(), saved=run.spaces()).describe().spaces
    assert met.actions.decode(np.ones(1)) == 2


def test_runs_that_begin_from_seeds_of_one_experiment_are_one_method():
    sources = "gym_a/dmve/1", "gym_a/dmve/2", "gym_a/dreamer/1", "demos/10", "demos/100"
    first, second, *others = (names.label(resolve(init_from=x)) for x in sources)
    assert first == second and len({first, *others}) == 4


def test_minaris_actions_move_to_the_row_that_they_lead_to(tmp_path, monkeypatch):
    def pendulum():
        return gymnasium.make("Pendulum-v1", max_episode_steps=6)

    played = minari_dataset(tmp_path, pendulum, monkeypatch)
    options = dict(configs="debug", task="gym_Pendulum-v1", dataset="lab/toy-v0", envs=0)
    run = train_in_numpy(logdir=tmp_path / "run", **options)
    for episode, steps in zip(dmve.episodes(run), played, strict=True):
        observations, actions, rewards = zip(*steps, strict=True)
        np.testing.assert_allclose(episode["state"], observations)
        np.testing.assert_allclose(2 * episode["action"], [[0], *actions[1:]], atol=1e-6)
        np.testing.assert_allclose(episode["reward"], rewards, rtol=1e-6)
        assert episode["discount"].all()
    assert [row["step"] for row in rows(run) if "test/return" in row] == [0, 200, 400]
    assert not any("train/return" in row for row in rows(run))
    with pytest.raises(DmveError, match=r"no state of shape \(4,\); its actions are 1 number"):
        train_in_numpy(logdir=tmp_path / "other", **options | {"task": "gym_CartPole-v1"})
    assert not (tmp_path / "other").exists()


def test_a_robots_minari_dataset_needs_no_environment(tmp_path, monkeypatch):
    played = minari_dataset(tmp_path, Crane, monkeypatch, record_infos=True)
    options = dict(configs="debug", task="gym_absent", dataset=tmp_path / "lab/toy-v0")
    episode = next(dmve.episodes(train_in_numpy(logdir=tmp_path / "run", **options, **OFFLINE)))
    assert episode["discount"].tolist() == [1] * 6 + [0]
    assert episode["depth"][:, 9, 9, 0].tolist() == list(range(1500, 1507))
    assert episode["action_mask"][:, :3].argmin(1).tolist() == [0, 1, 2, 0, 1, 2, 0]
    assert [*episode["action"][1:, 1:4].argmax(1) + 1] == [x[1]["gear"] for x in played[0][1:]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"action_repeat": 2}, "its action_repeat is 1"),
        ({"image_size": 128}, "its image_size is 64"),
        ({"task": "gym_toy_envs:Walk-v0"}, r"no state of shape \(2,\); its actions are"),
        ({"replay_capacity": 100}, "would drop some"),
        ({"obs_keys": "clok", **OFFLINE}, "no entry 'clok'"),
        ({"dataset": "nowhere"}, "does not exist"),
        ({"dataset": Path(__file__).parent}, "holds no episodes"),
        ({"dataset": "", "envs": 0}, "Give a --dataset"),
    ],
)
def test_what_does_not_fit_is_refused_before_any_work(source, tmp_path, options, message):
    with pytest.raises(DmveError, match=message):
        train_in_numpy(logdir=tmp_path / "run", **COUNT | {"dataset": source} | options)
    assert not list(tmp_path.iterdir())


def test_upstreams_action_repeat_is_told_from_the_length_of_an_episode(tmp_path):
    arrays = {"position": (3,), "velocity": (2,), "action": (1,), "reward": (), "discount": ()}
    np.savez(tmp_path / "a.npz", **{k: np.zeros((26, *shape)) for k, shape in arrays.items()})
    options = dict(configs="debug", task="dmc_cartpole_balance", obs="state", parallel="none")
    options |= dict(dataset=tmp_path / "a.npz", logdir=tmp_path / "run", steps=50)
    with pytest.raises(DmveError, match="25 decisions"):
        train_in_numpy(**options, action_repeat=4)
    assert len(list(dmve.episodes(train_in_numpy(**options)))) == 2


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("kind", ["array", "file", "cut"])
def test_a_bad_file_is_named_and_nothing_is_unpickled(upstream, tmp_path, kind):
    file, trap = sorted(upstream.glob("*/*.npz"))[5], Trap(tmp_path / "sprung")
    good = file.read_bytes()
    if kind == "array":
        np.savez(file, **dict(np.load(file)), extra=np.array([trap], object))
    else:
        file.write_bytes(pickle.dumps(trap) if kind == "file" else good[:200])
    with pytest.raises(DmveError, match=f"{file.name} is no episode"):
        train_in_numpy(logdir=tmp_path / "run", dataset=upstream, **COUNT)
    assert not trap.path.exists()
    file.write_bytes(good)
    run = train_in_numpy(logdir=tmp_path / "run", dataset=upstream, **COUNT)
    assert len(list(dmve.episodes(run))) == 40


def test_an_import_resumes_and_a_finished_one_needs_its_files_no_more(upstream, tmp_path):
    options = COUNT | dict(dataset=upstream, checkpoint_every=0.01, carry_state=0.5)
    whole = train_in_numpy(logdir=tmp_path / "whole", **options | {"steps": 400})
    store = Loop._store

    def fail(self, *arguments):
        self._save()
        return store(self, *arguments) if self.counters.imported < 7 else 1 / 0

    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Loop, "_store", fail)
        train_in_numpy(logdir=tmp_path / "cut", **options)
    assert len(list(dmve.episodes(tmp_path / "cut"))) == 7
    train_in_numpy(logdir=tmp_path / "cut", **options)
    shutil.rmtree(upstream)
    assert_same_run(train_in_numpy(logdir=tmp_path / "cut", **options | {"steps": 400}), whole)


def test_a_run_begins_with_the_weights_that_fit(tmp_path, caplog, monkeypatch):
    def weights(name, factory=None, **options):
        options = WALK | dict(steps=20, eval_episodes=0, logdir=tmp_path / name) | options
        return section(saved(dmve.train(factory, **options)), "weight")

    def same(ours):
        matrices = (name for name in ours if name.endswith("/kernel") and name in first)
        return {x.split("/")[0] for x in matrices if np.array_equal(ours[x], first[x])}

    first, again = weights("first"), dict(init_from=tmp_path / "first", seed=1)
    np.testing.assert_equal(weights("all", **again), first)
    assert saved(tmp_path / "all")["moments"][0, 0] > saved(tmp_path / "first")["moments"][0, 0]
    monkeypatch.setenv("HOME", str(tmp_path))
    its_file = again | dict(init_from="~/first/checkpoints/latest.npz")
    assert same(weights("model", init_part="model", **its_file)) == {
        "encoder",
        "rssm",
        "decoder",
        "reward",
        "pcont",
    }
    weights("counting", Counting, obs="state", **again)
    assert "begin anew: actor/out, rssm/input." in caplog.text
    with pytest.raises(DmveError, match="No layer"):
        weights("wide", Counting, num_units=9, deter_size=9, init_part="model", **again)
