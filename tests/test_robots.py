"""An environment with all kinds of entries and actions, through the real agent."""

import runpy
import sys

import numpy as np
import pytest
from agent_support import KEY, make_learner, tf
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from PIL import Image
from run_support import ROOT, WALK, rows
from toy_envs import Crane

import dmve
from dmve import cli
from dmve.config.stacking import resolve
from dmve.distributions import Noise, Policy, nearest_action
from dmve.envs import reading, workers
from dmve.errors import DmveError

CRANE = WALK | dict(task="gym_toy_envs:Crane-v0", prefill=30, steps=40, image_size=32)
MIXED = reading.read_actions(Dict(a=Discrete(3), b=Box(-1, 1, (1,)), c=MultiDiscrete([2, 2])))


@pytest.fixture(scope="module")
def crane(tmp_path_factory):
    """Crane refuses an illegal action, so that it trains at all shows its mask obeyed."""
    run = dmve.train(logdir=tmp_path_factory.mktemp("crane"), **CRANE)
    return dmve.train(logdir=run, **CRANE | {"steps": 70})


def play(act):
    env, actions = Crane(), []
    seen = [env.reset(seed=0)]
    for _ in range(6):
        actions.append(act(*seen[-1]))
        seen.append(env.step(actions[-1])[::4])
    return *zip(*seen, strict=True), actions


@pytest.mark.slow
def test_it_trains_resumes_is_scored_and_filmed(crane, tmp_path, capsys):
    last = rows(crane)[-1]
    assert last["test/info/wear/rope_sum"] == 12 and last["test/success_rate"] in (0, 1)
    assert all(np.isfinite(row["action_mask_loss"]) for row in rows(crane) if "div" in row)
    episode = next(dmve.episodes(crane))
    assert episode["history"][:, 0, 0].tolist() == [[255, 0], [0, 255]] * 3 + [[255, 0]]
    assert Image.open(next(crane.glob("videos/*prediction.gif"))).size == (60 + 6 * 64, 192)

    assert cli.main(["eval", str(crane), "--episodes", "4", "--outdir", str(tmp_path)]) == 0
    output = capsys.readouterr().out
    assert f"in {output.count(', success')} of 4" in output
    assert Image.open(tmp_path / "episode1.gif").height == 512
    flags = ["--indir", str(crane), "--yaxis", "test/success", "--outdir", str(tmp_path)]
    assert cli.main(["plot", *flags]) == 0


@pytest.mark.slow
def test_its_exported_policy_takes_its_own_entries(crane, tmp_path):
    policy = dmve.load(crane)
    observations, infos, actions = play(policy.act)
    with pytest.raises(DmveError, match="Give the info"):
        policy.act(observations[0])
    assert cli.main(["export", str(crane), "--outdir", str(tmp_path / "model")]) == 0
    model, spaces = tf.saved_model.load(tmp_path / "model"), policy.learner.spaces
    memory = model.reset(0)
    for observation, info, expected in zip(observations, infos, actions, strict=False):
        ours = spaces.encode(observation, info)
        entries = {name: x for name, x in observation.items() if name != "orders"}
        encoded = model.encode(entries | {"action_mask": ours["action_mask"]})
        for name, array in ours.items():
            np.testing.assert_allclose(np.float32(encoded[name]), array, atol=1, rtol=0)
        action, memory = model.step(encoded, memory)
        for name, value in expected.items():
            np.testing.assert_allclose(action[name], value, atol=0.02)
    served = model.signatures["serving_default"].structured_outputs
    assert {"action_gear", "action_lamps", "action_swing"} < served.keys()


@pytest.mark.slow
def test_its_world_model_speaks_in_its_units(crane):
    policy = dmve.load(crane)
    observations, infos, actions = play(policy.act)
    past = policy.world_model.observe(observations[:3], actions[:2], infos[:3])
    future = policy.world_model.imagine(past, steps=4)
    assert all(map(Crane.action_space.contains, future.actions)) and len(future.values) == 4
    for predicted in (*past.observations, *future.observations):
        assert {k: x.shape for k, x in predicted.items()} == {
            k: x.shape for k, x in observations[0].items() if k != "orders"
        }
        assert 1490 < predicted["depth"].mean() < 1515 and 0 <= predicted["history"].mean() <= 1
    again = policy.world_model.imagine(past, future.actions)
    np.testing.assert_allclose(again.features, future.features, atol=1e-4)
    with pytest.raises(DmveError, match="one action fewer"):
        policy.world_model.observe(observations, actions[:2])


