"""A critic whose values pass what the rewards can add up to."""

import pytest
from run_support import rows

import dmve
from dmve.config.settling import settle_alone
from dmve.config.stacking import resolve
from dmve.training import runaway


@pytest.mark.parametrize(
    ("options", "normalised"),
    [
        ({}, False),
        ({"configs": "release", "obs": "state"}, False),
        ({"obs": "state"}, True),
        ({"obs": "both", "method": "dreamer"}, True),
        ({"configs": "cpu"}, True),
        ({"task": "gym_Hopper-v5"}, True),
        ({"task": "atari_pong"}, True),
    ],
    ids=str,
)
def test_only_the_papers_own_set_ups_leave_the_critic_unnormalised(options, normalised):
    assert settle_alone(resolve(**options)).critic_norm is normalised


@pytest.mark.parametrize(
    ("value", "reward", "options", "warns"),
    [
        (290, 2, {}, False),
        (310, 2, {}, True),
        (-310, 2, {}, True),
        (310, 200, {"clip_rewards": "tanh"}, True),
        (1, 0, {}, False),
        (1e9, 2, {"discount": 1}, False),
    ],
)
def test_the_bound(value, reward, options, warns):
    config = settle_alone(resolve(**options))
    assert bool(runaway.warning(config, {"value_mean": value}, reward)) == warns


@pytest.mark.slow
def test_the_papers_critic_runs_away_and_says_so_once_and_the_default_does_not(tmp_path, caplog):
    options = dict(task="dmc_walker_walk", obs="state", action_repeat=4, horizon=8, prefill=2000)
    options |= dict(deter_size=48, stoch_size=8, num_units=64, batch_size=8, batch_length=8)
    options |= dict(model_lr=2e-3, value_lr=1e-3, actor_lr=4e-4, pretrain=200, train_steps=200)
    options |= dict(eval_every=1e6, precision=32)

    def largest_value(folder):
        return max(row.get("value_mean", 0) for row in rows(folder))

    sound = dmve.train(logdir=tmp_path / "default", steps=4000, **options)
    assert largest_value(sound) < 200 and "run away" not in caplog.text
    for steps in (3000, 4000):
        wild = dmve.train(logdir=tmp_path / "paper", steps=steps, critic_norm=False, **options)
    assert largest_value(wild) > 5000
    (warning,) = {record.getMessage() for record in caplog.records if "run away" in record.message}
    assert "--critic_norm True" in warning
