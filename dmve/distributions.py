"""Noise that follows from a key, and the distributions that the actor draws actions from.

Densities and entropies are TensorFlow Probability's, in float32. Samples are made from `Noise`.
"""

import itertools
import math
import zlib
from collections.abc import Sequence

import tensorflow as tf
import tensorflow_probability as tfp

from dmve.backend.kernels import Tensor, float32, fused
from dmve.envs.actions import Actions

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

    def entropy_at(self, spread: float) -> Tensor:
        """That of a uniform draw from this share of each number's range."""
        return tf.fill(self._shape[:1], self._shape[1] * math.log(2 * spread))

    def _draw(self, noise: Noise, count: int) -> tuple[Tensor, Tensor]:
        """Actions and their log-densities, taken before squashing: float32 cannot undo it."""
        mean, std = _mean_and_std(*self._parameters)
        unsquashed = mean + std * noise.normal("action", [count, *self._shape])
        # log(1 - tanh^2). The Tanh bijector's cache would keep every traced graph alive.
        log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
        density = tfd.Normal(mean, std).log_prob(unsquashed) - log_slope
        return tf.tanh(unsquashed), tf.reduce_sum(density, -1)


class OneHot:
    """Independent choices of equally many options, from logits [N, choices, options]."""

    def __init__(self, logits: Tensor, legal: Tensor | None = None):
        self._legal = legal
        self._logits = without_illegal(float32(logits), legal)

    def sample(self, noise: Noise) -> Tensor:
        """A one-hot draw that passes the probabilities' gradient straight through."""
        gumbel = -tf.math.log(-tf.math.log(noise.uniform("action", self._logits.shape)))
        probabilities = tf.nn.softmax(self._logits)
        draw = _one_hot(self._logits + gumbel)
        return _flat(draw + (probabilities - tf.stop_gradient(probabilities)))

    def mode(self, noise: Noise) -> Tensor:
        return _flat(_one_hot(self._logits))

    def entropy(self, noise: Noise) -> Tensor:
        return tf.reduce_sum(tfd.Categorical(self._logits).entropy(), -1)

    def entropy_at(self, spread: float) -> Tensor:
        """This share of a uniform legal choice's."""
        legal = tf.ones_like(self._logits) if self._legal is None else float32(self._legal)
        return spread * tf.reduce_sum(tf.math.log(tf.maximum(tf.reduce_sum(legal, -1), 1)), -1)


class Policy:
    """A whole action: its numbers, then its choices. `legal` marks the options allowed."""

    def __init__(self, actions: Actions, output: Tensor, init_std: float, legal: Tensor | None):
        numbers, groups = _apart(actions, output, 2 * actions.numbers, legal)
        self._parts: list[SquashedGaussian | OneHot] = [OneHot(*group) for group in groups]
        if actions.numbers:
            self._parts.insert(0, SquashedGaussian(numbers, init_std))

    def sample(self, noise: Noise) -> Tensor:
        return tf.concat([part.sample(own) for part, own in self._each(noise)], -1)

    def mode(self, noise: Noise) -> Tensor:
        return tf.concat([part.mode(own) for part, own in self._each(noise)], -1)

    def entropy(self, noise: Noise) -> Tensor:
        return tf.add_n([part.entropy(own) for part, own in self._each(noise)])

    def entropy_at(self, spread: float) -> Tensor:
        return tf.add_n([part.entropy_at(spread) for part in self._parts])

    def _each(self, noise: Noise) -> list[tuple[SquashedGaussian | OneHot, Noise]]:
        return [(part, noise.fork(i) if i else noise) for i, part in enumerate(self._parts)]


def nearest_action(actions: Actions, vector: Tensor, legal: Tensor | None) -> Tensor:
    """Numbers are clipped, and each choice goes to its highest legal option."""
    numbers, groups = _apart(actions, vector, actions.numbers, legal)
    choices = [_flat(_one_hot(without_illegal(*group))) for group in groups]
    return tf.concat([tf.clip_by_value(numbers, -1, 1), *choices], -1)


def without_illegal(scores: Tensor, legal: Tensor | None) -> Tensor:
    """Where no option is legal, one must be taken all the same."""
    if legal is None:
        return scores
    return tf.where(legal | ~tf.reduce_any(legal, -1, True), scores, -1e9)


def _apart(actions: Actions, x: Tensor, width: int, legal: Tensor | None) -> tuple[Tensor, list]:
    """The first `width` columns, and then each run of like choices with what is legal in it."""
    shapes = [(len(list(run)), options) for options, run in itertools.groupby(actions.choices)]
    if not shapes:
        return x, []
    sizes = [math.prod(shape) for shape in shapes]
    numbers, *scores = tf.split(x, [width, *sizes], -1)
    masks = [None] * len(sizes) if legal is None else tf.split(legal, sizes, -1)
    return numbers, [
        [None if array is None else tf.reshape(array, [-1, *shape]) for array in pair]
        for shape, *pair in zip(shapes, scores, masks, strict=True)
    ]


def _one_hot(scores: Tensor) -> Tensor:
    return tf.one_hot(tf.argmax(scores, -1), scores.shape[-1])


def _flat(choices: Tensor) -> Tensor:
    return tf.reshape(choices, [choices.shape[0], -1])
