"""The fast layers against TensorFlow's plain ones."""

import numpy as np
import pytest
from agent_support import relative_error, tf

from dmve.backend.kernels import IMAGES_PER_PRODUCT, Kernels


@pytest.mark.parametrize("xla", [False, True])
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
def test_the_fast_layers_equal_the_plain_ones(kind, side, shape, act, xla):
    channels = shape[2:] if kind == "conv" else shape[:1:-1]
    shapes = (2, side, side, channels[0]), shape, channels[1:]
    x, kernel, bias = inputs = [tf.random.stateless_normal(s, [1, len(s)]) for s in shapes]
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(inputs)
        fast = getattr(Kernels(tf.float32, xla), kind)(*inputs, act)
        if kind == "conv":
            plain = getattr(tf.nn, act)(tf.nn.conv2d(x, kernel, 2, "VALID") + bias)
        else:
            plain = getattr(tf.nn, act)(
                tf.nn.conv2d_transpose(x, kernel, fast.shape, 2, "VALID") + bias
            )
    results = ([y, *tape.gradient(y, inputs, plain)] for y in (fast, plain))
    for actual, expected in zip(*results, strict=True):
        assert relative_error(actual, expected.numpy()) < 1e-5


def test_a_kernels_gradient_is_whole_when_its_images_come_in_chunks():
    count = 2 * IMAGES_PER_PRODUCT + 7
    shapes = (count, 6, 6, 2), (4, 4, 2, 3), (count, 2, 2, 3)
    x, kernel, upstream = (tf.random.stateless_normal(s, [2, s[-1]]) for s in shapes)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(kernel)
        fast = Kernels(tf.float32, xla=False).conv(x, kernel, tf.zeros(3), None)
        plain = tf.nn.conv2d(x, kernel, 2, "VALID")
    actual, expected = (tape.gradient(y, kernel, upstream).numpy() for y in (fast, plain))
    assert relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize(("kind", "side"), [("conv", 30), ("deconv", 7), ("deconv", 13)])
def test_emulated_bfloat16_keeps_long_sums_and_small_activations(kind, side):
    def results(dtype):
        shapes = (96, side, side, 16), (6, 6, 16, 16), (16,)
        inputs = [
            tf.cast(tf.random.stateless_uniform(shape, [3, 0], 0.5, 1) * scale, dtype)
            for shape, scale in zip(shapes, (1e-2, -1e-3, 0), strict=True)
        ]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = getattr(Kernels(dtype, xla=False, emulated=True), kind)(*inputs, "elu")
        return [tf.cast(x, tf.float32).numpy() for x in (y, *tape.gradient(y, inputs))]

    for actual, expected in zip(results(tf.bfloat16), results(tf.float32), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0.03)


def test_pooling_takes_the_mean_of_each_block():
    images = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)
    pooled = Kernels(tf.float32, xla=False).pool(tf.constant(images), 4)
    np.testing.assert_array_equal(pooled, images.reshape(3, 4, 2, 4, 2, 3).mean((2, 4)))
