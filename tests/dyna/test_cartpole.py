import gymnasium
import numpy as np
import pytest

from dmve.dyna import cartpole, networks, physics, pretraining
from dmve.dyna.agents import Planner
from dmve.dyna.planning import Rules
from dmve.dyna.pretraining import Pretrained, Recipe
from dmve.dyna.streams import Purpose, new_stream
from dmve.dyna.workers import Workers
from dmve.errors import DmveError

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")
UPRIGHT = (0.0, 0.0, 0.0, 0.0)


def predict(network, inputs):
    hidden = np.maximum(inputs @ network[:5] + network[5], 0)
    return hidden @ network[6:11].T + network[11, :5]


def constant_models(outputs, kappa=1.0):
    """A task whose members, in both directions, each always answer with their row."""
    members = np.zeros((len(outputs), networks.ROWS, 5), np.float32)
    members[:, networks.OUTPUT_BIAS] = outputs
    features = networks.new_network(32, np.random.default_rng(0))
    return cartpole.new_cartpole(Pretrained(features, members, members), slice(None), kappa, 10)


def test_physics_is_gymnasiums():
    env, random = gymnasium.make("CartPole-v1").unwrapped, np.random.default_rng(0)
    falls = 0
    for state in random.uniform(-1, 1, (500, 4)) * [2.6, 3, 0.25, 3]:
        env.reset(seed=0)
        env.state, action = state, int(random.integers(2))
        terminated = env.step(action)[2]
        step = physics.push(tuple(state), action)
        np.testing.assert_allclose(step.next_state, env.state, atol=1e-12)
        assert (step.terminal, step.reward) == (terminated, -1 if terminated else 1)
        falls += terminated
    assert 50 < falls < 450


def test_the_time_limit_restarts_but_is_not_a_terminal():
    episode, stream = np.array([1.0, 0, 0, 0, 198]), new_stream(0, Purpose.ACTING)
    physics.advance(episode, 0, stream)
    assert (episode[0], episode[4]) == (1, 199)
    step = physics.advance(episode, 1, stream)
    assert (step.terminal, step.reward) == (False, 1)
    assert step.next_state[0] > 0.9
    assert np.abs(episode).max() <= 0.05


def test_gradients_match_finite_differences():
    random = np.random.default_rng(0)
    network, (inputs, targets) = random.normal(size=(12, 6)), random.normal(size=(2, 7, 5))
    outputs = np.array([networks.predict(network, tuple(row)) for row in inputs])
    np.testing.assert_allclose(outputs, predict(network, inputs))
    gradient = np.zeros_like(network)
    networks.backpropagate(network, inputs.T, 2 * (outputs - targets).T, gradient)
    for index in np.ndindex(network.shape):
        nudge = np.zeros_like(network)
        nudge[index] = 1e-6
        up, down = (
            ((predict(network + by, inputs) - targets) ** 2).sum() for by in (nudge, -nudge)
        )
        assert gradient[index] == pytest.approx((up - down) / 2e-6, abs=1e-4)


def test_adam_on_worked_numbers():
    network, moments = np.zeros((12, 1)), np.zeros((2, 12, 1))
    networks.adam(network, np.full((12, 1), 3.0), moments, 1, 0.1)
    np.testing.assert_allclose(network, -0.1, rtol=1e-5)
    networks.adam(network, np.full((12, 1), -1.0), moments, 2, 0.1)
    second = 0.1 * (0.17 / 0.19) / np.sqrt(0.009991 / 0.001999)
    np.testing.assert_allclose(network, -0.1 - second, rtol=1e-5)


@pytest.mark.parametrize(("kappa", "trusted"), [(0.0251, True), (0.0249, False)])
def test_an_ensemble_answers_with_its_mean_unless_its_states_disagree(kappa, trusted):
    task = constant_models([[0.1, 0, 0, 0, 0.2], [0.3, 0, 0, 0, 1.0]], kappa)
    ahead, ahead_trusted = task.step_forward(UPRIGHT, 0)
    behind, behind_trusted = task.step_backward(UPRIGHT, None)
    assert ahead_trusted == behind_trusted == trusted
    assert (*ahead.next_state, ahead.reward) == pytest.approx((0.2, 0, 0, 0, 0.6))
    assert (*behind.state, behind.action, behind.reward) == pytest.approx((0.2, 0, 0, 0, 1, 1))


