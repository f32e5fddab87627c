"""Layers, as plain functions of named weights in Keras's layouts.

A layer owns no variable. It declares its float32 weights and casts them once, so an update is a
pure function of the weights. Inputs are matrices, or images [N, H, W, C].
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence

import tensorflow as tf

from dmve.backend.kernels import Kernels, Tensor, elu_of_sum, gru_gates, readout
from dmve.backend.weights import Weight
from dmve.config.settings import Config
from dmve.envs.spaces import Spaces

Layer = Callable[[Tensor], Tensor]


def chain(*layers: Layer) -> Layer:
    return lambda x: functools.reduce(lambda x, layer: layer(x), layers, x)


@dataclasses.dataclass(frozen=True)
class Layers:
    config: Config
    spaces: Spaces
    kernels: Kernels
    source: Callable[[str, Weight], Tensor]
    optimizer: str = "model"

    def trained_by(self, optimizer: str) -> "Layers":
        """Layers whose weights follow the loss of the `model`, the `actor` or the `critic`."""
        return dataclasses.replace(self, optimizer=optimizer)

    def weight(self, name: str, shape: Sequence[int], init: str) -> Tensor:
        """A float32 weight that begins as `glorot`, `orthogonal`, `zeros` or `ones`."""
        return self.source(name, Weight(tuple(shape), init, self.optimizer))

    def dense(self, name: str, inputs: int, outputs: int, act: str | None = None) -> Layer:
        kernel, bias = map(self.kernels.reusable, self._affine(name, (inputs, outputs), outputs))
        return lambda x: self.kernels.dense(self.kernels.cast(x), kernel, bias, act)

    def mlp(self, name: str, inputs: int, depth: int) -> Layer:
        """`depth` hidden layers of `num_units`."""
        sizes = itertools.pairwise([inputs] + [self.config.num_units] * depth)
        act = self.config.dense_act
        return chain(*(self.dense(f"{name}/hidden{i}", *io, act) for i, io in enumerate(sizes)))

    def scalar(self, name: str, inputs: int, init: str, gain: float) -> Layer:
        """One number per row, in float32: near 100, bfloat16 would select horizons by rounding."""
        kernel = self.weight(f"{name}/kernel", (inputs, 1), init)[:, 0]
        bias = self.weight(f"{name}/bias", (1,), "zeros")
        return lambda x: readout(x, gain * kernel) + gain * bias

    def dense_in_halves(self, name: str, inputs: tuple[int, int], outputs: int) -> tuple:
        """An ELU layer on [a, b] as `finish(a, prepare(b))`, so that all b can go ahead at once."""
        kernel, bias = self._affine(name, (sum(inputs), outputs), outputs)
        for_a, for_b = map(self.kernels.reusable, tf.split(kernel, list(inputs)))
        return (
            lambda b: self.kernels.dense(self.kernels.cast(b), for_b, bias),
            lambda a, prepared: elu_of_sum(a @ for_a, prepared),
        )

    def gru(self, name: str, size: int) -> Callable[[Tensor, Tensor], Tensor]:
        """Keras's GRU cell, as a function of its input and its state."""
        reusable, dense, shape = self.kernels.reusable, self.kernels.dense, (size, 3 * size)
        biases = [*map(reusable, tf.unstack(self.weight(f"{name}/bias", (2, 3 * size), "zeros")))]
        kernel = reusable(self.weight(f"{name}/kernel", shape, "glorot"))
        recurrent = reusable(self.weight(f"{name}/recurrent_kernel", shape, "orthogonal"))
        return lambda x, h: gru_gates(
            dense(x, kernel, biases[0]), dense(h, recurrent, biases[1]), h
        )

    def convs(self, name: str, depths: Sequence[int], size: int) -> Layer:
        """Unpadded convolutions of stride 2, from the first of `depths` through the others."""
        stack = [
            self._affine(f"{name}/conv{i}", (size, size, inputs, outputs), outputs)
            for i, (inputs, outputs) in enumerate(itertools.pairwise(depths))
        ]
        return lambda x: self.kernels.convs(self.kernels.cast(x), stack, self.config.cnn_act)

    def deconvs(self, name: str, inputs: int, depths: Sequence[int], sizes: Sequence[int]) -> Layer:
        """A linear layer to a 1 x 1 image, then transposed convolutions. The last is linear too."""
        dense = self._affine(f"{name}/dense", (inputs, depths[0]), depths[0])
        stack = [
            self._affine(f"{name}/deconv{i}", (k, k, depths[i + 1], depths[i]), depths[i + 1])
            for i, k in enumerate(sizes)
        ]
        return lambda x: self.kernels.deconvs(x, dense, stack, self.config.cnn_act)

    def _affine(self, name: str, shape: Sequence[int], outputs: int) -> tuple[Tensor, Tensor]:
        kernel = self.weight(f"{name}/kernel", shape, "glorot")
        bias = self.weight(f"{name}/bias", (outputs,), "zeros")
        return self.kernels.cast(kernel), self.kernels.cast(bias)
