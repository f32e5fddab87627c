"""How much arithmetic an update does, and a large matrix product to compare its rate with."""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from dmve.backend.devices import Hardware


def operations(programs: Any, *arguments: Any) -> float:
    """Floating-point operations in the products and convolutions that the update's result needs."""
    graph = programs.compiled["update"].get_concrete_function(*arguments).graph
    needed, pending = set(), [tensor.op for tensor in graph.outputs]
    while pending:
        if (op := pending.pop()) not in needed:
            needed.add(op)
            pending.extend(tensor.op for tensor in op.inputs)
    return 2.0 * sum(map(_multiplications, needed))


def _multiplications(op: tf.Operation) -> int:
    if op.type == "MatMul":
        return math.prod(op.inputs[0].shape) * op.outputs[0].shape[1]
    if op.type == "Conv2D":
        kernel, small = op.inputs[1], op.outputs[0]
    elif op.type == "Conv2DBackpropInput":
        kernel, small = op.inputs[1], op.inputs[2]
    elif op.type == "Conv2DBackpropFilter":
        kernel, small = op.outputs[0], op.inputs[2]
    else:
        return 0
    return math.prod(kernel.shape) * math.prod(small.shape[:-1])


def large_product(hardware: Hardware) -> tuple[Callable[[], Any], float]:
    """A function that multiplies two large matrices, and the operations that takes."""
    side = 2048 if hardware.device.startswith("CPU") else 8192
    matrix = tf.cast(tf.random.normal([side, side]), hardware.dtype)
    return lambda: (matrix @ matrix)[0, 0].numpy(), 2.0 * side**3
