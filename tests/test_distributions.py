"""The actor's distributions."""

import numpy as np
import pytest
from agent_support import KEY, tf

from dmve.distributions import Noise, OneHot, SquashedGaussian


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
        first = OneHot(logits[:, None]).sample(Noise(tf.constant(KEY)))[:, 0]
    assert set(first.numpy()) == {0, 1} and np.mean(first) == pytest.approx(0.2, abs=0.02)
    np.testing.assert_allclose(tape.gradient(first, logits)[0], [0.16, -0.16], atol=1e-6)
