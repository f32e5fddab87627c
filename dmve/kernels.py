"""The layers' arithmetic: the same results as TensorFlow's plain ops, in their fastest forms.

XLA finds such forms itself, so they apply only where `Kernels.xla` is false.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

Tensor: TypeAlias = tf.Tensor
compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
# oneDNN vectorises along image rows. Up to this width, a matrix product of patches is faster.
SMALL_SIDE = 6
IMAGES_PER_PRODUCT = 320  # Patches are four times their images, so they are made a few at a time.
GRADIENT_FROM_OUTPUT = {
    "elu": lambda dy, y: tf.raw_ops.EluGrad(gradients=dy, outputs=y),
    "relu": lambda dy, y: tf.raw_ops.ReluGrad(gradients=dy, features=y),
    "leaky_relu": lambda dy, y: tf.raw_ops.LeakyReluGrad(gradients=dy, features=y),
}


def fused(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make one XLA kernel of an elementwise function of tensors, and one of its gradient.

    On a CPU, XLA's convolutions and products lose to oneDNN's, and its elementwise loops win.
    """
    forward = compiled(function)

    @compiled
    def backward(inputs: tuple[Tensor, ...], upstream: Tensor) -> tuple[Tensor | None, ...]:
        with tf.GradientTape() as tape:
            tape.watch([x for x in inputs if x.dtype.is_floating])
            output = function(*inputs)
        return tape.gradient(output, inputs, upstream)

    @tf.custom_gradient
    def call(*inputs: Tensor) -> Any:
        return forward(*map(tf.stop_gradient, inputs)), functools.partial(backward, inputs)

    return call


