"""What the reference files cannot see."""

import collections

import numpy as np
import pytest
from agent_support import KEY, ConstantNoise, make_learner, one_pass, reference, relative_error, tf

from dmve import hardware
from dmve.distributions import Noise, OneHot, SquashedGaussian
from dmve.kernels import Kernels
from dmve.learner import prefixed, section
from dmve.spaces import Actions, Part, Spaces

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

    one_pass(make_learner(WEIGHTS, **options), BATCH, Recording, key=key)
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
        _, flat = learner.programs.gradients(state, learner.programs.put(BATCH), ConstantNoise(KEY))
        for name, gradient in learner.programs.layout.split(learner.programs.get(flat)).items():
            network = name.split("/")[0]
            is_silenced = silenced == (network if network in scales else "model")
            np.testing.assert_allclose(
                gradient, before[name] * (not is_silenced), atol=1e-3, rtol=1e-3
            )


def eager_update(learner, batch):
    learner.commit(learner.programs.update(learner.state, learner.programs.put(batch), KEY))
    return section(learner.snapshot(), "weight")


def test_two_adam_steps_with_clipping_and_decay():
    options = dict(grad_clip=2, weight_decay=0.1, weight_decay_pattern="value/.*kernel")
    learner = make_learner(WEIGHTS, actor_lr=1e-2, value_lr=2e-2, **options)
    weights, mean, square = dict(WEIGHTS), *(collections.defaultdict(float) for _ in range(2))
    clipped = set()
    for count in (1, 2):
        _, gradients = one_pass(learner, BATCH, Noise)
        for group, rate in {"model": 6e-4, "actor": 1e-2, "critic": 2e-2}.items():
            names = learner.programs.layout.names(group)
            norm = np.sqrt(sum(np.square(gradients[name], dtype=float).sum() for name in names))
            clipped.add(norm > 2)
            for name in names:
                gradient = gradients[name] * min(1, 2 / norm)
                mean[name] = 0.9 * mean[name] + 0.1 * gradient
                square[name] = 0.999 * square[name] + 0.001 * gradient**2
                size = rate * np.sqrt(1 - 0.999**count) / (1 - 0.9**count)
                kept = 0.9 if group == "critic" and "kernel" in name else 1
                weights[name] = kept * weights[name] - size * mean[name] / (
                    square[name] ** 0.5 + 1e-7
                )
        for name, weight in eager_update(learner, BATCH).items():
            np.testing.assert_allclose(weight, weights[name], atol=2e-5, err_msg=name)
    assert clipped == {True, False}
    assert (
        relative_error(learner.snapshot()["mean/rssm/gru/kernel"], mean["rssm/gru/kernel"]) < 1e-3
    )


def test_a_non_finite_update_is_skipped_and_counted():
    learner = make_learner(WEIGHTS)
    before = eager_update(learner, BATCH)
    after = eager_update(learner, BATCH | {"reward": BATCH["reward"] * np.nan})
    np.testing.assert_equal(after, before)
    assert [learner.counter(n) for n in ("applied", "skipped", "skipped_in_a_row")] == [1, 1, 1]
    assert np.isfinite(learner.take_metrics()["model_loss"])
    eager_update(learner, BATCH)
    assert [learner.counter(n) for n in ("applied", "skipped", "skipped_in_a_row")] == [2, 1, 0]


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


def test_the_mode_is_the_densest_action_and_not_the_squashed_mean():
    noise = Noise(tf.constant(KEY))
    wide = SquashedGaussian(tf.constant([[1.0, 0.0]] * 200), init_std=2).mode(noise)
    assert np.median(wide) > 0.999
    narrow = SquashedGaussian(tf.constant([[0.5, 0.0]]), init_std=0.01).mode(noise)
    assert narrow.numpy().item() == pytest.approx(np.tanh(5 * np.tanh(0.1)), abs=1e-3)


def test_one_hot_samples_follow_the_probabilities_and_pass_their_gradient():
    logits = tf.math.log(tf.constant([[0.2, 0.8]] * 4000))
    with tf.GradientTape() as tape:
        tape.watch(logits)
        first = OneHot(logits).sample(Noise(tf.constant(KEY)))[:, 0]
    assert set(first.numpy()) == {0, 1} and np.mean(first) == pytest.approx(0.2, abs=0.02)
    np.testing.assert_allclose(tape.gradient(first, logits)[0], [0.16, -0.16], atol=1e-6)


