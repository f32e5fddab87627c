"""Environments that go wrong: the run names the cause, and stores nothing false."""

import functools
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from run_support import saved, step_of, train_in_numpy
from toy_envs import Constant, Sampled

import dmve
from dmve.errors import DmveError


class Scripted(gymnasium.Env):
    """Observes `see(n)` at its n-th step, counted across episodes."""

    action_space = Discrete(2)

    def __init__(self, space, see):
        self.observation_space, self.see, self.count = space, see, 0

    def reset(self, seed=None, options=None):
        return self.see(self.count), {}

    def step(self, action):
        self.count += 1
        return self.see(self.count), 1.0, False, False, {}


@pytest.fixture
def train(tmp_path):
    defaults = dict(configs="debug", task="gym_faulty", logdir=tmp_path, log_images=False)
    return lambda factory, **options: train_in_numpy(factory, **defaults | options)


def scripted(space, see):
    return functools.partial(Scripted, space, see)


@pytest.mark.parametrize("parallel", ["none", "thread", "process"])
def test_an_exception_shows_the_users_own_line_and_keeps_its_cause(train, parallel):
    def solve(count):
        return np.linalg.solve([[float(count < 150)]], [1.0])

    with pytest.raises(DmveError, match=f":{solve.__code__.co_firstlineno + 1}. ") as caught:
        train(scripted(Box(0, 1, (1,)), solve), parallel=parallel)
    assert "in solve" in str(caught.value) and "site-packages" not in str(caught.value)
    assert "return self.see(self.count), 1.0" in str(caught.value)
    assert isinstance(caught.value.__cause__, np.linalg.LinAlgError)


def test_an_exit_is_a_failure_and_the_run_is_saved(train, tmp_path):
    with pytest.raises(DmveError, match=r"called sys.exit\(0\)"):
        train(scripted(Discrete(2), lambda count: sys.exit(0) if count == 230 else 0))
    assert saved(tmp_path)["collector/counts"][0] == 229


@pytest.mark.parametrize(
    ("space", "value", "message"),
    [
        (Discrete(3), 3, "'gauge' is 3, and its space goes from 0 to 2"),
        (Discrete(3), -1, "'gauge' is -1"),
        (Box(-np.inf, np.inf, (), np.float64), 1e200, "'gauge' is too large"),
    ],
    ids=range(3),
)
def test_a_value_that_cannot_be_stored_is_named(train, space, value, message):
    with pytest.raises(DmveError, match=message):
        train(scripted(Dict(gauge=space), lambda count: {"gauge": value * (count == 7)}))


def test_a_camera_that_gives_0_to_1_for_0_to_255_is_named(train):
    camera = scripted(Box(0, 255, (64, 64, 3)), lambda _: np.full((64, 64, 3), 0.4, np.float32))
    with pytest.raises(DmveError, match="between 0 and 1, and its space goes up to 255"):
        train(camera)


def test_a_camera_that_dies_is_noticed_and_a_dark_spell_is_no_fault(train):
    def camera(is_dark):
        picture = np.eye(32, dtype=np.uint8) * 255
        return scripted(Box(0, 255, (32, 32), np.uint8), lambda n: picture * (not is_dark(n)))

    with pytest.raises(DmveError, match="turned blank"):
        train(camera(lambda count: count > 120), time_limit=100)
    train(camera(lambda count: 10 < count % 100 < 90), time_limit=100)


def test_one_instance_cannot_serve_training_and_tests(train, tmp_path):
    only = Constant()
    for factory in (lambda: only, lambda: gymnasium.Wrapper(only)):
        with pytest.raises(DmveError, match="same environment twice"):
            train(factory)
    assert not list(tmp_path.iterdir())


def test_an_endless_episode_is_named_and_the_remedy_works(train, tmp_path):
    with pytest.raises(DmveError, match="--time_limit"):
        train(Sampled, time_limit=0)
    train(Sampled, time_limit=20)
    assert step_of(tmp_path) == 400


def test_a_simulator_that_opens_once_a_process_is_told_so_at_the_start(train, tmp_path):
    opened = []

    def only_once():
        assert not opened
        opened.append(True)
        return Constant()

    with pytest.raises(DmveError, match="--parallel process"):
        train(only_once)
    assert not list(tmp_path.iterdir())
    opened.clear()
    train(only_once, parallel="process")


class Unseedable(Constant):
    def reset(self):
        return np.zeros(1)


class NoInfo(Constant):
    def reset(self, **options):
        return super().reset(**options)[0]


class FourValues(Constant):
    def step(self, action):
        return np.zeros(1), 0.0, False, {}


@pytest.mark.parametrize("old", [Unseedable, NoInfo, FourValues])
def test_the_old_gym_api_is_named_with_its_adapter(train, old):
    gymnasium.register(f"{old.__name__}-v0", old)
    for factory, task in ((old, "gym_old"), (None, f"gym_{old.__name__}-v0")):
        with pytest.raises(DmveError, match=r"old `gym` API.*shimmy"):
            train(factory, task=task)


def test_an_observed_reward_comes_back_beside_the_real_one(train):
    run = train(scripted(Dict(reward=Box(0, 99, ())), lambda _: {"reward": 42}))
    episode = next(dmve.episodes(run))
    assert (episode["observation/reward"][-1], episode["reward"][-1]) == (42, 1)


def test_an_edited_factory_is_reported(train, tmp_path_factory, monkeypatch, caplog):
    module = tmp_path_factory.mktemp("lab") / "rig.py"
    monkeypatch.syspath_prepend(module.parent)
    for length in (2, 3):
        module.write_text(f"from toy_envs import Constant\nmake = lambda: Constant(0, {length})")
        train(__import__("rig").make)
        assert ("The code differs" in caplog.text) == (length == 3)
