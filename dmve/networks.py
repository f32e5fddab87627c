"""The encoder, the recurrent state-space model, the decoder and the heads.

Networks own no variables. Each asks `weight(name, shape)` for its float32 weights and casts them
once, so an update is a pure function of the weights. Inputs are matrices, or images [N, H, W, C].
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from dmve.config import Config
from dmve.kernels import Kernels, Tensor, elu, float32, fused
from dmve.spaces import Spaces

WeightSource = Callable[[str, tuple[int, ...]], Tensor]
Tensors = dict[str, Tensor]


def swap_time(x: Tensor) -> Tensor:
    """[B, T, D] as [T, B, D], or back."""
    return tf.transpose(x, [1, 0, 2])


def merge_time(x: Tensor) -> Tensor:
    """[B, T, ...] as [B x T, ...]."""
    return tf.reshape(x, [-1, *x.shape[2:]])


class State(NamedTuple):
    stoch: Tensor  # z
    deter: Tensor  # h

    @property
    def features(self) -> Tensor:
        return tf.concat([self.stoch, self.deter], -1)


class Gaussian(NamedTuple):
    mean: Tensor
    std: Tensor

    @classmethod
    def from_output(cls, output: Tensor) -> "Gaussian":
        mean, raw = tf.split(float32(output), 2, -1)
        return cls(mean, tf.nn.softplus(raw) + 0.1)

    def entropy(self) -> Tensor:
        return tf.reduce_sum(tf.math.log(self.std) + 0.5 * math.log(2 * math.pi * math.e), -1)

    def divergence(self, other: "Gaussian") -> Tensor:
        """KL(self, other)."""
        ratio, shift = self.std / other.std, (self.mean - other.mean) / other.std
        return tf.reduce_sum(0.5 * (ratio**2 + shift**2 - 1) - tf.math.log(ratio), -1)


class Layers:
    """Makes layers from named weights in Keras's layouts."""

    def __init__(self, weight: WeightSource, kernels: Kernels):
        self.weight, self.kernels = weight, kernels

    def weights(self, name: str, shape: tuple[int, ...], outputs: int) -> tuple[Tensor, Tensor]:
        kernel, bias = self.weight(f"{name}/kernel", shape), self.weight(f"{name}/bias", (outputs,))
        return self.kernels.cast(kernel), self.kernels.cast(bias)

    def dense(self, name: str, inputs: int, outputs: int, act: str | None = None) -> Callable:
        kernel, bias = self.weights(name, (inputs, outputs), outputs)
        return lambda x: self.kernels.dense(x, kernel, bias, act)

    def hidden(self, name: str, inputs: int, layers: int, config: Config) -> Callable:
        sizes = itertools.pairwise([inputs] + [config.num_units] * layers)
        stack = [
            self.dense(f"{name}/hidden{i}", *io, config.dense_act) for i, io in enumerate(sizes)
        ]
        return lambda x: functools.reduce(lambda x, layer: layer(x), stack, x)


class Encoder:
    def __init__(self, layers: Layers, config: Config, spaces: Spaces):
        self._kernels, self._act = layers.kernels, config.cnn_act
        self.size = 0
        if spaces.image:
            depths = [3] + [config.cnn_depth * 2**i for i in range(4)]
            self._convs = [
                layers.weights(f"encoder/conv{i}", (4, 4, depths[i], depths[i + 1]), depths[i + 1])
                for i in range(4)
            ]
            self.size += 32 * config.cnn_depth
        if spaces.sees_state:
            self._state = layers.hidden("encoder", spaces.state_size, config.state_layers, config)
            self.size += config.num_units

    def __call__(self, inputs: Tensors) -> Tensor:
        embeddings = []
        if "image" in inputs:
            x = self._kernels.cast(inputs["image"][:, :62, :62])  # No window reaches the rest.
            for kernel, bias in self._convs:
                x = self._kernels.conv(x, kernel, bias, self._act)
            embeddings.append(tf.reshape(x, [x.shape[0], -1]))
        if "state" in inputs:
            embeddings.append(self._state(self._kernels.cast(inputs["state"])))
        return tf.concat(embeddings, -1)


