import re

import numpy as np
import pytest
from gymnasium import spaces
from run_support import ENVIRONMENT, NUMPY, WALK, finish, rows, start, train_in_numpy
from toy_envs import Counting, Sampled

import dmve
from dmve.config.stacking import resolve
from dmve.config.tasks import CONTROL_SUITE
from dmve.envs import control, workers
from dmve.envs.environment import Environment
from dmve.envs.simulator import SimulationError
from dmve.errors import DmveError

Box = spaces.Box
suite = control._import_suite(renders=True)
EVERYDAY = {"cup_catch", "ball_in_cup_catch", "point_mass_easy", "humanoid_CMU_stand"}
TASKS = [
    pytest.param(name, marks=() if name in EVERYDAY else pytest.mark.slow)
    for name in sorted(EVERYDAY | {"_".join(task) for task in suite.ALL_TASKS})
]


def make(factory=None, **options):
    return Environment(resolve(**{"task": "gym_toy"} | options), factory)


def play(environment, seed, steps):
    actions = environment.describe()[0].actions.random(np.random.default_rng(0), steps)
    return [environment.reset(seed), *(environment.step(action).row for action in actions)]


def test_our_list_of_tasks_is_the_control_suites():
    assert set(CONTROL_SUITE.values()) == set(suite.ALL_TASKS)


@pytest.mark.parametrize("task", TASKS)
def test_every_control_suite_task_loads_and_follows_its_seed(task):
    environment = make(task=f"dmc_{task}", render="fast")
    first, other, again = (play(environment, seed, 2) for seed in (1, 2, 1))
    environment.close()
    assert first[0]["image"].shape == (64, 64, 3) and first[0]["image"].std() > 1
    np.testing.assert_equal(again, first)
    assert not np.array_equal(other[-1]["state"], first[-1]["state"])


@pytest.mark.parametrize(("domain", "camera"), [("walker", 0), ("quadruped", 2)])
def test_pixels_and_rewards_are_dm_controls_own(domain, camera):
    environment = make(task=f"dmc_{domain}_run")
    ours = play(environment, 3, 5)
    environment.close()
    theirs = suite.load(domain, "run", {"random": 3})
    theirs.reset()
    bounds = theirs.action_spec()
    for row in ours[1:]:
        action = bounds.minimum + (row["action"].astype(float) + 1) / 2 * (
            bounds.maximum - bounds.minimum
        )
        assert row["reward"] == pytest.approx(sum(theirs.step(action).reward for _ in range(2)))
        np.testing.assert_array_equal(row["image"], theirs.physics.render(64, 64, camera))
    theirs.physics.free()


@pytest.mark.parametrize(
    ("task", "time_limit", "frames"),
    [
        ("dmc_pendulum_swingup", 0, 1000),
        ("dmc_pendulum_swingup", 1201, 1201),
        ("gym_Pendulum-v1", 0, 200),
        ("gym_Pendulum-v1", 250, 250),
    ],
)
def test_a_time_limit_is_no_termination(task, time_limit, frames):
    environment = make(task=task, obs="state", time_limit=time_limit)
    environment.reset(0)
    transitions = [environment.step(np.zeros(1))]
    while not transitions[-1].done:
        transitions.append(environment.step(np.zeros(1)))
    assert sum(transition.frames for transition in transitions) == frames
    assert transitions[-1].row["discount"] == 1


def test_training_episodes_may_be_shorter_than_test_episodes(tmp_path):
    options = dict(configs="debug", task="gym_count", train_time_limit=4)
    logged = rows(train_in_numpy(Counting, logdir=tmp_path, **options))
    lengths = {item for row in logged for item in row.items() if item[0].endswith("length")}
    assert lengths == {("train/length", 4), ("test/length", 10)}


def test_termination_ends_an_action_repeat_and_has_no_discount():
    environment = make(Counting, action_repeat=4, env_kwargs={"length": 3, "terminates": True})
    environment.reset(0)
    row, frames, done, _ = environment.step(np.zeros(1))
    assert (row["reward"], row["discount"], frames, done) == (1 + 2 + 3, 0, 3, True)


def test_a_real_physics_error_spoils_only_its_episode():
    environment = make(task="dmc_walker_run", obs="state")
    expected = play(environment, 0, 2)
    environment._simulator._env.physics.data.qvel[:] = 1e30
    with pytest.raises(SimulationError):
        environment.step(np.zeros(6))
    np.testing.assert_equal(play(environment, 0, 2), expected)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(np.float32([0, -8]), np.float32([10, 0])), [[0, -8], [10, 0]]),
        (Box(-np.inf, np.inf, (2,)), [[-1, -1], [1, 1]]),
        (Box(3, np.inf, (1, 2)), [[[3, 3]], [[5, 5]]]),
        (Box(0, 9, (2,), np.int32), [[0, 0], [9, 9]]),
    ],
    ids=str,
)
def test_actions_span_any_box(space, expected):
    inner = Sampled(action_space=space)
    environment = make(lambda: inner)
    environment.reset(0)
    for sign, bound in zip((-1, 1), expected, strict=True):
        environment.step(np.full(2, sign, np.float32))
        assert inner.action.tolist() == bound


