"""Value errors, where the true values are known."""

import csv
import dataclasses

import numpy as np
import pytest
from agent_support import KEY, make_learner
from run_support import ROOT, WALK, fingerprint, finish, start, train_in_numpy
from toy_envs import Constant, Counting, Walk

import dmve
from dmve import cli
from dmve.analysis.value_error import Measurement
from dmve.analysis.value_error.estimates import DRAWS, SELECTIONS, estimator
from dmve.analysis.value_error.returns import Returns, discounted, real_returns
from dmve.analysis.value_error.summary import LABELS, Summary
from dmve.config.stacking import resolve
from dmve.envs import workers
from dmve.envs.environment import Environment
from dmve.errors import DmveError
from dmve.training.collector import evaluation_episodes


class Lottery(Constant):
    """Pays a standard normal draw, whatever the agent does."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.np_random.normal(), *rest


class Obedient(Constant):
    """Pays the action."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, action[0], *rest


def learner_for(factory, **options):
    options = dict(task="gym_toy", cnn_depth=1, horizon=4) | options
    spaces = Environment(resolve(**options), factory).describe().spaces
    return make_learner(spaces=spaces, **options)


def returns_at(row, factory, count=3, **options):
    learner = learner_for(factory, **options)
    endless = dataclasses.replace(learner.config, time_limit=2**31)
    with (
        workers.started(learner.config, 1, factory) as (worker,),
        workers.started(endless, min(count, 8), factory) as branches,
    ):
        (episode,) = evaluation_episodes(learner, [worker], [(0,)], program="collect")
        return real_returns(learner, branches, episode, row, count)


def test_a_cut_rollout_is_extrapolated_and_a_terminated_one_is_not():
    rewards = np.array([8.0, 4, 2])
    assert discounted(rewards, 0.5, terminated=True) == (8 + 2 + 0.5, 0)
    assert discounted(rewards, 0.5, terminated=False) == (10.5 + 2 * 0.125 / 0.5, 0.125)


@pytest.mark.parametrize(
    ("row", "repeat", "expected"), [(0, 1, 0 + 1 / 2 + 2 / 4 + 3 / 8 + 4 / 16), (1, 2, 3 + 7 / 2)]
)
def test_the_real_return_starts_with_the_reward_for_entering(row, repeat, expected):
    environment = dict(length=4, terminates=True)  # It pays 1, 2, 3 and 4.
    real = returns_at(row, Counting, discount=0.5, action_repeat=repeat, env_kwargs=environment)
    assert real.values.tolist() == [expected] * 3 and real.unseen == 0


def test_rewards_are_clipped_as_the_agent_learned_them():
    options = dict(discount=0.5, clip_rewards="tanh", env_kwargs=dict(length=2, terminates=True))
    assert returns_at(1, Counting, **options).mean == pytest.approx(np.tanh(1) + np.tanh(2) / 2)


def test_rollouts_share_their_past_and_not_their_future():
    real = returns_at(3, Lottery, 203, discount=0.6, env_kwargs=dict(length=10, terminates=True))
    assert len(set(real.values)) == 203
    spread = np.sqrt(sum(0.36**n for n in range(1, 8)))  # Without r_0, which is past.
    assert real.values.std() == pytest.approx(spread, rel=0.15)
    assert real.noise == pytest.approx(spread / np.sqrt(203), rel=0.15)


def test_rollouts_sample_the_actor_without_exploration_noise():
    options = dict(discount=0.5, env_kwargs=dict(length=1, terminates=True), action_init_std=0.05)
    spread = returns_at(0, Obedient, 64, num_units=1, expl_amount=1, **options).values.std()
    assert 0.01 < spread < 0.06  # Half the actor's deviation.


def test_an_environment_that_ignores_its_seed_is_refused():
    with pytest.raises(DmveError, match="does not follow from its seed"):
        returns_at(0, Walk, env_kwargs={"seeded": False})


@pytest.mark.parametrize("task", ["dmc_walker_run", "gym_CartPole-v1", "atari_pong"])
def test_branching_returns_to_a_state_of_a_real_environment(task):
    environment = Environment(resolve("debug", task=task, time_limit=1000))
    actions = environment.describe()[0].actions.random(np.random.default_rng(0), 25)

    def play(actions):
        rows = [environment.step(action).row for action in actions]
        return [b"".join(map(np.ndarray.tobytes, row.values())) for row in rows]

    environment.reset(1)
    original, futures = play(actions[:5]), []
    for next_seed in (2, 3, 2):
        row = environment.branch(1, actions[:5], next_seed)
        assert b"".join(map(np.ndarray.tobytes, row.values())) == original[-1]
        futures.append(play(actions[5:8] if "gym" in task else np.tile(actions[5:], (3, 1))))
    environment.close()
    assert futures[0] == futures[2]
    assert (futures[0] != futures[1]) == ("atari" in task)  # Its actions stick by chance.