class Decoder:
    """The mean of each input of the encoder."""

    def __init__(self, layers: Layers, config: Config, spaces: Spaces, features: int):
        self._kernels, self._act = layers.kernels, config.cnn_act
        self._inputs = spaces.inputs
        if spaces.image:
            depths = [config.cnn_depth * n for n in (32, 4, 2, 1)] + [3]
            self._dense = layers.weights("decoder/dense", (features, depths[0]), depths[0])
            self._deconvs = [
                layers.weights(
                    f"decoder/deconv{i}", (k, k, depths[i + 1], depths[i]), depths[i + 1]
                )
                for i, k in enumerate((5, 5, 6, 6))
            ]
        if spaces.sees_state:
            self._hidden = layers.hidden("decoder", features, config.state_layers, config)
            self._out = layers.dense("decoder/out", config.num_units, spaces.state_size)

    def __call__(self, features: Tensor) -> Tensors:
        means = {}
        if "image" in self._inputs:
            x = self._first_two_layers(features)
            for weights, act in zip(self._deconvs[1:], (self._act, self._act, None), strict=True):
                x = self._kernels.deconv(x, *weights, act)
            means["image"] = x
        if "state" in self._inputs:
            means["state"] = self._out(self._hidden(features))
        return means

    def _first_two_layers(self, features: Tensor) -> Tensor:
        """A linear layer and a transposed convolution of its 1 x 1 image make one linear map."""
        (first, first_bias), (second, second_bias) = self._dense, self._deconvs[0]
        rows = tf.concat([first, first_bias[None]], 0)
        joint = tf.matmul(rows, tf.reshape(second, [-1, second.shape[-1]]), transpose_b=True)
        kernel, bias = tf.split(joint, [-1, 1])
        bias = tf.squeeze(bias, 0) + self._kernels.cast(tf.tile(float32(second_bias), [25]))
        x = self._kernels.dense(features, kernel, bias, self._act)
        return tf.reshape(x, [-1, *second.shape[:3]])


@fused
def _gru_gates(from_input: Tensor, from_state: Tensor, deter: Tensor) -> Tensor:
    update_x, reset_x, candidate_x = tf.split(float32(from_input), 3, -1)
    update_h, reset_h, candidate_h = tf.split(float32(from_state), 3, -1)
    keep = tf.sigmoid(update_x + update_h)
    candidate = tf.tanh(candidate_x + tf.sigmoid(reset_x + reset_h) * candidate_h)
    return tf.cast(keep * float32(deter) + (1 - keep) * candidate, deter.dtype)


@fused
def _sample(output: Tensor, noise: Tensor) -> Tensor:
    mean, std = Gaussian.from_output(output)
    return tf.cast(mean + std * noise, output.dtype)


@fused
def _elu_of_sum(a: Tensor, b: Tensor) -> Tensor:
    # In plain ops after a product, this breaks TensorFlow's graph optimizer, which then silently
    # leaves the whole update unoptimized.
    return tf.cast(elu(float32(a) + float32(b)), a.dtype)