@dataclasses.dataclass(frozen=True)
class Kernels:
    dtype: tf.DType
    xla: bool

    def cast(self, x: Tensor) -> Tensor:
        return tf.cast(x, self.dtype)

    @functools.cache  # noqa: B019  There are only a few kinds of Kernels.
    def cast_result(self, function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        """An elementwise function and the cast of its result, in one pass over memory."""
        return fused(lambda x: self.cast(function(x)))

    def dense(self, x: Tensor, kernel: Tensor, bias: Tensor, act: str | None = None) -> Tensor:
        """`act(x @ kernel + bias)` for a matrix x."""

        def backward(x: Tensor, kernel: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
            return tf.matmul(dy, kernel, transpose_b=True), tf.matmul(x, dy, transpose_a=True)

        return self._layer(tf.matmul, _finish, backward, act)(x, kernel, bias)

    def conv(self, x: Tensor, kernel: Tensor, bias: Tensor, act: str) -> Tensor:
        """An unpadded convolution of stride 2."""

        def backward(x: Tensor, kernel: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
            by_kernel = self._kernel_gradient(x, dy, kernel.shape)
            with tf.control_dependencies([by_kernel]):  # In turn, they need less memory.
                return self._grow(tf.identity(dy), kernel, x.shape[1]), by_kernel

        finish = _finish if x.shape[1] > SMALL_SIDE else _finish_apart
        return self._layer(self._shrink, finish, backward, act)(x, kernel, bias)

    def deconv(self, x: Tensor, kernel: Tensor, bias: Tensor, act: str | None) -> Tensor:
        """The transpose of `conv`."""

        def backward(x: Tensor, kernel: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
            by_kernel = self._kernel_gradient(dy, x, kernel.shape)
            with tf.control_dependencies([by_kernel]):
                return self._shrink(tf.identity(dy), kernel), by_kernel

        grow = functools.partial(self._grow, side=2 * (x.shape[1] - 1) + kernel.shape[0])
        return self._layer(grow, _finish_apart, backward, act)(x, kernel, bias)

    def _layer(
        self, linear: Callable, finish: Callable, backward: Callable, act: str | None
    ) -> Callable:
        """A layer whose gradient reads its output only, which lets oneDNN run it as one kernel."""
        if act == "swish":  # Its slope does not follow from its output.
            return lambda *xs: tf.nn.swish(self._layer(linear, finish, backward, None)(*xs))

        @tf.custom_gradient
        def layer(x: Tensor, kernel: Tensor, bias: Tensor) -> Any:
            y = finish(linear(x, kernel), bias, act)

            def gradient(dy: Tensor) -> tuple[Tensor, ...]:
                dy = GRADIENT_FROM_OUTPUT[act](dy, y) if act else dy
                return *backward(x, kernel, dy), self._bias_gradient(dy)

            return y, gradient

        return layer

    def _bias_gradient(self, dy: Tensor) -> Tensor:
        """Summed in float32: TensorFlow's own sum stalls in 16 bits on a CPU, without a word."""
        if not self.xla and dy.dtype != tf.float16:  # oneDNN's products accumulate in float32.
            rows = dy if dy.shape.rank == 2 else tf.reshape(dy, [dy.shape[0], -1])
            sums = tf.constant(1, dy.dtype, [1, dy.shape[0]]) @ rows
            if dy.shape.rank == 2:
                return tf.squeeze(sums, 0)
            dy = tf.reshape(sums, [-1, dy.shape[-1]])
        return tf.cast(
            tf.reduce_sum(tf.cast(dy, tf.float32), [*range(dy.shape.rank - 1)]), dy.dtype
        )

    def _shrink(self, large: Tensor, kernel: Tensor) -> Tensor:
        if self.xla or large.shape[1] > SMALL_SIDE:
            return tf.nn.conv2d(large, kernel, 2, "VALID")
        side, depth = (large.shape[1] - kernel.shape[0]) // 2 + 1, kernel.shape[3]
        product = _patches(large, kernel.shape[0]) @ tf.reshape(kernel, [-1, depth])
        return tf.reshape(product, [-1, side, side, depth])

    def _grow(self, small: Tensor, kernel: Tensor, side: int) -> Tensor:
        size, _, depth, _ = kernel.shape
        if not self.xla and depth < 16 and size % 2 == 0 and side % 2 == 0:
            return _grow_by_phases(small, kernel)
        shape = [small.shape[0], side, side, depth]
        return tf.nn.conv2d_transpose(small, kernel, shape, 2, "VALID")

    def _kernel_gradient(self, large: Tensor, small: Tensor, shape: tf.TensorShape) -> Tensor:
        if self.xla or small.shape[1] > SMALL_SIDE:
            return tf.compat.v1.nn.conv2d_backprop_filter(
                large, shape, small, [1, 2, 2, 1], "VALID"
            )
        total = tf.zeros(shape)
        for start in range(0, small.shape[0], IMAGES_PER_PRODUCT):
            with tf.control_dependencies([total]):
                images, rows = (x[start : start + IMAGES_PER_PRODUCT] for x in (large, small))
            rows = tf.reshape(rows, [-1, shape[3]])
            product = tf.matmul(_patches(images, shape[0]), rows, transpose_a=True)
            total += tf.reshape(tf.cast(product, tf.float32), shape)
        return tf.cast(total, small.dtype)


def _finish(y: Tensor, bias: Tensor, act: str | None) -> Tensor:
    y = tf.nn.bias_add(y, bias)
    return getattr(tf.nn, act)(y) if act else y


@compiled
def _finish_in_float32(rows: Tensor, bias: Tensor, act: str | None) -> Tensor:
    return tf.cast(_finish(tf.cast(rows, tf.float32), tf.cast(bias, tf.float32), act), rows.dtype)


def _finish_apart(images: Tensor, bias: Tensor, act: str | None) -> Tensor:
    """For layers that oneDNN does not finish itself.

    TensorFlow's own ELU takes exp(x) - 1 in 16 bits, which loses a small x altogether.
    """
    _, _, side, depth = images.shape
    inputs = tf.reshape(images, [-1, side * depth]), tf.tile(bias, [side])  # Long rows vectorise.
    return tf.reshape(_finish_in_float32(*map(tf.stop_gradient, inputs), act), images.shape)


def _patches(images: Tensor, size: int) -> Tensor:
    """Each window that a kernel of stride 2 sees, as a row."""
    count, side, _, depth = images.shape
    lines = np.arange(0, side - size + 1, 2)[:, None] + np.arange(size)
    pixels = lines[:, None, :, None] * side + lines[None, :, None, :]
    windows = tf.gather(tf.reshape(images, [count, -1, depth]), pixels.ravel(), axis=1)
    return tf.reshape(windows, [-1, size * size * depth])


def _grow_by_phases(small: Tensor, kernel: Tensor) -> Tensor:
    """A transposed convolution as a plain one that makes each 2 x 2 block of pixels at once.

    Four times the channels fill the vector registers that three colours leave empty.
    """
    size, _, depth, inputs = kernel.shape
    half = size // 2
    taps = tf.reverse(tf.reshape(kernel, [half, 2, half, 2, depth, inputs]), [0, 2])
    taps = tf.reshape(tf.transpose(taps, [0, 2, 5, 1, 3, 4]), [half, half, inputs, 4 * depth])
    padding = [half - 1, half - 1]
    blocks = tf.nn.conv2d(small, taps, 1, [[0, 0], padding, padding, [0, 0]])
    side = blocks.shape[1]
    lines = tf.transpose(tf.reshape(blocks, [-1, side, 2, 2 * depth]), [0, 2, 1, 3])
    return tf.reshape(lines, [-1, 2 * side, 2 * side, depth])
