"""The encoder, the recurrent state-space model, the decoder and the heads."""

import math
from typing import NamedTuple, Protocol

import numpy as np
import tensorflow as tf

from dmve.backend.kernels import Tensor, Tensors, expect_shape, float32, fused
from dmve.backend.layers import Layers, chain
from dmve.distributions import tfd
from dmve.envs.spaces import MASK


def swap_time(x: Tensor) -> Tensor:
    """[B, T, D] as [T, B, D], or back."""
    return tf.transpose(x, [1, 0, 2])


def merge_time(x: Tensor) -> Tensor:
    """[B, T, ...] as [B x T, ...]."""
    return tf.reshape(x, [-1, *x.shape[2:]])


def take(x: Tensor, rows: np.ndarray) -> Tensor:
    """Some rows of x, given in rising order."""
    return x if rows.shape[0] == x.shape[0] else tf.gather(x, rows)


class State(NamedTuple):
    stoch: Tensor  # z
    deter: Tensor  # h

    @property
    def features(self) -> Tensor:
        return tf.concat([self.stoch, self.deter], -1)

    def at(self, rows: np.ndarray) -> "State":
        return State(take(self.stoch, rows), take(self.deter, rows))


def _image_depths(layers: Layers) -> list[int]:
    """Each convolution halves the image and doubles the channels, until it is 2 x 2."""
    count = int(math.log2(layers.config.image_size)) - 2
    return [layers.config.cnn_depth * 2**i for i in range(count)]


def _vectors(layers: Layers) -> dict[str, tuple[str, int]]:
    """The flat inputs, with the ending of their layers' names and their size."""
    inputs, suffixes = layers.spaces.inputs, {"state": "", MASK: "/mask"}
    return {name: (x, inputs[name][0][0]) for name, x in suffixes.items() if name in inputs}


class Embedder(Protocol):
    """From `image` about [-0.5, 0.5], the standardised `state` and any mask, to [N, size]."""

    size: int

    def __call__(self, inputs: Tensors) -> Tensor: ...


class Encoder:
    def __init__(self, layers: Layers):
        config, spaces = layers.config, layers.spaces
        self._parts, self.size = {}, 0
        if spaces.pictures:
            depths = _image_depths(layers)
            self._parts["image"] = layers.convs("encoder", [spaces.channels(), *depths], size=4)
            self.size += 2 * 2 * depths[-1]
        for name, (suffix, size) in _vectors(layers).items():
            self._parts[name] = layers.mlp(f"encoder{suffix}", size, config.state_layers)
            self.size += config.num_units

    def __call__(self, inputs: Tensors) -> Tensor:
        embeddings = [part(inputs[name]) for name, part in self._parts.items()]
        return tf.concat([tf.reshape(x, [x.shape[0], -1]) for x in embeddings], -1)


class Decoder:
    """The mean of each input of the encoder."""

    def __init__(self, layers: Layers, features: int):
        config, spaces = layers.config, layers.spaces
        self._parts = {}
        if spaces.pictures:
            *outer, inner = _image_depths(layers)
            depths = [4 * inner, *outer[::-1], spaces.channels()]
            sizes = [5] * (len(outer) - 1) + [6, 6]
            self._parts["image"] = layers.deconvs("decoder", features, depths, sizes)
        for name, (suffix, size) in _vectors(layers).items():
            self._parts[name] = chain(
                layers.mlp(f"decoder{suffix}", features, config.state_layers),
                layers.dense(f"decoder{suffix}/out", config.num_units, size),
            )

    def __call__(self, features: Tensor) -> Tensors:
        return {name: part(features) for name, part in self._parts.items()}

    def legal(self, features: Tensor) -> Tensor | None:
        """The options that it expects the task's mask to allow, if there is one."""
        return self._parts[MASK](features) > 0.5 if MASK in self._parts else None


def _mean_and_std(parameters: Tensor) -> tuple[Tensor, Tensor]:
    mean, raw = tf.split(float32(parameters), 2, -1)
    return mean, tf.nn.softplus(raw) + 0.1


@fused
def _sample(parameters: Tensor, noise: Tensor) -> Tensor:
    mean, std = _mean_and_std(parameters)
    return tf.cast(mean + std * noise, parameters.dtype)