def test_simulated_falls():
    assert constant_models([[0, 0, 0, 0, -0.1]]).step_forward(UPRIGHT, 0)[0].terminal
    assert not constant_models([[0, 0, 0, 0, 0.1]]).step_forward(UPRIGHT, 0)[0].terminal
    step, trusted = constant_models([[0, 0, 0.2, 0, 0]]).step_backward((0, 0, 0.3, 0), None)
    assert (step.reward, step.terminal, trusted) == (-1, True, True)
    assert not constant_models([[0, 0, 0.3, 0, 0]]).step_backward(UPRIGHT, None)[1]


def test_the_moving_error_is_kept_per_action_and_bin():
    task = constant_models([[0] * 5])
    assert task.normaliser((0.1, 0, 0, 0), 0, 100) == pytest.approx(1)
    assert task.normaliser((0.4, 0, 0, 0), 0, 10) == pytest.approx(1.09)
    assert task.normaliser((0.5, 0, 0, 0), 0, 10) == pytest.approx(0.1)
    assert task.normaliser((0.1, 0, 0, 0), 1, 10) == pytest.approx(0.1)
    task.normaliser((2.3, -2.9, 0.2, 3.4), 0, 100)
    assert task.normaliser((9, -9, 9, 9), 0, 0) == pytest.approx(0.99)


def test_values_are_linear_in_the_features():
    task, state = constant_models([[0] * 5]), (0.1, -0.5, 0.05, 1.0)
    features = np.maximum(state @ task.features[:4] + task.features[5], 0)
    task.adjust(state, 1, 2.0)
    assert task.values(state) == pytest.approx((0, 2 * features @ features), rel=1e-5)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


RECIPE = Recipe(seed=0, dqn_updates=100_000, model_batches=3000)


@pytest.fixture(scope="module")
def trained(cache):
    return pretraining.pretrained(RECIPE, cache, Workers(2))


@pytest.mark.slow
def test_models_learn_their_own_direction(trained):
    data = pretraining.random_transitions(2000, seed=1)
    for members, inputs, targets in [
        (trained.forward, data[:, :5], data[:, 5:]),
        (trained.backward, data[:, 5:], data[:, :5]),
    ]:
        assert len({member.tobytes() for member in members}) == 6
        for member in members:
            errors = predict(member, inputs) - targets
            assert np.all(errors.std(0)[:4] < 0.5 * targets.std(0)[:4])
    # Only the forward model knows the action, and with it the change of velocity.
    assert np.abs(predict(trained.forward[0], data[:, :5]) - data[:, 5:])[:, 1].mean() < 0.03
    assert np.abs(predict(trained.backward[0], data[:, 5:]) - data[:, :5])[:, 1].mean() > 0.1


@pytest.mark.slow
def test_pretraining_is_cached_and_damage_is_explained(trained, cache, tmp_path):
    again = pretraining.pretrained(RECIPE, cache, workers=None)
    assert all(map(np.array_equal, again, trained))
    (saved,) = cache.glob("*.npz")
    (tmp_path / saved.name).write_bytes(saved.read_bytes()[:1000])
    with pytest.raises(DmveError, match="damaged"):
        pretraining.pretrained(RECIPE, tmp_path, workers=None)


@pytest.mark.slow
@pytest.mark.parametrize("planner", [Planner.REPLAY, Planner.FORWARD, Planner.BIDIRECTIONAL])
def test_planners_learn_to_balance(trained, planner):
    task = cartpole.new_cartpole(trained, slice(None), 1.0, 10)
    curve = cartpole.run(task, Rules(planner, 4, 1e-3), 10_000, seed=0)
    assert len(curve) == 20
    assert curve.mean() > 100  # Acting at random scores about 20.
    assert not cartpole.diverged(task)


@pytest.mark.slow
def test_an_ensemble_that_never_agrees_drops_the_whole_budget_and_is_plain_q(trained):
    doubter, plain = (cartpole.new_cartpole(trained, slice(None), 1e-9, 10) for _ in range(2))
    cartpole.run(doubter, Rules(Planner.BIDIRECTIONAL, 4, 1e-3), 1000, seed=0)
    cartpole.run(plain, Rules(Planner.NONE, 0, 1e-3), 1000, seed=0)
    assert doubter.dropped[0] == 20 * 1000
    assert plain.weights.any()
    np.testing.assert_array_equal(doubter.weights, plain.weights)


@pytest.mark.slow
def test_a_diverged_run_is_flagged_and_still_scored(trained):
    task = cartpole.new_cartpole(trained, slice(1), np.inf, 10)
    curve = cartpole.run(task, Rules(Planner.BIDIRECTIONAL, 4, 1.0), 2000, seed=0)
    assert cartpole.diverged(task)
    assert 0 < curve[-1] < 20
