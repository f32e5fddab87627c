"""How observations, actions, masks and outcomes pass between an environment and the agent."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from hypothesis import given
from hypothesis import strategies as st
from run_support import rows, train_in_numpy
from toy_envs import Crane, Gate, Sampled

from dmve.config.stacking import resolve
from dmve.envs import reading
from dmve.envs.environment import Environment
from dmve.envs.outcomes import Outcome
from dmve.errors import DmveError


def make(factory=None, **options):
    return Environment(resolve(**{"task": "gym_toy"} | options), factory)


def read(space, **options):
    return make(lambda: Sampled(space), **options).describe().spaces


def bytes_of(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((84, 84, 4), 2), ((4, 84, 84), 0), ((16, 64, 64), 0), ((40, 90, 2), 2), ((4, 32, 32, 3), 0)],
)
def test_the_newest_frame_of_a_stack_arrives(shape, axis):
    stack = np.zeros(shape, np.uint8)
    np.moveaxis(stack, axis, 0)[-1] = 90
    image = read(bytes_of(*shape)).encode(stack)["image"]
    newest = 3 if len(shape) == 4 else 1
    assert image.shape == (64, 64, newest * shape[axis])
    assert (image[..., -newest:] == 90).all() and not image[..., :-newest].any()


def test_gymnasiums_own_frame_stack():
    def stacked():
        return gymnasium.wrappers.FrameStackObservation(Sampled(bytes_of(48, 48, 3)), 4)

    assert make(stacked).reset(0)["image"].shape == (64, 64, 12)


@pytest.mark.parametrize("space", [Box(0, 1, (32, 32), np.uint8), MultiBinary([32, 32])], ids=str)
def test_a_mask_of_ones_is_white(space):
    assert (read(space).encode(np.ones((32, 32), space.dtype))["image"] == 255).all()


@pytest.mark.parametrize(
    ("space", "value"),
    [
        (Box(0, 5, (96, 96)), 1.2345),
        (Box(0, 65535, (48, 64, 1), np.uint16), 1501),
        (Box(0, np.inf, (64, 64)), 0.7),
    ],
    ids=["metres", "millimetres", "unbounded"],
)
def test_depth_keeps_its_precision(space, value):
    depth = read(space).encode(np.full(space.shape, value, space.dtype))["depth"]
    np.testing.assert_allclose(depth, np.full((64, 64, 1), value), rtol=1e-6)


def test_depth_is_told_by_its_name_or_its_bounds():
    rgbd = Box(0, np.tile(np.float32([255, 255, 255, 5]), (32, 32, 1)))
    assert read(Dict(camera=rgbd, depth=Box(0, 1, (20, 20)))).channels("depth") == 5
    assert read(Box(0, 1, (32, 32)), read_as={"observation": "depth"}).channels("depth") == 1


def test_depth_that_was_not_measured_is_zero():
    depth = np.tile(np.float32([np.inf, np.nan, 2, 2]), (64, 16))
    assert set(read(Box(0, np.inf, (64, 64))).encode(depth)["depth"].ravel()) == {0, 2}


@pytest.mark.parametrize("space", [bytes_of(7, 7, 3), Box(-1, 9, (20, 20)), bytes_of(128)], ids=str)
def test_symbols_and_tables_are_state(space):
    assert read(space).inputs == {"state": ((np.prod(space.shape),), np.float32)}


@pytest.mark.parametrize(
    "space", [bytes_of(32, 32, 32), bytes_of(20, 48, 64), Box(-9, 9, (40, 40))], ids=str
)
def test_an_ambiguous_shape_is_asked_about(space):
    with pytest.raises(DmveError, match="observation: channels_last"):
        read(space)
    assert list(read(space, read_as={"observation": "state"}).inputs) == ["state"]
    first = read(space, read_as={"observation": "channels_first"})
    assert first.channels() == (space.shape[0] if len(space.shape) == 3 else 1)


def test_the_banner_accounts_for_every_entry():
    assert make(Crane, obs_keys="front, depth,history", image_size=128).describe().account == [
        "front (40 x 48 x 3): image with white at 255, 3 channel(s) at 128 x 128",
        "history (2 x 32 x 32): image with white at 1, 2 channel(s) at 128 x 128",
        "depth (32 x 32): depth, standardised, 1 channel(s) at 128 x 128",
        "joints (2): left out",
        "orders: left out, as it is text",
        "info's action_mask: the legal actions",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_keys": "frnt"}, "no entry 'frnt'.*front"),
        ({"read_as": {"front": "photo"}}, "takes state, channels_first"),
        ({"read_as": {"joints": "channels_last"}}, "no picture"),
        ({"obs_keys": "orders", "obs": "state"}, "no state to see"),
        ({"cameras": "0"}, "for the Control Suite"),
        ({"task": "dmc_walker_run", "cameras": "top"}, r"0 \(side\), 1 \(back\)"),
    ],
)
def test_wrong_choices_of_entries_are_refused(options, message):
    with pytest.raises(DmveError, match=message):
        make(None if "task" in options else Crane, **options)


def test_an_entry_that_cannot_be_read_can_be_left_out():
    space = Dict(a=Box(0, 1, (2,)), b=Sequence(Discrete(2)))
    with pytest.raises(DmveError, match=r"cannot observe b.*--obs_keys"):
        read(space)
    assert read(space, obs_keys="a").state_size == 2
    with pytest.raises(DmveError, match="no numbers"):
        read(Text(3))


def test_the_control_suites_cameras_and_a_film_beside_them():
    def image(film_size=0, **options):
        environment = Environment(resolve(task="dmc_walker_run", **options), film_size=film_size)
        row, film = environment.reset(0), environment.render()
        environment.close()
        assert film is None or film.shape == (film_size, film_size, 3)
        return row["image"]

    side, back = image(), image(cameras="back")
    np.testing.assert_array_equal(image(cameras="1,side"), np.concatenate([back, side], -1))
    np.testing.assert_array_equal(image(film_size=200), side)
    large = image(image_size=128).reshape(64, 2, 64, 2, 3).mean((1, 3))
    assert np.abs(large - side).mean() < 6 < np.abs(large - back).mean()


LEAVES = st.sampled_from(
    [
        Discrete(3, start=-1),
        MultiDiscrete([[2, 4]]),
        MultiBinary(3),
        Box(-2, 6, (2,)),
        Box(0, 9, (), np.int32),
    ]
)
SPACES = st.recursive(
    LEAVES,
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("abc"), inner, min_size=1).map(Dict)
    ),
    max_leaves=5,
)


@given(SPACES, st.integers(0, 99))
def test_every_action_goes_to_the_agents_vector_and_back(space, seed):
    actions = reading.read_actions(space)
    space.seed(seed)
    native = space.sample()
    again = actions.decode(actions.encode(native)[0])
    flat = [gymnasium.spaces.flatten(space, x) for x in (again, native)]
    np.testing.assert_allclose(*flat, atol=1e-5)
    for vector in actions.random(np.random.default_rng(seed), 3):
        assert space.contains(actions.decode(vector))


def test_a_mask_may_be_flat_or_have_the_actions_structure():
    actions = reading.read_actions(Dict(a=Discrete(2), b=Box(0, 1), c=MultiDiscrete([2, 3])))
    flat = [[1, 1, 0, 1, 1, 0, 0]]
    assert actions.flat_mask(flat[0]).tolist() == flat
    assert actions.flat_mask({"c": (np.int8([0, 1]), np.int8([1, 0, 0]))}).tolist() == flat
    assert actions.flat_mask({"a": None, "c": [[0, 1], [1, 0, 0]]}).tolist() == flat
    assert actions.flat_mask(np.int8([[0] * 7, *flat])).tolist() == flat  # A frame stack.
    assert actions.flat_mask(None).all()
    with pytest.raises(DmveError, match="has 'd', and the action has not"):
        actions.flat_mask({"d": [1, 0]})
    with pytest.raises(DmveError, match="has 3 values"):
        actions.flat_mask([1, 1, 1])


def test_an_action_is_repeated_only_while_it_is_legal():
    environment = make(Crane, action_repeat=4)
    actions = environment.describe().spaces.actions
    environment.reset(0)
    third_gear = actions.encode({"gear": 3, "lamps": [0, 0], "swing": [2]})[0]
    assert environment.step(third_gear).frames == 2


def test_a_mask_that_comes_late_is_not_ignored():
    class Late(Gate):
        observation_space = Discrete(1)

        def reset(self, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, 0.0, False, False, {"action_mask": [1, 0, 1]}

    environment = make(Late)
    environment.reset(0)
    with pytest.raises(DmveError, match="none at reset"):
        environment.step(np.eye(3)[0])


@pytest.mark.parametrize(("key", "success"), [("success", 1), ("is_success", 0)])
def test_an_episodes_numbers_and_its_success(key, success):
    outcome = Outcome()
    for reached, cost in ((False, 1), (np.True_, np.float32(2)), (False, np.array([4]))):
        outcome.add({key: reached, "arm": {"cost": cost}, "note": "x", "gap": np.nan})
    assert outcome.metrics() == {
        **{"info/arm/cost": 4, "info/arm/cost_sum": 7},
        **{f"info/{key}": 0, f"info/{key}_sum": 1, "success": success},
    }


def test_a_success_that_is_only_told_when_it_comes_is_no_rate_of_one(tmp_path):
    class Quiet(Sampled):
        def reset(self, seed=None, options=None):
            self.wins = seed % 2
            return super().reset(seed)

        def step(self, action):
            return *super().step(action)[:4], {"success": True} if self.wins else {}

    options = dict(configs="debug", task="gym_quiet", time_limit=5, eval_episodes=20)
    logged = rows(train_in_numpy(Quiet, logdir=tmp_path, **options))
    last = [row["test/success"] for row in logged if "test/return" in row][-20:]
    assert 0.2 < logged[-1]["test/success_rate"] == np.mean(last) < 0.8