class RSSM:
    """The recurrent state-space model. `noise` is always standard normal, shaped like z."""

    def __init__(self, layers: Layers, config: Config, actions: int, embedding: int):
        self._kernels = kernels = layers.kernels
        self._sizes = stoch, deter = config.stoch_size, config.deter_size
        self._input = layers.dense("rssm/input", stoch + actions, deter, "elu")
        gru_bias = tf.unstack(kernels.cast(layers.weight("rssm/gru/bias", (2, 3 * deter))))
        self._gru_input, self._gru_state = (
            (kernels.cast(layers.weight(f"rssm/gru/{name}", (deter, 3 * deter))), bias)
            for name, bias in zip(("kernel", "recurrent_kernel"), gru_bias, strict=True)
        )
        self._prior_hidden = layers.dense("rssm/prior_hidden", deter, deter, "elu")
        self._prior_out = layers.dense("rssm/prior_out", deter, 2 * stoch)
        kernel, bias = layers.weights("rssm/posterior_hidden", (deter + embedding, deter), deter)
        self._from_deter, from_embedding = tf.split(kernel, [deter, embedding])
        self._from_embedding = from_embedding, bias
        self._posterior_out = layers.dense("rssm/posterior_out", deter, 2 * stoch)

    def zeros(self, count: int) -> State:
        return State(*(tf.zeros([count, size], self._kernels.dtype) for size in self._sizes))

    def advance(self, state: State, action: Tensor) -> Tensor:
        """The next h."""
        x = self._input(tf.concat([state.stoch, self._kernels.cast(action)], -1))
        from_input = self._kernels.dense(x, *self._gru_input)
        from_state = self._kernels.dense(state.deter, *self._gru_state)
        return _gru_gates(from_input, from_state, state.deter)

    def prior(self, deter: Tensor) -> Gaussian:
        return Gaussian.from_output(self._prior_output(deter))

    def imagine_step(self, state: State, action: Tensor, noise: Tensor) -> State:
        deter = self.advance(state, action)
        return State(_sample(self._prior_output(deter), noise), deter)

    def infer(self, deter: Tensor, embedding: Tensor, noise: Tensor) -> State:
        """A posterior sample, given h."""
        return self._infer(deter, self._evidence(embedding), noise)[0]

    def observe(self, embeddings: Tensor, actions: Tensor, noise: Tensor) -> tuple[State, Gaussian]:
        """Filter sequences from zeros. Actions and noise are [B, T, ...], all else [B x T, ...]."""
        batch, length, _ = actions.shape
        # The embedding's share of the posterior does not recur, so all rows go at once.
        evidence = tf.reshape(self._evidence(embeddings), [batch, length, -1])
        sequences = (tf.unstack(x, axis=1) for x in (self._kernels.cast(actions), evidence, noise))
        state, steps = self.zeros(batch), []
        for action, evidence, draw in zip(*sequences, strict=True):
            state, output = self._infer(self.advance(state, action), evidence, draw)
            steps.append((*state, output))
        stoch, deter, outputs = (merge_time(tf.stack(x, 1)) for x in zip(*steps, strict=True))
        return State(stoch, deter), Gaussian.from_output(outputs)

    def _prior_output(self, deter: Tensor) -> Tensor:
        return self._prior_out(self._prior_hidden(deter))

    def _evidence(self, embedding: Tensor) -> Tensor:
        return self._kernels.dense(embedding, *self._from_embedding)

    def _infer(self, deter: Tensor, evidence: Tensor, noise: Tensor) -> tuple[State, Tensor]:
        output = self._posterior_out(_elu_of_sum(deter @ self._from_deter, evidence))
        return State(_sample(output, noise), deter), output


@fused
def _readout(hidden: Tensor, kernel: Tensor) -> Tensor:
    return tf.reduce_sum(float32(hidden) * kernel, -1)


class Head:
    """One number per state, in float32: near 100, bfloat16 would select horizons by rounding."""

    def __init__(self, layers: Layers, config: Config, name: str, features: int, depth: int):
        self._hidden = layers.hidden(name, features, depth, config)
        self._kernel = layers.weight(f"{name}/out/kernel", (config.num_units, 1))[:, 0]
        self._bias = layers.weight(f"{name}/out/bias", (1,))

    def __call__(self, features: Tensor) -> Tensor:
        hidden = self._hidden(tf.reshape(features, [-1, features.shape[-1]]))
        return tf.reshape(_readout(hidden, self._kernel) + self._bias, features.shape[:-1])


class Networks:
    def __init__(self, config: Config, spaces: Spaces, kernels: Kernels, weight: WeightSource):
        layers, features = Layers(weight, kernels), config.stoch_size + config.deter_size
        self.encoder = Encoder(layers, config, spaces)
        self.rssm = RSSM(layers, config, spaces.actions.size, self.encoder.size)
        self.decoder = Decoder(layers, config, spaces, features)
        self.reward = Head(layers, config, "reward", features, config.reward_layers)
        if config.pcont:
            self.continuation = Head(layers, config, "pcont", features, 3)
        if config.method != "planet":
            self.critic = Head(layers, config, "critic", features, config.value_layers)
            hidden = layers.hidden("actor", features, config.actor_layers, config)
            outputs = spaces.actions.size * (1 if spaces.actions.discrete else 2)
            out = layers.dense("actor/out", config.num_units, outputs)
            self.actor = lambda features: out(hidden(features))
