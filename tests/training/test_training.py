"""Whole runs with the real agent, and what a user does with them afterwards."""

import gc
import json
import shutil
import subprocess
import sys

import gymnasium
import imageio.v3 as iio
import numpy as np
import pytest
from agent_support import tf
from run_support import (
    REAL,
    ROOT,
    WALK,
    assert_same_run,
    events,
    fingerprint,
    finish,
    rows,
    saved,
    start,
    train_in_numpy,
)
from toy_envs import Constant, Homing

import dmve
from dmve import cli
from dmve.envs.actions import Actions
from dmve.errors import DmveError
from dmve.storage import videos

pytestmark = pytest.mark.slow
TOOLS = ROOT / "tools.py"
UPSTREAM_KEYS = """step episodes train/return train/length test/return test/length expl_amount fps
model_grad_norm value_grad_norm actor_grad_norm prior_ent post_ent image_loss reward_loss div
model_loss value_loss actor_loss action_ent"""
SMALL = dict(deter_size=32, stoch_size=8, num_units=48, cnn_depth=4, cnn_act="elu", horizon=5)
SMALL |= dict(batch_size=12, batch_length=6, model_lr=3e-3, actor_lr=1.5e-4, value_lr=1e-3)
SMALL |= dict(log_images=False, log_every=100, eval_every=1e6, kl_scale=1)


def test_the_debug_preset_end_to_end(tmp_path, capsys):
    run = tmp_path / "run"
    output, errors = finish(start(REAL, configs="debug", task="dmc_walker_run", logdir=run))
    assert not errors and all(word in output for word in ("Device", "Renderer", "Parameters"))
    logged = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert {*UPSTREAM_KEYS.split(), "horizon_mean"} <= {key for row in logged for key in row}
    assert [row["step"] for row in logged if "test/return" in row] == [100, 300, 400]
    assert [path.name for path in run.rglob("*.jsonl")] == ["metrics.jsonl"]
    assert {"agent/horizon_histogram", "sim/test/return"} <= {tag for _, tag, _ in events(run)}
    assert iio.imread(run / "videos" / "000000400.prediction.gif").shape[1:] == (192, 444, 3)
    recorded = json.loads((run / "run.json").read_text())["starts"][0]
    assert recorded["versions"]["tensorflow"] == tf.__version__
    assert cli.main(["--version"]) == 0
    printed = dict(line.split() for line in capsys.readouterr().out.splitlines())
    assert printed == {"commit": recorded["commit"] or "unknown"} | recorded["versions"]
    episode = next(dmve.episodes(run))
    assert episode["image"].shape == (26, 64, 64, 3) and episode["orientations"].shape == (26, 14)

    bare = tmp_path / "bare"
    shutil.copytree(run / "checkpoints", bare / "checkpoints")
    shutil.copy(run / "config.yaml", bare)
    before = fingerprint(bare)
    options = dict(episodes=3, videos=3, video_size=64, checkpoint="best", outdir=tmp_path / "eval")
    output, errors = finish(start(TOOLS, "eval", bare, **options))
    assert "Mean return of 3 episodes" in output and "95% interval" in output and not errors
    assert len(iio.imread(tmp_path / "eval" / "episode3.gif")) > 20 and fingerprint(bare) == before


