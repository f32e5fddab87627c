"""The compiled update."""

import subprocess
import sys

import numpy as np
import pytest
from agent_support import KEY, make_learner, one_pass, reference, relative_error, tf
from run_support import ROOT

from dmve.backend.kernels import Kernels

FILE = reference("dreamer")
WEIGHTS, BATCH = FILE["weight"], FILE["batch"]


@pytest.mark.slow
def test_the_update_is_traced_once_and_its_layers_are_fused():
    from tensorflow.python.eager import context

    learner = make_learner(WEIGHTS)
    with context.collect_graphs(optimized=True) as graphs:
        for update in range(3):
            learner.track_units({"reward": np.ones(3)})
            learner.commit(learner.updated(learner.programs.put(BATCH), KEY + update))
            learner.restore(learner.snapshot())
    assert learner.programs.compiled["update"].experimental_get_tracing_count() == 1
    # When its graph optimizer fails, TensorFlow silently runs the graph as it was traced.
    assert any("FusedMatMul" in node.op for graph in graphs for node in graph.node)


def test_a_reused_layer_gets_its_weights_gradients_from_one_product_each():
    kernels, draw = Kernels(tf.float32, xla=False), np.random.default_rng(0).normal
    x, kernel, bias = (tf.constant(draw(size=n), tf.float32) for n in ((2, 3), (3, 3), 3))

    def gradients(kernel, bias):
        with tf.GradientTape() as tape:
            tape.watch([kernel, bias])
            y, weights = x, [*map(kernels.reusable, (kernel, bias))]
            for _ in range(4):
                y = kernels.dense(y, *weights, "elu")
        return tape.gradient(y, [kernel, bias])

    traced = tf.function(gradients, autograph=False).get_concrete_function(kernel, bias)
    for ours, plain in zip(traced(kernel, bias), gradients(kernel, bias), strict=True):
        assert np.any(plain) and relative_error(ours, plain) < 1e-6
    for tensor in traced.outputs:
        while tensor.op.type in ("Identity", "Reshape"):
            tensor = tensor.op.inputs[0]
        assert tensor.op.type == "MatMul" and tensor.op.inputs[1].shape[0] == 4 * 2


@pytest.mark.slow
def test_an_update_of_over_1024_rows_has_the_gradients_of_the_small_batch_that_it_repeats():
    _, expected = one_pass(make_learner(WEIGHTS), BATCH, detailed=False)
    large = make_learner(WEIGHTS, batch_size=3 * 58)
    batch = {name: np.concatenate([array] * 58) for name, array in BATCH.items()}
    assert not large.config.has_small_batches
    for name, gradient in one_pass(large, batch, compiled=True, detailed=False)[1].items():
        assert relative_error(gradient, expected[name]) < 1e-3, name


def test_weights_begin_as_kerass_do():
    weights = make_learner(deter_size=64, num_units=300, cnn_depth=16).snapshot().weight
    recurrent = weights.pop("rssm/gru/recurrent_kernel")
    np.testing.assert_allclose(recurrent @ recurrent.T, np.eye(64), atol=1e-5)
    assert not any(weight.any() for name, weight in weights.items() if name.endswith("bias"))
    for name, fans in {
        "actor/hidden1/kernel": 300 + 300,
        "encoder/conv1/kernel": 4 * 4 * (16 + 32),
        "decoder/deconv1/kernel": 5 * 5 * (64 + 32),
    }.items():
        limit = np.sqrt(6 / fans)
        assert 0.99 * limit < np.abs(weights[name]).max() <= limit
        assert weights[name].std() == pytest.approx(limit / np.sqrt(3), rel=0.03)
    assert not np.array_equal(weights["actor/hidden1/kernel"], weights["actor/hidden2/kernel"])


@pytest.mark.slow
def test_loading_a_policy_leaves_the_allocator_alone():
    code = """
import ctypes, dmve
ctypes.CDLL.mallopt = property(lambda _: 1 / 0)
dmve.load("tests/data/run-format-1")
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=ROOT)
