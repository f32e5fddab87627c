"""Each setting that the papers lack, against a plain restatement."""

import numpy as np
import pytest
from agent_support import KEY, ConstantNoise, make_learner, one_pass, reference, relative_error, tf

from dmve.distributions import Noise
from dmve.envs.actions import Actions
from dmve.envs.parts import Picture
from dmve.envs.spaces import Spaces
from dmve.training.batches import with_continuations

FILE = reference("dreamer")
WEIGHTS, BATCH = FILE["weight"], FILE["batch"]


def agent_of(learner):
    return learner.programs.agent(learner.model)


def normalised(name, depth, x):
    for layer in range(depth):
        x = x @ WEIGHTS[f"{name}/hidden{layer}/kernel"] + WEIGHTS[f"{name}/hidden{layer}/bias"]
        x = np.where(x > 0, x, np.expm1(np.minimum(x, 0)))
    x /= np.sqrt(np.mean(x**2, 1, keepdims=True))
    return x @ WEIGHTS[f"{name}/out/kernel"] + WEIGHTS[f"{name}/out/bias"]


@pytest.mark.parametrize("size", [1, 1e4])
def test_the_normalised_critic_is_bounded(size):
    features = size * np.random.default_rng(0).normal(size=(9, 17)).astype(np.float32)
    value = agent_of(make_learner(WEIGHTS, critic_norm=True)).nets.critic(features)
    np.testing.assert_allclose(value, normalised("critic", 3, features)[:, 0], atol=1e-4)
    bound = np.sqrt(16) * np.linalg.norm(WEIGHTS["critic/out/kernel"])
    assert np.abs(value - WEIGHTS["critic/out/bias"]).max() <= bound


def test_normalised_heads_and_the_critics_gain():
    features = np.random.default_rng(0).normal(size=(9, 17)).astype(np.float32)
    nets = agent_of(make_learner(WEIGHTS, head_norm=True, critic_norm=True, value_gain=10)).nets
    np.testing.assert_allclose(nets.actor(features), normalised("actor", 4, features), atol=1e-4)
    for name, depth, gain in (("reward", 2, 1), ("critic", 3, 10)):
        expected = gain * normalised(name, depth, features)[:, 0]
        np.testing.assert_allclose(getattr(nets, name)(features), expected, atol=1e-4)


def test_zero_heads_changes_only_their_output_layers():
    plain, zeroed = (
        make_learner(pcont=True, zero_heads=x).snapshot().weight for x in (False, True)
    )
    changed = {name for name in plain if not np.array_equal(plain[name], zeroed[name])}
    assert changed == {f"{head}/out/kernel" for head in ("reward", "critic", "pcont")}
    assert not any(zeroed[name].any() for name in changed)


def test_the_kl_share_weighs_the_posteriors_half_of_the_gradient():
    def gradients(**options):
        return one_pass(make_learner(WEIGHTS, **options), BATCH, detailed=False)[1]

    none, whole, fifth = gradients(kl_share=0), gradients(), gradients(kl_share=0.2)
    for name in WEIGHTS:
        assert relative_error(fifth[name], 0.8 * none[name] + 0.2 * whole[name]) < 1e-4, name
    posterior, prior = "rssm/posterior_out/bias", "rssm/prior_out/bias"
    assert relative_error(none[prior], whole[prior]) < 1e-5
    assert relative_error(none[posterior], whole[posterior]) > 1e-3
    # Below the floor, only the rest of the KL is left: the prior's own.
    floored = gradients(kl_share=0.2, free_nats=1000)
    assert relative_error(floored[prior], 0.8 * whole[prior]) < 1e-5
    assert not gradients(free_nats=1000)[prior].any()


def test_the_reward_loss_scale():
    plain, scaled = (one_pass(make_learner(WEIGHTS, reward_loss_scale=n), BATCH) for n in (1, 5))
    errors = plain[0].details["reward"] - BATCH["reward"].ravel()
    expected = np.mean(errors**2 + np.log(2 * np.pi)) / 2
    assert scaled[0].metrics["reward_loss"] == pytest.approx(5 * expected)
    assert relative_error(scaled[1]["reward/out/kernel"], 5 * plain[1]["reward/out/kernel"]) < 1e-5


@pytest.mark.parametrize(("pcont", "times"), [(False, [1, 3, 5]), (True, [0, 2, 4])])
@pytest.mark.parametrize("recon_state", ["step", "refilter"])
def test_imagining_from_every_other_row(pcont, times, recon_state):
    weights = reference("dreamer_pcont")["weight"] if pcont else WEIGHTS
    options = dict(pcont=pcont, recon_state=recon_state)
    every, some = (
        one_pass(make_learner(weights, imagine_every=n, **options), BATCH)[0] for n in (1, 2)
    )
    for name in ("expansions", "gap"):
        expected = every.details[name].reshape(6, 3, -1)[:, :, times].reshape(6, -1)
        np.testing.assert_allclose(some.details[name], expected, atol=1e-5)
    assert some.losses["actor"] == pytest.approx(-some.details["expansions"].max(0).mean(), 1e-5)