def test_the_prediction_video_is_truth_above_prediction_above_error():
    truth = np.full((2, 1, 64, 64, 3), 200, np.uint8)
    frame = videos.comparison(truth, truth // 2)[0, :, videos.LABEL_WIDTH :]
    assert frame.shape == (192, 128, 3) and frame[::64, 0, 0].tolist() == [200, 100, 77]


@pytest.mark.parametrize("method", ["dmve", "mve_li", "dreamer", "dmve_lambda", "planet"])
def test_each_method_learns_from_pixels_what_pays_three_steps_later(tmp_path, method):
    schedule = dict(prefill=600, pretrain=300, train_every=60, train_steps=50, steps=1500)
    planning = dict(plan_horizon=5, plan_iterations=3, plan_candidates=100, plan_elites=10)
    options = dict(method=method, discount=0.9, pcont=False, eval_episodes=10)
    dmve.train(Homing, logdir=tmp_path, **SMALL, **schedule, **planning, **options)
    assert np.mean([row["test/return"] for row in rows(tmp_path)[-10:]]) > 8


@pytest.mark.parametrize(("terminates", "low", "high"), [(False, 4.5, 5.5), (True, 1.2, 2.6)])
def test_the_critic_sees_past_time_limits_and_not_past_terminations(
    tmp_path, terminates, low, high
):
    options = dict(discount=0.8, scale_rewards=False, env_kwargs={"terminates": terminates})
    schedule = dict(prefill=40, steps=40, pretrain=700, free_nats=0, horizon=3, batch_length=4)
    dmve.train(Constant, logdir=tmp_path, **SMALL | schedule, **options)
    policy = dmve.load(tmp_path)
    for _ in range(2):  # To the state that the first reward enters.
        policy.act(np.zeros(1))
    agent = policy.learner.programs.agent(policy.learner.model)
    features = np.hstack([policy._memory["stoch"], policy._memory["deter"]])
    assert low < agent.nets.critic(features)[0] < high  # 1 / (1 - 0.8), or 1 + 0.8.


STANDALONE = """
import sys, numpy as np, tensorflow as tf
model, inputs = tf.saved_model.load(sys.argv[1]), np.load(sys.argv[2])
memory, actions = model.reset(0), []
for row in range(8):
    action, memory = model.step({name: array[row] for name, array in inputs.items()}, memory)
    actions.append(action.numpy())
flat = model.signatures["reset"](seed=tf.constant(0))
for row in range(8):
    seen = {name: tf.constant(array[row]) for name, array in inputs.items()}
    flat = model.signatures["serving_default"](**seen, **flat)
    np.testing.assert_allclose(flat.pop("action"), actions[row], atol=1e-6)
    assert flat.pop("action_repeat") == 2
assert "dmve" not in sys.modules
np.save(sys.argv[3], actions)
"""


@pytest.mark.parametrize(("task", "obs"), [("Pendulum-v1", "both"), ("CartPole-v1", "state")])
def test_a_loaded_and_an_exported_policy_act_alike(tmp_path, task, obs):
    options = WALK | dict(task=f"gym_{task}", obs=obs, steps=120, log_images=False, action_repeat=2)
    run = dmve.train(logdir=tmp_path / "run", **options)
    episode = next(dmve.episodes(run))
    inputs = {name: episode[name][:8] for name in ("image", "state") if name in episode}
    policy = dmve.load(run)
    observations = [{name: array[row] for name, array in inputs.items()} for row in range(8)]
    observations = observations if obs == "both" else inputs["state"]
    actions = [policy.act(observation) for observation in observations]
    assert all(map(gymnasium.make(task).action_space.contains, actions))
    policy.reset()
    np.testing.assert_array_equal([policy.act(x) for x in observations], actions)
    for wrong in (np.zeros(17), (observations[0], {})):
        with pytest.raises(DmveError, match="observation"):
            policy.act(wrong)

    assert cli.main(["export", str(run), "--outdir", str(tmp_path / "model")]) == 0
    np.savez(tmp_path / "inputs.npz", **inputs)
    command = [sys.executable, "-c", STANDALONE, "model", "inputs.npz", "actions.npy"]
    subprocess.run(command, check=True, cwd=tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "actions.npy"), actions, atol=1e-5)


