"""What the reference files cannot see."""

import numpy as np
import pytest
from agent_support import KEY, ConstantNoise, make_learner, one_pass, reference, relative_error, tf

from dmve.distributions import Noise, nearest_action
from dmve.envs.actions import Actions
from dmve.envs.parts import Part
from dmve.envs.spaces import Spaces

FILE = reference("dreamer")  # Its heads have the default depths.
WEIGHTS, BATCH = FILE["weight"], FILE["batch"]


class Restatement:
    """Behaviour learning in plain NumPy from the filtered states on. Every normal draw is 0.3."""

    def dense(self, name, x):
        return x @ WEIGHTS[f"{name}/kernel"].astype(float) + WEIGHTS[f"{name}/bias"]

    def hidden(self, name, x):
        x = self.dense(name, x)
        return np.where(x > 0, x, np.expm1(x))

    def head(self, name, layers, x):
        for layer in range(layers):
            x = self.hidden(f"{name}/hidden{layer}", x)
        return self.dense(f"{name}/out", x)

    def latent(self, kind, x):
        output = self.dense(f"rssm/{kind}_out", self.hidden(f"rssm/{kind}_hidden", x))
        mean, raw = np.split(output, 2, 1)
        return mean + 0.3 * (np.logaddexp(0, raw) + 0.1)

    def encode(self, x):
        for layer in range(4):
            windows = np.lib.stride_tricks.sliding_window_view(x, (4, 4), (1, 2))[:, ::2, ::2]
            x = np.einsum("nyxcij,ijcd->nyxd", windows, WEIGHTS[f"encoder/conv{layer}/kernel"])
            x = np.maximum(x + WEIGHTS[f"encoder/conv{layer}/bias"], 0)
        return x.reshape(len(x), -1)

    def expansions(self, h, embedding):
        z = self.latent("posterior", np.hstack([h, embedding]))
        rewards, expansions = 0, []
        for n in range(6):
            rewards = rewards + 0.99**n * self.head("reward", 2, np.hstack([z, h]))
            m, s = np.split(self.head("actor", 4, np.hstack([z, h])), 2, 1)
            std = np.logaddexp(0, s + np.log(np.e - 1)) + 1e-4
            x = self.hidden("rssm/input", np.hstack([z, np.tanh(5 * np.tanh(m / 5) + 0.3 * std)]))
            bias = WEIGHTS["rssm/gru/bias"]
            xu, xr, xc = np.split(x @ WEIGHTS["rssm/gru/kernel"] + bias[0], 3, 1)
            hu, hr, hc = np.split(h @ WEIGHTS["rssm/gru/recurrent_kernel"] + bias[1], 3, 1)
            update, reset = 1 / (1 + np.exp(-xu - hu)), 1 / (1 + np.exp(-xr - hr))
            h = update * h + (1 - update) * np.tanh(xc + reset * hc)
            z = self.latent("prior", h)
            expansions.append(rewards + 0.99 ** (n + 1) * self.head("critic", 3, np.hstack([z, h])))
        return np.array(expansions)[..., 0]


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "mve_li"}, {"selection": "shortest"}, {"method": "dmve_lambda"}],
    ids=str,
)
def test_value_expansion_against_numpy(options):
    report, _ = one_pass(make_learner(WEIGHTS, **options), BATCH)
    plain, details = Restatement(), report.details
    deter, embedding = (FILE["expect"][key].reshape(18, -1) for key in ("deter", "embed"))
    real = plain.expansions(deter, embedding)
    twin = plain.expansions(deter, plain.encode(details["image"].astype(float)))
    if options.get("method") == "dmve_lambda":
        mix = np.tril([[0.05 * 0.95**n for n in range(6)]] * 6, -1) + np.diag(0.95 ** np.arange(6))
        real, twin = mix @ real, mix @ twin
    chosen = np.argsort(np.abs(real - twin), 0, stable=True)[:3]
    if options.get("method") == "mve_li":
        chosen = np.full((1, 18), 5)
    elif "selection" in options:
        chosen = np.tile([[0], [1], [2]], 18)
    else:
        np.testing.assert_allclose(details["gap"], np.abs(real - twin), atol=2e-5)
    target = np.take_along_axis(real, chosen, 0).mean(0)
    value = plain.head("critic", 3, details["imagined"][0])[:, 0]

    np.testing.assert_allclose(details["target"], target, atol=2e-5)
    assert report.losses["actor"] == pytest.approx(-real.max(0).mean(), abs=1e-5)
    critic_loss = np.mean((value - target) ** 2 + np.log(2 * np.pi)) / 2
    assert report.losses["critic"] == pytest.approx(critic_loss, abs=1e-5)
    assert report.metrics["horizon_mean"] == pytest.approx(chosen.mean() + 1)
    shares = np.bincount(chosen.ravel(), minlength=6) / chosen.size
    np.testing.assert_allclose(report.metrics["horizon_histogram"], shares, atol=1e-6)


