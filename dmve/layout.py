"""Where each named weight lies in its optimizer's one flat vector, and how it begins.

With flat vectors, clipping and Adam are a dozen operations in all, not a dozen per weight.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from dmve import seeds
from dmve.errors import DmveError
from dmve.spaces import Arrays

UPSTREAM_NAMES = {"model": "model", "actor": "actor", "critic": "value"}  # Of the optimizers.


def owner(name: str) -> str:
    """The optimizer that trains a weight."""
    network = name.partition("/")[0]
    return network if network in ("actor", "critic") else "model"


class Layout:
    def __init__(self, shapes: Mapping[str, Sequence[int]]):
        self.shapes = {name: tuple(shapes[name]) for name in sorted(shapes)}
        self.spans: dict[str, slice] = {}
        self.sizes: dict[str, int] = {}
        for name, shape in self.shapes.items():
            start = self.sizes.get(owner(name), 0)
            self.sizes[owner(name)] = start + math.prod(shape)
            self.spans[name] = slice(start, start + math.prod(shape))

    def names(self, group: str) -> list[str]:
        return [name for name in self.shapes if owner(name) == group]

    def join(self, arrays: Arrays) -> Arrays:
        if {name: array.shape for name, array in arrays.items()} != self.shapes:
            raise DmveError("The checkpoint's weights do not fit config.yaml. Use the run's own.")
        return {
            group: np.concatenate([arrays[name].ravel() for name in self.names(group)])
            for group in self.sizes
        }

    def split(self, vectors: Arrays) -> Arrays:
        return {
            name: vectors[owner(name)][self.spans[name]].reshape(shape)
            for name, shape in self.shapes.items()
        }

    def initial(self, seed: int) -> Arrays:
        """Keras's defaults: Glorot-uniform kernels, an orthogonal recurrent kernel, zero biases."""
        weights = {}
        for name, shape in self.shapes.items():
            generator = seeds.generator(seed, "weight", name)
            if name.endswith("bias"):
                weights[name] = np.zeros(shape)
            elif name.endswith("recurrent_kernel"):
                basis, triangle = np.linalg.qr(generator.normal(size=shape[::-1]))
                weights[name] = (basis * np.sign(np.diag(triangle))).T
            else:
                limit = math.sqrt(6 / (math.prod(shape[:-2]) * sum(shape[-2:])))
                weights[name] = generator.uniform(-limit, limit, shape)
        return {name: weight.astype(np.float32) for name, weight in weights.items()}
