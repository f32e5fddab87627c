"""Traced functions as plain data, so that a repeated command need not trace them again."""

import contextlib
import gzip
import hashlib
import json
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef, FunctionDefLibrary
from tensorflow.python.eager.context import context
from tensorflow.python.framework.ops import EagerTensor

from dmve.backend.kernels import Tensor
from dmve.storage.atomic import atomic_write


class Trace(NamedTuple):
    library: FunctionDefLibrary  # The function stands last, after those that it calls.
    results: Any  # Their structure, with each one's place among the outputs.


def result_places(traced: Any) -> Any:
    results = traced.structured_outputs
    return tf.nest.pack_sequence_as(results, range(len(tf.nest.flatten(results))))


def portable(traced: Any) -> Trace:
    """TensorFlow numbers its functions as they come. Named by their content, they mean the same
    in every process, and XLA's disk cache finds their kernels."""
    graph = traced.graph
    called = {each.signature.name: each for each in graph.as_graph_def().library.function}
    renamed: dict[str, str] = {}
    functions: dict[str, FunctionDef] = {}

    def rename(function: FunctionDef) -> str:
        for node in function.node_def:
            node.attr.pop("_gradient_op_type", None)
            for value in node.attr.values():
                for call in filter(lambda call: call.name, (value.func, *value.list.func)):
                    if call.name not in renamed:
                        renamed[call.name] = rename(called[call.name])
                    call.name = renamed[call.name]
        function.signature.name = ""
        digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
        function.signature.name = name = f"dmve_{digest[:24]}"
        functions[name] = function
        return name

    rename(context().get_function_def(traced.name.decode()))
    return Trace(FunctionDefLibrary(function=functions.values()), result_places(traced))


def remembered(path: Path, make: Callable[[], Trace]) -> Trace:
    """A cache that is damaged, or that cannot be written, only costs the time to trace."""
    with contextlib.suppress(OSError, EOFError, ValueError, zlib.error):
        results, _, library = gzip.decompress(path.read_bytes()).partition(b"\n")
        return Trace(FunctionDefLibrary.FromString(library), json.loads(results))
    trace = make()
    data = json.dumps(trace.results).encode() + b"\n" + trace.library.SerializeToString()
    with contextlib.suppress(OSError), atomic_write(path) as file:
        file.write(gzip.compress(data, 1))
    return trace


def as_tensor(array: Any) -> Tensor:
    """What `tf.convert_to_tensor` comes to for an array, in a third of its time."""
    return array if isinstance(array, EagerTensor) else EagerTensor(array, context().device_name)


def as_function(trace: Trace) -> Callable[[Sequence[Tensor]], Any]:
    for function in trace.library.function:
        if not context().has_function(function.signature.name):
            context().add_function_def(function)
    signature, results = trace.library.function[-1].signature, trace.results
    name, count = signature.name.encode(), len(signature.output_arg)

    def call(inputs: Sequence[Tensor]) -> Any:
        outputs = context().call_function(name, inputs, count)
        return tf.nest.map_structure(outputs.__getitem__, results)

    return call
