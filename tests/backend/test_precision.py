"""16-bit arithmetic against float32."""

import dataclasses

import numpy as np
import pytest
from agent_support import KEY, make_learner, one_pass, reference, relative_error, tf

from dmve.backend import devices
from dmve.backend.kernels import Kernels
from dmve.distributions import Noise

FILE = reference("dreamer")
SIZES = dict(cnn_depth=8, deter_size=32, num_units=32, batch_size=48, batch_length=8, horizon=3)
SIZES |= dict(cnn_act="elu", free_nats=0)


def gradients_at(precision, compiled=False, **options):
    generator = np.random.default_rng(0)
    batch = {
        "image": generator.integers(128, size=(48, 8, 64, 64, 3), dtype=np.uint8),
        "action": generator.uniform(-1, 1, (48, 8, 2)).astype(np.float32),
        "reward": generator.uniform(0, 2, (48, 8)).astype(np.float32),
    }
    batch["discount"] = batch["mask"] = np.ones((48, 8), np.float32)
    learner = make_learner(precision=precision, **SIZES, **options)
    scales = {"model": np.float32(16), "actor": np.float32(1024), "critic": np.float32(1024)}
    learner.restore(dataclasses.replace(learner.snapshot(), loss_scale=scales))
    return one_pass(learner, batch, Noise, compiled, detailed=False)[1]


@pytest.fixture(scope="module")
def worst_error():
    exact = gradients_at(32)
    return lambda actual: max((relative_error(actual[name], exact[name]), name) for name in exact)


@pytest.mark.slow
@pytest.mark.parametrize(("precision", "tolerance"), [("bf16", 0.04), ("fp16", 0.03)])
def test_every_gradient_is_close_at_384_frames(worst_error, precision, tolerance):
    error, name = worst_error(gradients_at(precision, compiled=True))
    assert error < tolerance, name


@pytest.mark.slow
def test_that_check_catches_tensorflows_own_bias_gradient(worst_error, monkeypatch):
    monkeypatch.setattr(
        Kernels, "_bias_gradient", lambda _, dy: tf.raw_ops.BiasAddGrad(out_backprop=dy)
    )
    error, name = worst_error(gradients_at("bf16"))
    assert error > 0.5 and name.endswith("bias")


def test_selection_is_unmoved_by_values_near_100():
    # With no discount, a shift of the critic moves every V_h alike, and so no gap.
    lifted = FILE["weight"] | {"critic/out/bias": FILE["weight"]["critic/out/bias"] + 100}
    low, high = (
        one_pass(make_learner(weights, precision="bf16", discount=1), FILE["batch"], Noise)[0]
        for weights in (FILE["weight"], lifted)
    )
    assert high.details["expansions"].dtype == np.float32 and high.details["target"].min() > 90
    np.testing.assert_allclose(high.details["gap"], low.details["gap"], atol=1e-4)
    np.testing.assert_array_equal(high.details["selected"], low.details["selected"])


@pytest.mark.slow
def test_the_float16_loss_scale_falls_until_updates_apply_and_later_grows():
    learner = make_learner(FILE["weight"], precision="fp16")
    batch = learner.programs.put(FILE["batch"])
    for _ in range(16):
        learner.commit(learner.updated(batch, KEY))
    before = learner.snapshot()
    assert before.skipped > 0 and before.applied > 0
    assert before.loss_scale["model"] == 2.0 ** (15 - before.skipped)
    learner.restore(dataclasses.replace(before, applied=np.int32(1999)))
    learner.commit(learner.updated(batch, KEY))
    assert learner.snapshot().loss_scale["model"] == 2 * before.loss_scale["model"]


def test_a_snapshot_moves_between_precisions():
    half, full = make_learner(FILE["weight"], precision="fp16"), make_learner()
    half.restore(dataclasses.replace(half.snapshot(), loss_scale={"model": np.float32(8)}))
    assert half.snapshot().loss_scale["model"] == 8
    full.restore(half.snapshot())
    np.testing.assert_equal(full.snapshot().weight, FILE["weight"])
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
    assert devices.choose_dtype(precision, gpu, cpu_bf16) == dtype
