"""Noise that follows from a key, and the distributions that the actor draws actions from.

Densities and entropies are TensorFlow Probability's, in float32. Samples are made from `Noise`.
"""

import math
import zlib
from collections.abc import Sequence

import tensorflow as tf
import tensorflow_probability as tfp

from dmve.backend.kernels import Tensor, float32, fused

tfd = tfp.distributions
MODE_SAMPLES = 100


class Noise:
    """Independent draws, one per name. The same key and names give the same draws."""

    def __init__(self, key: Tensor, path: str = ""):
        self._key, self._path = key, path

    def fork(self, name: str | int) -> "Noise":
        return type(self)(self._key, f"{self._path}/{name}")

    def at(self, iteration: Tensor) -> "Noise":
        """A fork for each pass of a compiled loop."""
        return type(self)(self._key + (iteration + 1) * [1, 0], self._path)

    def normal(self, name: str, shape: Sequence[int]) -> Tensor:
        return tf.random.stateless_normal(shape, self._seed(name))

    def uniform(self, name: str, shape: Sequence[int]) -> Tensor:
        return tf.random.stateless_uniform(shape, self._seed(name))

    def _seed(self, name: str) -> Tensor:
        stream = zlib.crc32(f"{self._path}/{name}".encode()) // 2
        return tf.bitwise.bitwise_xor(self._key, [0, stream])


def unit_gaussian_loss(mean: Tensor, target: Tensor) -> Tensor:
    """The negative log-likelihood."""
    return -tfd.Normal(mean, 1.0).log_prob(target)


def _mean_and_std(output: Tensor, offset: Tensor) -> tuple[Tensor, Tensor]:
    mean, raw = tf.split(float32(output), 2, -1)
    return 5 * tf.tanh(mean / 5), tf.nn.softplus(raw + offset) + 1e-4


@fused
def _squashed_sample(output: Tensor, offset: Tensor, draws: Tensor) -> Tensor:
    mean, std = _mean_and_std(output, offset)
    return tf.tanh(mean + std * draws)


class SquashedGaussian:
    def __init__(self, output: Tensor, init_std: float):
        self._parameters = output, tf.constant(math.log(math.expm1(init_std)))
        self._shape = [output.shape[0], output.shape[1] // 2]

    def sample(self, noise: Noise) -> Tensor:
        return _squashed_sample(*self._parameters, noise.normal("action", self._shape))

    def mode(self, noise: Noise) -> Tensor:
        """The densest of many samples. Squashing piles density at the bounds, so not tanh(mean)."""
        actions, density = self._draw(noise, MODE_SAMPLES)
        densest = tf.one_hot(tf.argmax(density, 0), MODE_SAMPLES, axis=0)
        return tf.reduce_sum(densest[..., None] * actions, 0)

    def entropy(self, noise: Noise) -> Tensor:
        """An unbiased estimate from one sample per state."""
        return -self._draw(noise, 1)[1][0]

    def _draw(self, noise: Noise, count: int) -> tuple[Tensor, Tensor]:
        """Actions and their log-densities, taken before squashing: float32 cannot undo it."""
        mean, std = _mean_and_std(*self._parameters)
        unsquashed = mean + std * noise.normal("action", [count, *self._shape])
        # log(1 - tanh^2). The Tanh bijector's cache would keep every traced graph alive.
        log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
        density = tfd.Normal(mean, std).log_prob(unsquashed) - log_slope
        return tf.tanh(unsquashed), tf.reduce_sum(density, -1)


class OneHot:
    def __init__(self, output: Tensor):
        self._logits = float32(output)

    def sample(self, noise: Noise) -> Tensor:
        """A one-hot draw that passes the probabilities' gradient straight through."""
        gumbel = -tf.math.log(-tf.math.log(noise.uniform("action", self._logits.shape)))
        probabilities = tf.nn.softmax(self._logits)
        draw = self._one_hot(self._logits + gumbel)
        return draw + (probabilities - tf.stop_gradient(probabilities))

    def mode(self, noise: Noise) -> Tensor:
        return self._one_hot(self._logits)

    def entropy(self, noise: Noise) -> Tensor:
        return tfd.Categorical(self._logits).entropy()

    def _one_hot(self, scores: Tensor) -> Tensor:
        return tf.one_hot(tf.argmax(scores, -1), scores.shape[-1])