def test_the_noise_control_starts_twice_from_the_same_state():
    learner = make_learner(WEIGHTS, selection="noise")
    assert one_pass(learner, BATCH)[0].details["gap"].max() < 1e-6
    assert one_pass(learner, BATCH, Noise)[0].details["gap"].min() > 1e-6


def test_the_random_control_is_uniform():
    batch = {name: np.concatenate([array] * 20) for name, array in BATCH.items()}
    report, _ = one_pass(make_learner(WEIGHTS, selection="random", batch_size=60), batch, Noise)
    np.testing.assert_allclose(report.metrics["horizon_histogram"], 1 / 6, atol=0.03)


def recorded_draws(key=KEY, **options):
    draws = {}

    class Recording(Noise):
        def normal(self, name, shape):
            assert (self._path, name) not in draws
            draws[self._path, name] = super().normal(name, shape)
            return draws[self._path, name]

    one_pass(make_learner(WEIGHTS, **options), BATCH, Recording, key=key, detailed=False)
    return np.concatenate([np.ravel(draw) for draw in draws.values()])


def test_noise_is_independent_across_time_batch_rollouts_and_updates():
    first, second = recorded_draws(), recorded_draws(KEY + np.int32([0, 1]))
    # Two posteriors, two rollouts of six actions and states, and one sample for the entropy.
    assert first.size == 18 * (2 * 5 + 2 * 6 * (2 + 5) + 2)
    assert len(np.unique([first, second])) >= 2 * first.size - 2
    assert abs(first.mean()) < 0.1 and abs(first.std() - 1) < 0.05
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1


@pytest.mark.parametrize("options", [{"method": "mve_li"}, {"selection": "shortest"}], ids=str)
def test_no_second_rollout_where_none_is_needed(options):
    assert recorded_draws(**options).size == 18 * (5 + 6 * (2 + 5) + 2)


@pytest.mark.parametrize("method", ["dmve", "dreamer"])
def test_each_loss_moves_only_its_own_weights(method):
    def changed(network):
        nudged = {k: w + 0.1 * k.startswith(network) for k, w in WEIGHTS.items()}
        _, gradients = one_pass(make_learner(nudged, method=method), BATCH)
        return {k.split("/")[0] for k, g in gradients.items() if not np.array_equal(g, before[k])}

    # Were the actor's or the critic's loss to reach the world model, its gradient would feel them.
    _, before = one_pass(make_learner(WEIGHTS, method=method), BATCH)
    assert changed("actor") == changed("critic") == {"actor", "critic"}
    for silenced in ("model", "actor", "critic"):
        learner = make_learner(WEIGHTS, method=method)
        scales = {group: tf.constant(float(group != silenced)) for group in learner.state["weight"]}
        state = learner.state | {"loss_scale": scales}
        _, flat, _ = learner.programs.gradients(
            state, learner.programs.put(BATCH), ConstantNoise(KEY)
        )
        for name, gradient in learner.programs.layout.split(learner.programs.get(flat)).items():
            network = name.split("/")[0]
            is_silenced = silenced == (network if network in scales else "model")
            np.testing.assert_allclose(
                gradient, before[name] * (not is_silenced), atol=1e-3, rtol=1e-3
            )


def test_padded_rows_reach_no_loss():
    mask = np.float32(np.arange(6) < [[6], [3], [2]])
    other = {k: np.where(mask.reshape(3, 6, *[1] * (v.ndim - 2)), v, 0) for k, v in BATCH.items()}
    learner = make_learner(reference("dreamer_pcont")["weight"], pcont=True)
    results = [one_pass(learner, batch | {"mask": mask}) for batch in (BATCH, other)]
    assert results[0][0].losses == pytest.approx(results[1][0].losses)
    for name, gradient in results[0][1].items():
        assert relative_error(gradient, results[1][1][name]) < 1e-5