class RSSM:
    """The recurrent state-space model. `noise` is always standard normal, shaped like z."""

    def __init__(self, layers: Layers, embedding: int):
        self._kernels, self._embedding = layers.kernels, embedding
        self._sizes = stoch, deter = layers.config.stoch_size, layers.config.deter_size
        self._input = layers.dense("rssm/input", stoch + layers.spaces.actions.size, deter, "elu")
        self._gru = layers.gru("rssm/gru", deter)
        self.prior = chain(  # From h to the parameters of p(z | h).
            layers.dense("rssm/prior_hidden", deter, deter, "elu"),
            layers.dense("rssm/prior_out", deter, 2 * stoch),
        )
        self._evidence, self._posterior_hidden = layers.dense_in_halves(
            "rssm/posterior_hidden", (deter, embedding), deter
        )
        self._posterior_out = layers.dense("rssm/posterior_out", deter, 2 * stoch)

    @staticmethod
    def gaussian(parameters: Tensor) -> tfd.Distribution:
        return tfd.Independent(tfd.Normal(*_mean_and_std(parameters)), 1)

    def zeros(self, count: int) -> State:
        return State(*(tf.zeros([count, size], self._kernels.dtype) for size in self._sizes))

    def advance(self, state: State, action: Tensor) -> Tensor:
        """The next h."""
        x = self._input(tf.concat([state.stoch, self._kernels.cast(action)], -1))
        return self._gru(x, state.deter)

    def imagine_step(self, state: State, action: Tensor, noise: Tensor) -> State:
        deter = self.advance(state, action)
        return State(_sample(self.prior(deter), noise), deter)

    def infer(self, deter: Tensor, embedding: Tensor, noise: Tensor) -> State:
        """A posterior sample, given h."""
        return self._infer(deter, self._evidence(embedding), noise)[0]

    def observe(
        self, embeddings: Tensor, actions: Tensor, noise: Tensor, state: State
    ) -> tuple[State, Tensor]:
        """Filter sequences on from a state, to posterior samples and the posterior's parameters.

        Actions and noise are [B, T, ...], and all else [B x T, ...].
        """
        batch, length, _ = actions.shape
        expect_shape("The encoder", embeddings.shape, rows=batch * length, size=self._embedding)
        evidence = tf.reshape(self._evidence(embeddings), [batch, length, -1])
        sequences = (tf.unstack(x, axis=1) for x in (self._kernels.cast(actions), evidence, noise))
        steps = []
        for action, evidence, draw in zip(*sequences, strict=True):
            state, parameters = self._infer(self.advance(state, action), evidence, draw)
            steps.append((*state, parameters))
        stoch, deter, posterior = (merge_time(tf.stack(x, 1)) for x in zip(*steps, strict=True))
        return State(stoch, deter), float32(posterior)

    def _infer(self, deter: Tensor, evidence: Tensor, noise: Tensor) -> tuple[State, Tensor]:
        parameters = self._posterior_out(self._posterior_hidden(deter, evidence))
        return State(_sample(parameters, noise), deter), parameters


@fused
def _unit_rms(hidden: Tensor) -> Tensor:
    x = float32(hidden)
    return tf.cast(x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, True) + 1e-6), hidden.dtype)


class Head:
    """One float32 number per state.

    `norm` divides the last hidden layer by its root mean square. That bounds the output, even at
    states far from those that the head was fitted at.
    """

    def __init__(self, layers: Layers, name: str, depth: int, norm: bool = False, gain: float = 1):
        config = layers.config
        init = "zeros" if config.zero_heads else "glorot"
        self._layers = chain(
            layers.mlp(name, config.stoch_size + config.deter_size, depth),
            *[_unit_rms] * norm,
            layers.scalar(f"{name}/out", config.num_units, init, gain),
        )

    def __call__(self, features: Tensor) -> Tensor:
        rows = tf.reshape(features, [-1, features.shape[-1]])
        return tf.reshape(self._layers(rows), features.shape[:-1])


class Networks:
    def __init__(self, layers: Layers, encoder: Embedder | None = None):
        config, actions = layers.config, layers.spaces.actions
        features = config.stoch_size + config.deter_size
        self.encoder = encoder or Encoder(layers)
        self.rssm = RSSM(layers, self.encoder.size)
        self.decoder = Decoder(layers, features)
        self.reward = Head(layers, "reward", config.reward_layers, config.head_norm)
        if config.pcont:
            self.continuation = Head(layers, "pcont", 3)
        if config.method != "planet":
            critic, actor = layers.trained_by("critic"), layers.trained_by("actor")
            norm, gain = bool(config.critic_norm), config.value_gain
            self.critic = Head(critic, "critic", config.value_layers, norm, gain)
            outputs = actions.size + actions.numbers  # A number has a mean and a deviation.
            self.actor = chain(
                actor.mlp("actor", features, config.actor_layers),
                *[_unit_rms] * config.head_norm,
                actor.dense("actor/out", config.num_units, outputs),
            )
            if config.action_spread:  # It begins at 0.01, and moves five times as fast as a weight.
                self.log_bonus = math.log(0.01) + 5 * actor.weight("actor/bonus", [1], "zeros")[0]
