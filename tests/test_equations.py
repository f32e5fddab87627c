"""Eq. 9 to 12 on worked numbers and by identities."""

import numpy as np
import pytest
from agent_support import tf

from dmve import agent

REWARD = tf.constant([[1.0], [2.0], [3.0], [4.0]])
VALUE = tf.constant([[10.0], [20.0], [30.0], [40.0]])
HALF = tf.fill([4, 1], 0.5)


def random_rollout(horizon, starts=7):
    generator = np.random.default_rng(horizon)
    reward, value = generator.normal(size=(2, horizon + 1, starts)).astype(np.float32)
    discount = generator.uniform(0.5, 1, reward.shape).astype(np.float32)
    expansions = agent.value_expansions(reward, value, agent.discount_weights(discount))
    return reward, value, discount, expansions


def test_expansions():
    expansions = agent.value_expansions(REWARD, VALUE, agent.discount_weights(HALF))
    assert expansions[:, 0].numpy().tolist() == [1 + 10, 1 + 1 + 7.5, 1 + 1 + 0.75 + 5]


def test_nothing_counts_after_a_terminal_start():
    weight = agent.discount_weights(tf.constant([[0.0], [0.9], [0.9], [0.9]]))
    assert agent.value_expansions(REWARD, VALUE, weight)[:, 0].numpy().tolist() == [1, 1, 1]


def test_the_smallest_gaps_are_selected_and_averaged():
    selected = agent.select_horizons(tf.constant([[4.0, 0], [1, 1], [3, 9], [2, 8]]), 2)
    assert selected.numpy().T.tolist() == [[0, 1, 0, 1], [1, 1, 0, 0]]
    assert agent.selected_mean(tf.tile(VALUE, [1, 2]), selected).numpy().tolist() == [30, 15]


@pytest.mark.parametrize("xla", [False, True])
@pytest.mark.parametrize("horizon", [5, 40])
def test_ties_go_to_the_shorter(xla, horizon):
    gap = tf.constant([[1.0]] + [[0.0]] * (horizon - 1))
    selected = tf.function(agent.select_horizons, jit_compile=xla)(gap, 2)
    assert np.flatnonzero(selected).tolist() == [1, 2]


@pytest.mark.parametrize("horizon", [1, 6])
def test_selecting_all_is_the_plain_mean(horizon):
    *_, expansions = random_rollout(horizon)
    mean = agent.selected_mean(expansions, agent.select_horizons(tf.abs(expansions), horizon))
    np.testing.assert_allclose(mean, np.mean(expansions, 0), atol=1e-6)


def test_one_step_is_the_td_target():
    reward, value, discount, expansions = random_rollout(1)
    np.testing.assert_allclose(expansions[0], reward[0] + discount[0] * value[1], atol=1e-6)


def test_lambda_expansions():
    cut = agent.lambda_expansions(tf.constant([[8.0], [16.0], [32.0]]), 0.5)
    assert cut[:, 0].numpy().tolist() == [8, 4 + 8, 4 + 4 + 8]


@pytest.mark.parametrize("disclam", [0, 0.7, 1])
def test_each_cut_is_dreamers_lambda_return(disclam):
    reward, value, discount, expansions = random_rollout(5)
    for h, cut in enumerate(agent.lambda_expansions(expansions, disclam), 1):
        rollout = (x[: h + 1] for x in (reward, value, discount))
        np.testing.assert_allclose(cut, agent.lambda_returns(*rollout, disclam)[0], atol=1e-5)