@pytest.mark.parametrize(
    ("expl", "actions", "kept"),
    [
        ("epsilon_greedy", Actions(choices=4), 0.7 + 0.3 / 4),
        ("completely_random", Actions(choices=4), 1 / 4),
        ("epsilon_greedy", Actions.box([-1], [1]), 0.7),
        ("additive_gaussian", Actions.box([-1], [1]), 0.5),  # The half that is clipped to 1.
    ],
)
def test_exploration(expl, actions, kept):
    learner = make_learner(spaces=Spaces(actions, None, [Part([], [1])], True), expl=expl)
    action = tf.one_hot([0] * 4000, actions.size)
    explored = learner.programs.agent(learner.model).explore(action, 0.3, Noise(tf.constant(KEY)))
    assert np.all(explored == action, 1).mean() == pytest.approx(kept, abs=0.03)
    assert np.abs(explored).max() <= 1


def test_far_scales_are_standardised():
    spaces = Spaces(Actions.box([-1], [1]), None, [Part([], [2])], True)
    learner = make_learner(spaces=spaces, task="gym_any")
    values = np.random.default_rng(0).normal([5e3, 1e4, 7], [2e3, 1e-2, 0], (100, 3))
    for part in np.split(values, [1, 30]):
        learner.track_scales({"reward": part[:, 0], "state": part[:, 1:]})
    scales = learner.programs.get(learner.model["scale"])
    assert scales["reward"] == pytest.approx(np.sqrt(np.mean(values[:, 0] ** 2)))
    np.testing.assert_allclose(scales["state_mean"], values[:, 1:].mean(0))
    np.testing.assert_allclose(scales["state_std"], [values[:, 1].std(), 1], rtol=1e-5)

    paper = make_learner(task="dmc_walker_run")
    paper.track_scales({"reward": values[:, 0]})
    assert paper.programs.get(paper.model["scale"]) == {"reward": 1}


@pytest.mark.parametrize("act", ["relu", "elu", "leaky_relu", "swish"])
@pytest.mark.parametrize(
    ("kind", "side", "shape"),
    [
        ("conv", 6, (4, 4, 3, 5)),
        ("conv", 14, (4, 4, 16, 5)),
        ("conv", 31, (4, 4, 2, 5)),
        ("deconv", 5, (5, 5, 3, 4)),
        ("deconv", 13, (6, 6, 3, 4)),
        ("deconv", 13, (6, 6, 16, 4)),
    ],
)
def test_the_fast_layers_equal_the_plain_ones(kind, side, shape, act):
    channels = shape[2:] if kind == "conv" else shape[:1:-1]
    shapes = (2, side, side, channels[0]), shape, channels[1:]
    x, kernel, bias = inputs = [tf.random.stateless_normal(s, [1, len(s)]) for s in shapes]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        fast = getattr(Kernels(tf.float32, xla=False), kind)(*inputs, act)
        if kind == "conv":
            plain = getattr(tf.nn, act)(tf.nn.conv2d(x, kernel, 2, "VALID") + bias)
        else:
            plain = getattr(tf.nn, act)(
                tf.nn.conv2d_transpose(x, kernel, fast.shape, 2, "VALID") + bias
            )
    results = ([y, *tape.gradient(y, inputs, plain)] for y in (fast, plain))
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, expected.numpy()) < 1e-5


@pytest.mark.slow
def test_the_update_is_traced_once_and_its_layers_are_fused():
    from tensorflow.python.eager import context

    learner = make_learner(WEIGHTS)
    with context.collect_graphs(optimized=True) as graphs:
        for update in range(3):
            learner.track_scales({"reward": np.ones(3)})
            learner.commit(learner.updated(learner.programs.put(BATCH), KEY + update))
            learner.restore(learner.snapshot())
    assert learner.programs.compiled["update"].experimental_get_tracing_count() == 1
    # When its graph optimizer fails, TensorFlow silently runs the graph as it was traced.
    assert any("FusedMatMul" in node.op for graph in graphs for node in graph.node)


def test_a_snapshot_moves_between_precisions():
    half, full = make_learner(WEIGHTS, precision="fp16"), make_learner()
    half.restore(half.snapshot() | prefixed("loss_scale", {"model": np.float32(8)}))
    assert half.snapshot()["loss_scale/model"] == 8
    full.restore(half.snapshot())
    np.testing.assert_equal(section(full.snapshot(), "weight"), WEIGHTS)
    assert set(full.programs.get(full.state["loss_scale"]).values()) == {1}


@pytest.mark.parametrize(
    ("precision", "gpu", "cpu_bf16", "dtype"),
    [
        ("auto", (9, 0), False, "bfloat16"),
        ("auto", (7, 0), True, "float16"),
        ("auto", None, True, "bfloat16"),
        ("auto", None, False, "float32"),
        ("16", (7, 5), False, "float16"),
        ("16", None, False, "bfloat16"),
        ("32", (9, 0), True, "float32"),
        ("fp16", (9, 0), True, "float16"),
    ],
)
def test_the_choice_of_precision(precision, gpu, cpu_bf16, dtype):
    assert hardware.choose_dtype(precision, gpu, cpu_bf16) == dtype
