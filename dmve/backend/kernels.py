"""The layers' arithmetic: the same results as TensorFlow's plain ops, in their fastest forms.

XLA finds such forms itself, so they apply only where `Kernels.xla` is false.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from dmve.errors import DmveError

Tensor: TypeAlias = tf.Tensor
Tensors: TypeAlias = dict[str, Tensor]
Affine: TypeAlias = tuple[Tensor, Tensor]  # A kernel and a bias.
Shape: TypeAlias = Sequence[int]
compiled = functools.partial(tf.function, jit_compile=True, autograph=False)
# oneDNN vectorises along image rows. Up to this width, a matrix product of patches is faster.
SMALL_SIDE = 6
LARGE_SIDE = 30  # From this width, a transposed convolution is faster as a plain one.
LANES = 16  # Fewer channels than this leave a vector register part empty.
IMAGES_PER_PRODUCT = 320  # Patches are four times their images, so they are made a few at a time.
FEW_ROWS = 256  # Up to here, starting a product and adding its result cost more than copying rows.
GRADIENT_FROM_OUTPUT = {
    "elu": compiled(lambda dy, y: tf.cast(float32(dy) * tf.minimum(float32(y) + 1, 1), y.dtype)),
    "relu": lambda dy, y: tf.raw_ops.ReluGrad(gradients=dy, features=y),
    "leaky_relu": lambda dy, y: tf.raw_ops.LeakyReluGrad(gradients=dy, features=y),
}


def float32(x: Tensor) -> Tensor:
    return tf.cast(x, tf.float32)


def expect_shape(source: str, shape: Shape, **axes: int | range) -> None:
    """Broadcasting would let most wrong shapes pass, and train on nonsense."""
    sizes = [size if isinstance(size, range) else [size] for size in axes.values()]
    if len(shape) != len(sizes) or any(n not in s for n, s in zip(shape, sizes, strict=True)):
        spelt = (f"{s[0]} to {s[-1]}" if len(s) > 1 else s[0] for s in sizes)
        wanted = ", ".join(f"{name} = {size}" for name, size in zip(axes, spelt, strict=True))
        raise DmveError(f"{source} gave the shape {list(shape)}. Make it [{wanted}].")


def elu(x: Tensor) -> Tensor:
    """For float32 under XLA, whose own ELU does not vectorise on a CPU."""
    return tf.where(x > 0, x, tf.exp(tf.minimum(x, 0)) - 1)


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


@fused
def gru_gates(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
    update_x, reset_x, candidate_x = tf.split(float32(from_input), 3, -1)
    update_h, reset_h, candidate_h = tf.split(float32(from_state), 3, -1)
    keep = tf.sigmoid(update_x + update_h)
    candidate = tf.tanh(candidate_x + tf.sigmoid(reset_x + reset_h) * candidate_h)
    return tf.cast(keep * float32(state) + (1 - keep) * candidate, state.dtype)


@fused
def elu_of_sum(a: Tensor, b: Tensor) -> Tensor:
    # In plain ops after a product, this breaks TensorFlow's graph optimizer, which then silently
    # leaves the whole update unoptimized.
    return tf.cast(elu(float32(a) + float32(b)), a.dtype)


@fused
def readout(hidden: Tensor, kernel: Tensor) -> Tensor:
    return tf.reduce_sum(float32(hidden) * kernel, -1)


@compiled
def _halve(images: Tensor) -> Tensor:
    count, side, _, depth = images.shape
    lines = tf.reshape(images, [count * side // 2, 2, side * depth])
    pixels = tf.reshape(float32(lines[:, 0]) + float32(lines[:, 1]), [-1, 2, depth])
    return tf.reshape((pixels[:, 0] + pixels[:, 1]) / 4, [count, side // 2, side // 2, depth])


@dataclasses.dataclass(frozen=True)
class Kernels:
    dtype: tf.DType
    xla: bool
    emulated: bool = False  # As in `Hardware`.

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

        def forward(x: Tensor, kernel: Tensor, bias: Tensor, act: str | None) -> Tensor:
            return _finish(x @ kernel, bias, act)

        return self._layer(forward, backward, act)(x, kernel, bias)

    def reusable(self, weight: Tensor) -> Tensor:
        """The weight in this precision, for a layer that a recurrence may call many times."""
        weight = self.cast(weight)
        if self.xla or tf.executing_eagerly():
            return weight
        return tf.custom_gradient(lambda x: (tf.identity(x), _as_one_product))(weight)

    def pool(self, images: Tensor, side: int) -> Tensor:
        """The mean of each square block of pixels."""
        return images if images.shape[1] == side else self.pool(_halve(images), side)

    def convs(self, x: Tensor, stack: Sequence[Affine], act: str) -> Tensor:
        sizes = [kernel.shape[0] for kernel, _ in stack]
        last = functools.reduce(lambda side, size: (side - size) // 2 + 1, sizes, x.shape[1])
        reach = functools.reduce(lambda side, size: 2 * (side - 1) + size, sizes[::-1], last)
        x = x[:, :reach, :reach]  # The other pixels change no output.
        for kernel, bias in stack:
            x = self.conv(x, kernel, bias, act)
        return x

    def deconvs(self, x: Tensor, linear: Affine, stack: Sequence[Affine], act: str) -> Tensor:
        # A linear layer and a transposed convolution of its 1 x 1 image make one linear map.
        (first, first_bias), (second, second_bias), *middle, last = linear, *stack
        rows = tf.concat([first, first_bias[None]], 0)
        joint = tf.matmul(rows, tf.reshape(second, [-1, second.shape[-1]]), transpose_b=True)
        kernel, bias = tf.split(joint, [-1, 1])
        tiled = tf.tile(float32(second_bias), [second.shape[0] * second.shape[1]])
        x = self.dense(x, kernel, tf.squeeze(bias, 0) + self.cast(tiled), act)
        x = tf.reshape(x, [-1, *second.shape[:3]])
        for kernel, bias in middle:
            x = self.deconv(x, kernel, bias, act)
        return self.deconv(x, *last, None)

    def conv(self, x: Tensor, kernel: Tensor, bias: Tensor, act: str) -> Tensor:
        """An unpadded convolution of stride 2."""

        def backward(x: Tensor, kernel: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
            by_kernel = self._kernel_gradient(x, dy, kernel.shape)
            with tf.control_dependencies([by_kernel]):  # In turn, they need less memory.
                return self._grow(x.shape[1], tf.identity(dy), kernel), by_kernel

        return self._layer(self._shrink, backward, act)(x, kernel, bias)

    def deconv(self, x: Tensor, kernel: Tensor, bias: Tensor, act: str | None) -> Tensor:
        """The transpose of `conv`."""

        def backward(x: Tensor, kernel: Tensor, dy: Tensor) -> tuple[Tensor, Tensor]:
            by_kernel = self._kernel_gradient(dy, x, kernel.shape)
            with tf.control_dependencies([by_kernel]):
                return self._shrink(tf.identity(dy), kernel), by_kernel

        grow = functools.partial(self._grow, 2 * (x.shape[1] - 1) + kernel.shape[0])
        return self._layer(grow, backward, act)(x, kernel, bias)

    def _layer(self, forward: Callable, backward: Callable, act: str | None) -> Callable:
        """A layer whose gradient reads its output only, which lets oneDNN run it as one kernel."""
        if act == "swish":  # Its slope does not follow from its output.
            return lambda *xs: tf.nn.swish(self._layer(forward, backward, None)(*xs))

        @tf.custom_gradient
        def layer(x: Tensor, kernel: Tensor, bias: Tensor) -> Any:
            x, kernel, bias = map(self._widened, (x, kernel, bias))
            y = self.cast(forward(x, kernel, bias, act))

            def gradient(dy: Tensor) -> tuple[Tensor, ...]:
                dy = GRADIENT_FROM_OUTPUT[act](dy, y) if act else dy
                by_inputs = backward(x, kernel, self._widened(dy))
                return *map(self.cast, by_inputs), self._bias_gradient(dy)

            return y, gradient

        return layer

    def _widened(self, x: Tensor) -> Tensor:
        """TensorFlow's own emulation sums convolutions in 16 bits, and its ELU loses small x."""
        return float32(x) if self.emulated else x

    def _bias_gradient(self, dy: Tensor) -> Tensor:
        """Summed in float32: TensorFlow's own sum stalls in 16 bits on a CPU, without a word."""
        if not self.xla and dy.dtype != tf.float16:  # oneDNN's products accumulate in float32.
            rows = dy if dy.shape.rank == 2 else tf.reshape(dy, [dy.shape[0], -1])
            sums = tf.constant(1, dy.dtype, [1, dy.shape[0]]) @ rows
            if dy.shape.rank == 2:
                return tf.squeeze(sums, 0)
            dy = tf.reshape(sums, [-1, dy.shape[-1]])
        return tf.cast(tf.reduce_sum(float32(dy), [*range(dy.shape.rank - 1)]), dy.dtype)

    def _shrink(self, large: Tensor, kernel: Tensor, *finish: Any) -> Tensor:
        """`finish` is a bias and an activation, if any. So too in `_grow`."""
        if self.xla or large.shape[1] > SMALL_SIDE:
            images, taps, strides = self._paired(large.shape, kernel.shape)
            large, kernel = tf.reshape(large, images), tf.reshape(kernel, taps)
            return _finish(tf.nn.conv2d(large, kernel, strides, "VALID"), *finish)
        side, depth = (large.shape[1] - kernel.shape[0]) // 2 + 1, kernel.shape[3]
        product = _patches(large, kernel.shape[0]) @ tf.reshape(kernel, [-1, depth])
        return tf.reshape(_finish(product, *finish), [-1, side, side, depth])

    def _grow(self, side: int, small: Tensor, kernel: Tensor, *finish: Any) -> Tensor:
        if not self.xla and side >= LARGE_SIDE and side % 2 == kernel.shape[0] % 2 == 0:
            return _grow_by_phases(small, kernel, *finish)
        shape = [small.shape[0], side, side, kernel.shape[2]]
        images, taps, strides = self._paired(shape, kernel.shape, 4 * LANES)
        large = tf.nn.conv2d_transpose(small, tf.reshape(kernel, taps), images, strides, "VALID")
        large = tf.reshape(large, shape)
        return _finish_apart(large, *finish) if finish else large

    def _kernel_gradient(self, large: Tensor, small: Tensor, shape: Shape) -> Tensor:
        if self.xla or small.shape[1] > SMALL_SIDE:
            images, taps, strides = self._paired(large.shape, shape)
            large = tf.reshape(large, images)
            gradient = tf.compat.v1.nn.conv2d_backprop_filter(large, taps, small, strides, "VALID")
            return tf.reshape(gradient, shape)
        total = tf.zeros(shape)
        for start in range(0, small.shape[0], IMAGES_PER_PRODUCT):
            with tf.control_dependencies([total]):
                images, rows = (x[start : start + IMAGES_PER_PRODUCT] for x in (large, small))
            rows = tf.reshape(rows, [-1, shape[3]])
            product = tf.matmul(_patches(images, shape[0]), rows, transpose_a=True)
            total += tf.reshape(float32(product), shape)
        return tf.cast(total, small.dtype)

    def _paired(self, images: Shape, kernel: Shape, below: int = LANES) -> tuple[Shape, ...]:
        """Shapes and strides that take two pixels with few channels as one with twice as many."""
        (count, side, _, depth), (size, _, _, outputs) = images, kernel
        pair = 2 if not self.xla and depth < below and side % 2 == size % 2 == 0 else 1
        return (
            [count, side, side // pair, pair * depth],
            [size, size // pair, pair * depth, outputs],
            [1, 2, 2 // pair, 1],
        )


def _as_one_product(total: Tensor) -> Tensor:
    """A gradient that is a sum of small products x'dy, as one product of all their rows."""
    terms = [term.op for term in total.op.inputs] if total.op.type == "AddN" else []
    terms = [op.inputs[0].op if op.type == "Squeeze" else op for op in terms]  # A bias's.
    is_small = [op.type == "MatMul" and op.inputs[1].shape[0] <= FEW_ROWS for op in terms]
    if not (terms and all(is_small)) or any(op.get_attr("transpose_b") for op in terms):
        return total
    xs = [
        op.inputs[0] if op.get_attr("transpose_a") else tf.transpose(op.inputs[0]) for op in terms
    ]
    x, dy = tf.concat(xs, 0), tf.concat([op.inputs[1] for op in terms], 0)
    return tf.reshape(tf.matmul(x, dy, transpose_a=True), total.shape)


def _finish(y: Tensor, bias: Tensor | None = None, act: str | None = None) -> Tensor:
    """Add a bias and activate, in the ops that oneDNN fuses with the product before them.

    The last axis of `y` may hold several pixels.
    """
    if bias is not None:
        pixels = y.shape[-1] // bias.shape[0]
        y = tf.nn.bias_add(y, tf.tile(bias, [pixels]) if pixels > 1 else bias)
    return getattr(tf.nn, act)(y) if act else y


@compiled
def _finish_in_float32(rows: Tensor, bias: Tensor, act: str | None) -> Tensor:
    y = float32(rows) + float32(bias)
    return tf.cast(elu(y) if act == "elu" else _finish(y, None, act), rows.dtype)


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


def _grow_by_phases(small: Tensor, kernel: Tensor, *finish: Any) -> Tensor:
    """A transposed convolution as a plain one that makes each 2 x 2 block of pixels at once.

    Four times the channels fill the vector registers that three colours leave empty.
    """
    size, _, depth, inputs = kernel.shape
    half = size // 2
    taps = tf.reverse(tf.reshape(kernel, [half, 2, half, 2, depth, inputs]), [0, 2])
    taps = tf.reshape(tf.transpose(taps, [0, 2, 5, 1, 3, 4]), [half, half, inputs, 4 * depth])
    padding = [half - 1, half - 1]
    blocks = _finish(tf.nn.conv2d(small, taps, 1, [[0, 0], padding, padding, [0, 0]]), *finish)
    side = blocks.shape[1]
    lines = tf.transpose(tf.reshape(blocks, [-1, side, 2, 2 * depth]), [0, 2, 1, 3])
    return tf.reshape(lines, [-1, 2 * side, 2 * side, depth])