def test_discrete_actions_keep_their_start():
    inner = Sampled(action_space=spaces.Discrete(3, start=-1))
    environment = make(lambda: inner)
    environment.reset(0)
    environment.step(np.float32([1, 0, 0]))
    assert inner.action == -1


@pytest.mark.parametrize(
    ("space", "colour"),
    [
        (Box(0, 255, (84, 84), np.uint8), [128] * 3),
        (Box(0, 255, (3, 40, 90), np.uint8), [128] * 3),
        (Box(0, np.tile(np.float32([1, 0, 0]), (32, 32, 1))), [128, 0, 0]),
    ],
    ids=range(3),
)
def test_images_of_any_size_are_resized(space, colour):
    image = make(lambda: Sampled(space)).reset(0)["image"]
    assert image.shape == (64, 64, 3) and image.dtype == np.uint8
    np.testing.assert_allclose(image.mean((0, 1)), colour, rtol=0.1)


def test_nested_observations_become_one_state_beside_the_image():
    space = spaces.Dict(
        camera=Box(0, 255, (32, 32, 3), np.uint8),
        gear=spaces.Discrete(1, start=4),
        more=spaces.Tuple([Box(7, 7, (2, 2)), spaces.MultiDiscrete([1, 1])]),
    )
    environment = make(lambda: Sampled(space))
    assert environment.reset(0)["state"].tolist() == [1, 7, 7, 7, 7, 1, 1]
    assert list(environment.describe()[0].inputs) == ["image", "state"]
    assert list(make(lambda: Sampled(space), obs="state").describe()[0].inputs) == ["state"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"action_space": spaces.Text(3)}, "cannot act in"),
        ({"observation_space": Box(0, 1, (100_000,))}, "is the most"),
    ],
    ids=range(2),
)
def test_other_spaces_are_refused(arguments, message):
    with pytest.raises(DmveError, match=message):
        make(lambda: Sampled(**arguments))


def test_a_vector_environment_is_rendered_on_request():
    with workers.started(resolve(task="gym_Pendulum-v1", obs="image"), 1) as (worker,):
        assert list(worker.call("describe")[0].inputs) == ["image"]
        assert (worker.call("reset", 0)["image"] != worker.call("reset", 1)["image"]).any()


def test_atari_follows_its_seed():
    environment = make(task="atari_pong")
    first, again = play(environment, 1, 40), play(environment, 1, 40)
    np.testing.assert_equal(again, first)
    assert environment.describe()[0].actions.choices == (6,)
    assert (first[0]["image"] != first[-1]["image"]).any()
    assert environment.step(np.eye(6)[0]).frames == 4


def test_workers_change_no_result_and_no_count(tmp_path):
    def run(**options):
        return rows(train_in_numpy(**WALK, logdir=tmp_path / str(options), **options))

    results = [run(envs=2, parallel=parallel) for parallel in ("none", "thread", "process")]
    assert results[0] == results[1] == results[2]
    for result in (results[0], run(envs=1)):
        assert [row["updates"] for row in result if "updates" in row] == [4, 8, 12, 16]
        assert result[-1]["step"] == 400


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["egl", "off"])
def test_the_users_gl_backend_is_respected(tmp_path, backend):
    options = dict(configs="debug", logdir=tmp_path / "run", env={"MUJOCO_GL": backend})
    output, errors = finish(start(NUMPY, **options), status=int(backend == "off"))
    if backend == "off":
        assert "cannot render" in errors and "libegl1" in errors and not list(tmp_path.iterdir())
    else:
        assert re.search(r"Renderer +\S.+ through egl, fast pixels", output) and not errors


@pytest.mark.slow
def test_gymnasiums_mujoco_tasks_render_without_a_display(tmp_path, monkeypatch):
    for name in ("MUJOCO_GL", "PYOPENGL_PLATFORM", "DISPLAY"):
        monkeypatch.delitem(ENVIRONMENT, name, raising=False)
    options = dict(configs="debug", task="gym_Hopper-v5", obs="image", steps=20, log_images=False)
    finish(start(NUMPY, logdir=tmp_path, **options))
    assert next(dmve.episodes(tmp_path))["image"][0].std() > 1


@pytest.mark.parametrize(("task", "obs"), [("walker_run", "image"), ("quadruped_escape", "state")])
def test_a_missing_gl_library_is_named(monkeypatch, task, obs):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setattr("ctypes.util.find_library", lambda name: None)
    with pytest.raises(DmveError, match=r"no GL library.*libegl1"):
        make(task=f"dmc_{task}", obs=obs)


def test_games_for_two_players_are_not_offered():
    with pytest.raises(DmveError, match="Unknown task"):
        make(task="atari_combat")
