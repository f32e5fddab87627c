"""How each named weight begins, and where it lies in its optimizer's one flat vector.

With flat vectors, clipping and Adam are a dozen operations in all, not a dozen per weight.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dmve import seeds
from dmve.envs.spaces import Arrays
from dmve.errors import DmveError

UPSTREAM_NAMES = {"model": "model", "actor": "actor", "critic": "value"}  # Of the optimizers.


def _glorot(generator: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    limit = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
    return generator.uniform(-limit, limit, shape)


def _orthogonal(generator: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    basis, triangle = np.linalg.qr(generator.normal(size=sorted(shape, reverse=True)))
    tall = basis * np.sign(np.diag(triangle))
    return tall if shape[0] > shape[1] else tall.T


INITIALISERS: dict[str, Callable[[np.random.Generator, Sequence[int]], np.ndarray]] = {
    "glorot": _glorot,
    "orthogonal": _orthogonal,
    "zeros": lambda _, shape: np.zeros(shape),
    "ones": lambda _, shape: np.ones(shape),
}


class Weight(NamedTuple):
    shape: Sequence[int]
    init: str
    optimizer: str


class Layout:
    def __init__(self, weights: Mapping[str, Weight]):
        self.weights = {name: weights[name] for name in sorted(weights)}
        self.spans: dict[str, slice] = {}
        self.sizes: dict[str, int] = {}
        for name, (shape, init, optimizer) in self.weights.items():
            for given, known in ((init, INITIALISERS), (optimizer, UPSTREAM_NAMES)):
                if given not in known:
                    raise DmveError(f"The weight {name} has {given!r}. Give {' or '.join(known)}.")
            if init in ("glorot", "orthogonal") and len(shape) < 2:
                raise DmveError(f"The weight {name} is no matrix. Begin it as zeros or ones.")
            start = self.sizes.get(optimizer, 0)
            self.sizes[optimizer] = start + math.prod(shape)
            self.spans[name] = slice(start, start + math.prod(shape))

    def names(self, optimizer: str) -> list[str]:
        return [name for name, weight in self.weights.items() if weight.optimizer == optimizer]

    def join(self, arrays: Arrays) -> Arrays:
        shapes = {name: tuple(weight.shape) for name, weight in self.weights.items()}
        if misfits := shapes.items() ^ {name: x.shape for name, x in arrays.items()}.items():
            raise DmveError(
                f"The checkpoint's weights do not fit the agent's, from {min(misfits)[0]} on. Use "
                "the config.yaml and the --agent class that the run began with."
            )
        return {
            optimizer: np.concatenate([arrays[name].ravel() for name in self.names(optimizer)])
            for optimizer in self.sizes
        }

    def split(self, vectors: Arrays) -> Arrays:
        return {
            name: vectors[weight.optimizer][self.spans[name]].reshape(weight.shape)
            for name, weight in self.weights.items()
        }

    def initial(self, seed: int) -> Arrays:
        return {
            name: INITIALISERS[init](seeds.generator(seed, "weight", name), shape).astype("f4")
            for name, (shape, init, _) in self.weights.items()
        }
