"""Networks of one ReLU layer, from five numbers to five, with their gradients and Adam.

Both models have this shape, and the DQN fits inside it. Fixing the five lets a loop over the
hidden units, or over a batch, run in vector registers.
"""

import math

import numpy as np

from dmve.dyna.jit import inlined, single

Five = tuple[float, float, float, float, float]

# A network is one array with a column per hidden unit. These are its rows.
INPUT, HIDDEN_BIAS, OUTPUT, OUTPUT_BIAS, ROWS = 0, 5, 6, 11, 12
ZERO = single(0)
ZEROS = (ZERO,) * 5


def aligned_zeros(*shape: int) -> np.ndarray:
    """Float32 zeros that start on a cache line, so that no vector load straddles two."""
    spare = np.zeros(math.prod(shape) + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][: math.prod(shape)].reshape(shape)


def aligned(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(*array.shape)
    copy[...] = array
    return copy


def new_network(hidden: int, random: np.random.Generator) -> np.ndarray:
    """Uniform within 1 / sqrt(fan-in)."""
    fan_in = np.where(np.arange(ROWS) < OUTPUT, 5, hidden)[:, None]
    return aligned(random.uniform(-1, 1, (ROWS, hidden)) / np.sqrt(fan_in))


@inlined
def five(state: tuple[float, ...], extra: float) -> Five:
    return single(state[0]), single(state[1]), single(state[2]), single(state[3]), single(extra)


@inlined
def column(rows: np.ndarray, top: int, at: int) -> Five:
    return rows[top, at], rows[top + 1, at], rows[top + 2, at], rows[top + 3, at], rows[top + 4, at]


@inlined
def set_column(rows: np.ndarray, top: int, at: int, values: Five) -> None:
    for offset in range(5):
        rows[top + offset, at] = values[offset]


@inlined
def dot(a: Five, b: Five) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3] + a[4] * b[4]


@inlined
def add_scaled(a: Five, by: float, b: Five) -> Five:
    return a[0] + by * b[0], a[1] + by * b[1], a[2] + by * b[2], a[3] + by * b[3], a[4] + by * b[4]


@inlined
def activation(network: np.ndarray, unit: int, inputs: Five) -> float:
    total = dot(column(network, INPUT, unit), inputs) + network[HIDDEN_BIAS, unit]
    return total if total > ZERO else ZERO


@inlined
def predict(network: np.ndarray, inputs: Five) -> Five:
    bias = network[OUTPUT_BIAS]
    outputs = (bias[0], bias[1], bias[2], bias[3], bias[4])
    for unit in range(network.shape[1]):
        hidden = activation(network, unit, inputs)
        outputs = add_scaled(outputs, hidden, column(network, OUTPUT, unit))
    return outputs


@inlined
def backpropagate(
    network: np.ndarray, inputs: np.ndarray, errors: np.ndarray, gradient: np.ndarray
) -> None:
    """`inputs` and `errors`, the loss's gradient at the outputs, have a column per example."""
    for unit in range(network.shape[1]):
        incoming, bias, outgoing = ZEROS, ZERO, ZEROS
        for example in range(inputs.shape[1]):
            given, error = column(inputs, 0, example), column(errors, 0, example)
            hidden = activation(network, unit, given)
            blame = dot(column(network, OUTPUT, unit), error)
            blame = blame if hidden > ZERO else ZERO
            incoming = add_scaled(incoming, blame, given)
            bias += blame
            outgoing = add_scaled(outgoing, hidden, error)
        set_column(gradient, INPUT, unit, incoming)
        gradient[HIDDEN_BIAS, unit] = bias
        set_column(gradient, OUTPUT, unit, outgoing)
    for output in range(5):
        gradient[OUTPUT_BIAS, output] = errors[output].sum()


@inlined
def adam(
    network: np.ndarray, gradient: np.ndarray, moments: np.ndarray, count: int, rate: float
) -> None:
    """Update number `count`, from 1, with Kingma and Ba's defaults."""
    step = single(rate / (1 - 0.9 ** float(count)))
    correction = single(1 / (1 - 0.999 ** float(count)))
    for row in range(ROWS):
        for unit in range(network.shape[1]):
            slope = gradient[row, unit]
            mean = single(0.9) * moments[0, row, unit] + single(0.1) * slope
            square = single(0.999) * moments[1, row, unit] + single(0.001) * slope * slope
            moments[0, row, unit], moments[1, row, unit] = mean, square
            network[row, unit] -= step * mean / (np.sqrt(square * correction) + single(1e-8))
