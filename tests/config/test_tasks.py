"""Which names mean one task, and which blocks of a YAML file apply to it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dmve.config import names
from dmve.config.stacking import resolve
from dmve.config.tasks import CONTROL_SUITE, atari_games, is_same_task, task_names
from dmve.errors import DmveError

WORDS = st.lists(st.sampled_from(["lag", "tilt", "arm"]), min_size=1, max_size=2).map("_".join)
NUMBERS = st.from_regex(r"[+-]?[015]{1,2}([._-][015])?", fullmatch=True)


def test_spellings_of_a_task():
    same = [
        ["dmc_cup_catch", "dmc_ball_in_cup_catch", "Ball In Cup Catch", "dm_control/cup-catch-v0"],
        ["atari_james_bond", "ALE/Jamesbond-v5", "JamesbondNoFrameskip-v4"],
        ["gym_Pendulum-v1", "Pendulum-v1"],
        ["gym_Pendulum-v0"],
        ["gym_pong"],
        ["atari_pong"],
    ]
    common = task_names(name for names in same for name in names)
    found = [{common[name] for name in names} for names in same]
    assert all(len(one) == 1 for one in found) and len(set().union(*found)) == len(same)


def test_no_two_tasks_that_we_offer_merge():
    offered = {*CONTROL_SUITE, *atari_games()} - {"dmc_cup_catch"}
    assert len(set(task_names(offered).values())) == len(offered)


@given(st.sets(st.tuples(WORDS, NUMBERS), min_size=2), st.sampled_from(["", "_"]))
def test_different_names_never_merge(tasks, joint):
    names = [words + joint + number for words, number in tasks]
    assert len(set(task_names(names).values())) == len(names)


@given(
    st.sampled_from(sorted(CONTROL_SUITE)),
    st.sampled_from(["", "dmc_", "DMC-", "dm_control/"]),
    st.sampled_from("_- "),
    st.sampled_from([str, str.upper, str.title]),
)
def test_spellings_of_one_task_always_merge(task, prefix, joint, case):
    assert is_same_task(task, prefix + case(task.removeprefix("dmc_").replace("_", joint)))


def horizon_under(tmp_path, block, task):
    (tmp_path / "mine.yaml").write_text(f"'{block}':\n  horizon: 7\n")
    return resolve(tmp_path / "mine.yaml", task=task).horizon


@pytest.mark.parametrize(
    ("block", "task", "applies"),
    [
        ("dmc_walker", "dmc_walker_run", True),
        ("DMC-Walker-Run", "dmc_walker_run", True),
        ("dmc_cup", "dmc_ball_in_cup_catch", True),
        ("dmc_cheetah", "dmc_walker_run", False),
        ("dmc_humanoid", "dmc_humanoid_CMU_run", False),
        ("dmc_cartpole_balance", "dmc_cartpole_balance_sparse", False),
        ("gym_Pendulum", "gym_Pendulum-v1", True),
        ("gym_Walk", "gym_toy_envs:Walk-v0", True),
        ("gym_CartPole-v0", "gym_CartPole-v1", False),
        ("gym_Mine-v0", "gym_Pendulum-v1", False),
    ],
)
def test_a_block_applies_where_it_is_plainly_meant(tmp_path, block, task, applies):
    assert (horizon_under(tmp_path, block, task) == 7) == applies


@pytest.mark.parametrize(
    ("block", "task", "meant"),
    [
        ("dmc_walkr", "dmc_walker_run", "dmc_walker"),
        ("dmc_cheeta_run", "dmc_walker_run", "dmc_cheetah_run"),
        ("gym_Pendulun-v1", "gym_Pendulum-v1", "gym_Pendulum-v1"),
        ("atari_pomg", "atari_pong", "atari_pong"),
    ],
)
def test_a_misspelt_block_is_refused_with_the_nearest_name(tmp_path, block, task, meant):
    with pytest.raises(DmveError, match=f"Nearest: {meant}[,.]"):
        horizon_under(tmp_path, block, task)


def test_a_block_for_one_kind_of_observation_applies_in_its_files_turn(tmp_path):
    (tmp_path / "a.yaml").write_text("dmc: {horizon: 4, obs_state: {horizon: 6, top_k: 2}}")
    (tmp_path / "b.yaml").write_text("{obs: state, top_k: 1}")
    first, both = tmp_path / "a.yaml", sorted(tmp_path.iterdir())
    found = [resolve(first), resolve(first, obs="state"), resolve(both)]
    assert [(x.horizon, x.top_k) for x in found] == [(4, 3), (6, 2), (6, 1)]
    assert names.label(resolve("cpu", obs="state")) == "dmve-cpu-obs_state"


def test_a_block_for_one_method_leaves_the_others_as_they_were(tmp_path):
    (path := tmp_path / "a.yaml").write_text("dmc: {horizon: 4, method_dreamer: {horizon: 6}}")
    assert [resolve(path, method=x).horizon for x in ("dmve", "dreamer")] == [4, 6]
    assert resolve(path, method="dreamer", horizon=7).horizon == 7
    for task in ("dmc_walker_run", "gym_Pendulum-v1", "atari_pong"):
        planet, other = (resolve("cpu", task=task, method=x) for x in ("planet", "dmve"))
        assert (planet.plan_candidates, other.plan_candidates) == (100, 1000)
        assert names.label(planet) == "planet-cpu"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("dmc: {method_dreamer: {obs: state}}", "obs chooses .* outside method_dreamer"),
        ("dmc: {obs_state: {method: planet}}", "method chooses .* outside obs_state"),
        ("dmc: {method_dremer: {horizon: 4}}", "Nearest: method_dreamer"),
        ("method_dreamer: {horizon: 4}", "directly under"),
        ("dmc: {obs_state: {method_dreamer: {horizon: 4}}}", "directly under"),
    ],
)
def test_a_misplaced_inner_block_is_refused(tmp_path, text, message):
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(DmveError, match=message):
        resolve(path)