@pytest.mark.parametrize(
    "actions",
    [
        Actions.choice(4, -1),
        Actions.box(np.full((2, 2), -3), np.array([[0, 1], [2, 9]]), "int16"),
        Actions.box(np.array([0.1, -np.inf, 0, 5]), np.array([0.3, 7, np.inf, 5]), "float64"),
    ],
)
def test_an_exported_policy_has_the_same_units_in_every_kind_of_action_space(actions):
    for action in np.random.default_rng(0).uniform(-1.2, 1.2, (20, 4)).astype(np.float32):
        exported = actions.decode(tf.constant(action), tf.experimental.numpy).numpy()
        expected = actions.decode(action)
        np.testing.assert_array_equal(exported, expected, strict=True)


def test_the_documented_example(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples", tmp_path / "examples"))
    options = WALK | dict(task="gym_glider:Glider-v0", env_kwargs="{gusts: 2}")
    finish(start(REAL, **options))
    (run,) = (tmp_path / "examples").glob("logdir/gym_glider-Glider-v0/*/0")
    assert saved(run)["applied"] == 16


def test_an_upstream_command_line_with_workers_that_never_import_tensorflow(tmp_path):
    line = """--method dreamer --seed 1 --steps 3e2 --eval_every 1e2 --log_every 1e2
    --log_scalars False --log_images False --gpu_growth True --precision 32 --envs 2
    --parallel process --action_repeat 2 --time_limit 20 --prefill 50 --eval_noise 0.1
    --clip_rewards tanh --dense_act swish --cnn_act leaky_relu --pcont True --free_nats 1.0
    --pcont_scale 5 --weight_decay 1e-6 --weight_decay_pattern .*kernel --grad_clip 10
    --dataset_balance True --disclam 0.9 --action_dist tanh_normal --expl completely_random
    --expl_amount 0.4 --expl_decay 100 --expl_min 0.1"""
    finish(start(REAL, *line.split(), logdir=tmp_path, env_kwargs={"no_tensorflow": True}, **WALK))
    last = [row for row in rows(tmp_path) if "updates" in row][-1]
    assert (last["updates"], last["expl_amount"], "model_loss" in last) == (12, 0.1, False)


@pytest.mark.slow
def test_training_leaves_no_graph_of_its_update_behind(tmp_path):
    def operations_alive(seed):
        dmve.train(logdir=tmp_path / str(seed), seed=seed, steps=120, **WALK)
        gc.collect(), gc.collect()  # The first frees the gradients that hold the graphs.
        graphs = (x for x in gc.get_objects() if issubclass(type(x), tf.Graph))
        return sum(len(graph.get_operations()) for graph in graphs)

    first = operations_alive(0)
    assert operations_alive(1) < first + 200  # The update alone has thousands.


def test_atari_trains(tmp_path):
    options = WALK | dict(task="atari_pong", steps=200, log_images=False)
    logged = rows(dmve.train(logdir=tmp_path, **options))
    assert all(row["pcont_loss"] > 0 for row in logged if "updates" in row)
    assert saved(tmp_path)["applied"] == 8


def test_bench_reports_every_part(capsys):
    flags = "bench --configs debug --task dmc_quadruped_run --horizon 3 --seconds 0"
    assert cli.main(flags.split()) == 0
    figures = {
        line[:24].strip(): float(line[24:34]) for line in capsys.readouterr().out.splitlines()[1:]
    }
    parts = {"Update", "Policy step", "Environment step", "Sampling a batch", "Peak memory"}
    assert all(figures[name] > 0 for name in {*parts, "1M steps, extrapolated"})


def test_tests_give_the_same_on_any_number_of_cores(tmp_path, monkeypatch):
    options = dict(configs="debug", task="dmc_cartpole_swingup", obs="state", eval_episodes=3)
    for count in (1, 2):
        monkeypatch.setattr("dmve.training.collector.cores", lambda count=count: range(count))
        train_in_numpy(logdir=tmp_path / str(count), steps=200, **options)
    assert_same_run(tmp_path / "1", tmp_path / "2")
    assert len({row.get("test/return") for row in rows(tmp_path / "2")} - {None}) >= 3