def test_smaller_images_are_block_means_and_count_as_the_pixels_that_they_stand_for():
    report, _ = one_pass(make_learner(image_size=32), BATCH)
    seen = BATCH["image"].reshape(18, 32, 2, 32, 2, 3).mean((2, 4)) / 255 - 0.5
    expected = np.sum((report.details["image"] - seen) ** 2 + np.log(2 * np.pi)) / 2 / 18
    assert report.metrics["image_loss"] == pytest.approx(4 * expected, rel=1e-5)


@pytest.mark.parametrize(
    ("actions", "spread", "target"),
    [
        (Actions.box([-1, -1], [1, 1]), 0.05, 2 * np.log(0.1)),
        (Actions.box([-1, -1], [1, 1]), 0.9, 2 * np.log(1.8)),
        (Actions.choice(2), 0.25, np.log(2) / 4),
    ],
)
def test_the_entropy_bonus_and_what_steers_it(actions, spread, target):
    spaces = Spaces(actions, (Picture(["image"], [64, 64, 3]),))
    plain, before = one_pass(make_learner(spaces=spaces), BATCH, Noise, detailed=False)
    learner = make_learner(spaces=spaces, action_spread=spread)
    report, gradients = one_pass(learner, BATCH, Noise, detailed=False)
    entropy = report.metrics["action_ent"]
    assert report.metrics["entropy_bonus"] == pytest.approx(0.01)
    assert report.losses["actor"] == pytest.approx(plain.losses["actor"] - 0.01 * entropy, abs=1e-6)
    assert gradients["actor/bonus"] == pytest.approx(5 * 0.01 * (entropy - target), rel=1e-4)

    def entropy_at(shift):
        weights = learner.snapshot().weight
        weights = weights | {"actor/out/bias": weights["actor/out/bias"] + shift}
        shifted = make_learner(weights, spaces, action_spread=spread)
        return one_pass(shifted, BATCH, Noise, detailed=False)[0].metrics["action_ent"]

    last = 0.01 * np.eye(len(before["actor/out/bias"]), dtype=np.float32)[-1]
    slope = (entropy_at(last) - entropy_at(-last)) / 0.02
    added = (gradients["actor/out/bias"] - before["actor/out/bias"])[-1]
    assert added == pytest.approx(-0.01 * slope, rel=0.02)


def test_muon_steps_along_the_gradients_singular_vectors():
    learner = make_learner(WEIGHTS, model_optimizer="muon", model_lr=0.1, grad_clip=0)
    _, gradients = one_pass(learner, BATCH, Noise, detailed=False)
    learner.commit(learner.programs.update(learner.state, learner.programs.put(BATCH), KEY))
    after = learner.snapshot().weight
    for name in ("rssm/gru/kernel", "encoder/conv1/kernel", "reward/hidden1/kernel"):
        matrix = gradients[name].reshape(-1, gradients[name].shape[-1]).astype(float)
        left, singular, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
        for _ in range(3):
            singular = 3.4445 * singular - 4.775 * singular**3 + 2.0315 * singular**5
        step = 0.1 * 0.2 * np.sqrt(max(matrix.shape)) * (left * singular) @ right
        assert relative_error((WEIGHTS[name] - after[name]).reshape(step.shape), step) < 1e-3
    # Adam's first step is the learning rate.
    for name, rate in {
        "reward/out/kernel": 0.1,
        "reward/out/bias": 0.1,
        "critic/out/bias": 8e-5,
    }.items():
        np.testing.assert_allclose(np.abs(WEIGHTS[name] - after[name]), rate, rtol=0.02)


def test_a_carried_sequence_is_filtered_as_one_with_the_sequence_before(monkeypatch):
    monkeypatch.setattr("dmve.backend.programs.Noise", ConstantNoise)
    still = dict.fromkeys(("model_lr", "actor_lr", "value_lr"), 1e-12)
    learner = make_learner(WEIGHTS, carry_state=0.5, batch_length=3, **still)
    for half, continues in ((slice(0, 3), [1, 1, 1]), (slice(3, 6), [1, 0, 1])):
        batch = with_continuations({name: x[:, half] for name, x in BATCH.items()}, continues)
        learner.commit(learner.programs.update(learner.state, learner.programs.put(batch), KEY))
    carried = learner.snapshot().carried["deter"]
    np.testing.assert_allclose(carried[[0, 2]], FILE["expect"]["deter"][[0, 2], -1], atol=1e-5)
    alone = learner.programs.put({name: x[1:2, 3:] for name, x in BATCH.items()})
    from_zeros = agent_of(learner).observe(alone, ConstantNoise(tf.constant(KEY))).state.deter[-1]
    np.testing.assert_allclose(carried[1], from_zeros, atol=1e-5)

    spoilt = learner.programs.put(batch | {"action": batch["action"] * np.nan})
    learner.commit(learner.programs.update(learner.state, spoilt, KEY))
    assert not learner.snapshot().carried["deter"].any()