@pytest.mark.slow
def test_the_world_model_foresees_a_pendulum(tmp_path, monkeypatch, capsys):
    options = dict(task="gym_Pendulum-v1", configs="cpu", steps=1000, pretrain=500, horizon=3)
    run = dmve.train(logdir=tmp_path, eval_episodes=0, **options)
    monkeypatch.setattr(sys, "argv", ["foresee.py", str(run)])
    found = runpy.run_path(ROOT / "examples/foresee.py")
    future, real = found["future"], np.array(found["observations"][11:])
    assert np.abs(np.array(future.observations) - real)[:5].mean() < 0.6
    assert np.abs(future.rewards - found["rewards"][10:])[:5].mean() < 0.25 * -np.mean(
        found["rewards"]
    )


@pytest.mark.slow
def test_the_agent_learns_what_is_legal_and_imagines_nothing_else(tmp_path):
    options = dict(task="gym_toy_envs:Gate-v0", configs="cpu", horizon=3, num_units=32, prefill=400)
    policy = dmve.load(dmve.train(logdir=tmp_path, steps=400, pretrain=600, **options))
    assert rows(tmp_path)[-1]["test/mean_return"] > 9
    past = policy.world_model.observe([{"action_mask": [1, 0, 1]}], [])
    assert 1 not in {
        policy.world_model.imagine(past, steps=1, seed=n).actions[0] for n in range(30)
    }


def test_a_mixed_policy_is_its_parts_and_an_illegal_option_has_no_chance_and_no_gradient():
    output = tf.constant([[0.5, -9, 0, 9, 0, 0, np.log(3), 0, 0]] * 3000, tf.float32)
    legal = tf.constant([[True, False, True, True, True, False, False]] * 3000)
    with tf.GradientTape() as tape:
        tape.watch(output)
        policy = Policy(MIXED, output, 1, legal)
        sample = policy.sample(Noise(tf.constant(KEY)))
        gain = sample * [0, 1, 100, 2, 0, 0, 0, 0]
    shares = [np.tanh(5 * np.tanh(0.1)), 0.5, 0, 0.5, 0.25, 0.75, 0.5, 0.5]
    np.testing.assert_allclose(np.mean(sample, 0), shares, atol=0.03)
    np.testing.assert_allclose(tape.gradient(gain, output)[0, 2:5], [-0.25, 0, 0.25], atol=1e-6)
    assert policy.entropy_at(0.25).numpy()[0] == pytest.approx(np.log(0.5) + 0.25 * np.log(4))
    nearest = nearest_action(MIXED, tf.constant([[7.0, 1, 9, 2, 1, 0, 0, 1]]), legal[:1])
    assert nearest.numpy().tolist() == [[1, 0, 0, 1, 1, 0, 0, 1]]


@pytest.mark.parametrize("options", [{"expl": "completely_random"}, {"method": "planet"}], ids=str)
def test_exploring_and_planning_obey_the_mask(options):
    spaces = workers.describe(resolve(task="gym_toy_envs:Gate-v0"))
    small = dict(plan_horizon=2, plan_candidates=9, plan_elites=3, plan_iterations=2)
    learner, masks = make_learner(spaces=spaces, **small, **options), 1 - np.eye(3, dtype=np.uint8)
    masks = np.tile(masks, (40, 1))
    memory = learner.act("collect", {"action_mask": masks}, learner.blank_memory(120), 0.5, KEY)
    assert ((memory["action"] * masks).sum(1) == 1).all() and memory["action"].any(0).all()


@pytest.mark.slow
def test_images_of_128_pixels_train(tmp_path):
    run = dmve.train(
        logdir=tmp_path,
        **WALK | dict(task="gym_toy_envs:Homing-v0", image_size=128, steps=110, cnn_depth=1),
    )
    assert next(dmve.episodes(run))["image"].shape[1:] == (128, 128, 3)
    (loss,) = (row["image_loss"] for row in rows(run) if "div" in row)
    assert 1 < loss / (128 * 128 * 3 * np.log(2 * np.pi) / 2) < 1.2