@pytest.mark.parametrize("method", ["dmve", "dreamer"])
def test_a_terminal_row_is_a_start_except_for_dreamer(method):
    learner = make_learner(reference("dreamer_pcont")["weight"], pcont=True, method=method)
    mask = np.float32(np.arange(6) < [[3]] * 3)
    ending = BATCH | {"mask": mask, "discount": np.float32(np.arange(6) < [[2]] * 3)}
    losses = [
        one_pass(learner, b)[0].losses["actor"]
        for b in (ending, ending | {"mask": ending["discount"]})
    ]
    assert (losses[0] == losses[1]) == (method == "dreamer")


@pytest.mark.parametrize(
    ("expl", "actions", "kept"),
    [
        ("epsilon_greedy", Actions.choice(4), 0.7 + 0.3 / 4),
        ("completely_random", Actions.choice(4), 1 / 4),
        ("epsilon_greedy", Actions.box([-1], [1]), 0.7),
        ("additive_gaussian", Actions.box([-1], [1]), 0.5),  # The half that is clipped to 1.
    ],
)
def test_exploration(expl, actions, kept):
    learner = make_learner(spaces=Spaces(actions, (), (Part([], [1]),), True), expl=expl)
    action = tf.one_hot([0] * 4000, actions.size)
    explored = learner.programs.agent(learner.model).explore(action, 0.3, Noise(tf.constant(KEY)))
    explored = nearest_action(actions, explored, None)
    assert np.all(explored == action, 1).mean() == pytest.approx(kept, abs=0.03)
    assert np.abs(explored).max() <= 1


def test_far_scales_are_standardised():
    spaces = Spaces(Actions.box([-1], [1]), (), (Part([], [2]),), True)
    learner = make_learner(spaces=spaces, task="gym_any")
    values = np.random.default_rng(0).normal([5e3, 1e4, 7], [2e3, 1e-2, 0], (100, 3))
    for part in np.split(values, [1, 30]):
        learner.track_units({"reward": part[:, 0], "state": part[:, 1:]})
    scales = learner.programs.get(learner.model["units"])
    assert scales["reward"] == pytest.approx(np.sqrt(np.mean(values[:, 0] ** 2)))
    np.testing.assert_allclose(scales["state_mean"], values[:, 1:].mean(0))
    np.testing.assert_allclose(scales["state_std"], [values[:, 1].std(), 1], rtol=1e-5)

    paper = make_learner(task="dmc_walker_run")
    paper.track_units({"reward": values[:, 0]})
    assert paper.programs.get(paper.model["units"]) == {"reward": 1}


def test_the_policy_filters_as_observe_does():
    learner = make_learner(WEIGHTS)
    agent, noise = learner.programs.agent(learner.model), ConstantNoise(tf.constant(KEY))
    expected = agent.observe(learner.programs.put(BATCH), noise).state
    memory = learner.blank_memory(3)
    for time in range(6):
        memory["action"] = BATCH["action"][:, time]
        seen = {"image": tf.constant(BATCH["image"][:, time])}
        memory = agent.policy(seen, memory, 0.0, noise, training=False)
        for name in ("stoch", "deter"):
            np.testing.assert_allclose(memory[name], getattr(expected, name)[time::6], atol=1e-5)


@pytest.mark.parametrize("side", [32, 64])
def test_a_prediction_reconstructs_its_context_and_then_follows_the_actions_alone(side):
    learner = make_learner(image_size=side)
    louder = {name: 2 * weight for name, weight in learner.snapshot().weight.items()}
    learner = make_learner(louder, image_size=side)
    agent, noise = learner.programs.agent(learner.model), ConstantNoise(tf.constant(KEY))
    state = agent.observe(learner.programs.put(BATCH), noise).state
    states = [state.at(np.arange(time, 18, 6)) for time in range(2)]
    for time in range(2, 6):
        action, draw = BATCH["action"][:, time], tf.fill([3, 5], 0.3)
        states.append(agent.nets.rssm.imagine_step(states[-1], action, draw))
    means = np.stack([agent.nets.decoder(state.features)["image"] for state in states], 1)
    expected = np.clip(255 * (means + 0.5), 0, 255).repeat(64 // side, 2).repeat(64 // side, 3)
    predicted = agent.predict(learner.programs.put(BATCH), noise, context=2)
    assert predicted.dtype == np.uint8 and expected.std(1).mean() > 5
    np.testing.assert_allclose(predicted, expected, atol=1.01)