@pytest.mark.parametrize(
    "options", [dict(method="dreamer", pcont=False), dict(recon_state="refilter", pcont=True)]
)
def test_estimates_of_a_model_that_pays_3_and_a_critic_that_says_10(options):
    learner = learner_for(Constant, discount=0.5, disclam=0.5, top_k=2, **options)
    biases = {"reward/out/bias": 1.5, "critic/out/bias": 5}  # The continuation's is sigmoid(0).
    weights = learner.snapshot().weight
    weights = {name: np.full_like(w, biases.get(name, 0)) for name, w in weights.items()}
    learner.restore(dataclasses.replace(learner.snapshot(), weight=weights))
    learner.track_units({"reward": np.full(4, 2.0), "state": np.zeros((4, 1))})  # A scale of 2.
    row = Environment(learner.config, Constant).reset(0)
    estimate = estimator(learner)
    for rows in (1, 20):  # Fewer than a sequence, and more.
        values, gaps = estimate([row] * rows, KEY)
        np.testing.assert_allclose(values["expansions"].T, [[8, 7, 6.5, 6.25]] * DRAWS)
        np.testing.assert_allclose(values["critic"], 10)
        np.testing.assert_allclose(values["shortest"], 7.5)
        np.testing.assert_allclose(values["lambda"], 8 / 2 + 7 / 4 + 6.5 / 8 + 6.25 / 8)
        assert values["random"].mean() == pytest.approx(27.75 / 4, abs=0.25)
        assert not gaps["gap"].any() and values.keys() > set(SELECTIONS)


@pytest.mark.slow
def test_the_estimate_is_of_the_last_row():
    learner = learner_for(Walk, method="mve_li")
    row = Environment(learner.config, Walk).reset(0)
    other, estimate = row | {"state": row["state"] + 3}, estimator(learner)
    for before in (0, 2, 9):
        same, changed = (estimate([row] * before + [last], KEY)[0] for last in (row, other))
        assert not np.allclose(same["critic"], changed["critic"])


def synthetic(sign, noise=0.0, states=40):
    """V_h is off by h, the target by 2, the critic by 4 and the rest by 1 either way."""
    generator, horizons = np.random.default_rng(0), np.tile([[1.0], [2], [3]], 2)
    for truth in generator.uniform(50, 100, states):
        values = dict.fromkeys(LABELS, truth + np.array([-1, 1]))
        values |= {"target": np.full(2, truth + 2), "critic": np.full(2, truth + 4)}
        gaps = {"gap": sign * horizons, "noise": generator.random((3, 2))}
        real = Returns(truth + noise * generator.normal(size=4), 0)
        yield Measurement(real, values | {"expansions": truth + horizons}, gaps)


@pytest.mark.parametrize(("sign", "verdict"), [(1, "predicts it"), (-1, "points the wrong way")])
def test_the_summary_of_known_errors(sign, verdict):
    summary = Summary(list(synthetic(sign)))
    assert [accuracy.rmse for accuracy in summary.horizons.values()] == pytest.approx([1, 2, 3])
    assert summary.methods["critic"][:3] == pytest.approx((4, 4, 4))
    assert summary.methods["critic"].change == pytest.approx((300, 300, 300))
    assert summary.methods["lambda-return"][:3] == pytest.approx((1, 0, 0), abs=1e-9)
    assert summary.correlations["the gap of Eq. 10"] == (sign,) * 3
    assert summary.rmse_by_rank["the gap of Eq. 10"] == pytest.approx([1, 2, 3][::sign])
    gap, control = str(summary).splitlines()[-2:]
    assert gap.endswith(verdict) and control.endswith("undecided")


def test_rollout_noise_is_what_spreads_a_change_that_is_the_same_in_every_state():
    critic = Summary(list(synthetic(1, noise=1, states=2000))).methods["critic"]
    assert critic.change_noise == pytest.approx(
        (critic.change.high - critic.change.mean) / 1.96, 0.1
    )


@pytest.mark.slow
def test_the_command_rolls_past_the_time_limit(tmp_path):
    run, outdir = tmp_path / "run", tmp_path / "out"
    options = dict(task="gym_toy_envs:Counting-v0", env_kwargs={"length": 1000}, obs="state")
    dmve.train(logdir=run, **WALK | options, time_limit=1, discount=0.5, steps=20, prefill=10)
    before = fingerprint(run)
    command = ROOT / "tools.py", "eval", run, "--value_error"
    output, errors = finish(start(*command, episodes=3, rollouts=2, outdir=outdir))
    assert "Rank correlation" in output and not errors and fingerprint(run) == before
    with (outdir / "value_error.csv").open() as file:
        table = {(row["estimate"], row["quantity"]): row["value"] for row in csv.DictReader(file)}
    # Each state is a first one, worth 0 + 1/2 + 2/4 + ... = 2. Up to the time limit it is 1/2.
    assert float(table["real return", "mean"]) == pytest.approx(2, abs=0.1)
    assert float(table["V_3", "rmse"]) > 0 and (outdir / "value_error.png").stat().st_size > 10_000
    output, _ = finish(start(*command[:-1], episodes=1, outdir=outdir))
    assert "does not render" in output and not [*outdir.glob("*.gif")]


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ({"method": "planet"}, [], "PlaNet has no critic"),
        ({"discount": 1}, [], "discount of at most 0.999"),
        ({}, ["--rollouts", "1"], "rollouts"),
        ({}, ["--episodes", "1"], "episodes"),
    ],
)
def test_refusals(tmp_path, capsys, options, flags, message):
    train_in_numpy(logdir=tmp_path / "run", **WALK, **options)
    words = ["eval", str(tmp_path / "run"), "--outdir", str(tmp_path / "out"), "--value_error"]
    assert cli.main(words + flags) == 1
    assert message in capsys.readouterr().err
