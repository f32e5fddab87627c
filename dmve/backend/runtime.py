"""Loads TensorFlow quietly and quickly."""

import contextlib
import gc
import os
import platform
import sys
import weakref
from collections.abc import Iterator
from types import ModuleType

from dmve.backend import xla
from dmve.storage import cache


def load_tensorflow() -> ModuleType:
    if "tensorflow_probability" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        if platform.machine() == "x86_64":  # TensorFlow leaves oneDNN off on older processors.
            os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        is_ours = "tensorflow" not in sys.modules
        with xla.prepared(), _silent_stderr(), _hidden("keras", "jax"), no_garbage_collection():
            import tensorflow as tf

            if is_ours:
                tf.get_logger().setLevel("ERROR")
            tf.config.list_physical_devices()
            import tensorflow_probability  # noqa: F401
    return sys.modules["tensorflow"]


@contextlib.contextmanager
def tracing(owner: object) -> Iterator[None]:
    """TensorFlow keeps each custom gradient, and so its graph, for good. These go with `owner`."""
    from tensorflow.python.framework.ops import gradient_registry

    registry = gradient_registry._registry
    before = set(registry)
    with no_garbage_collection():
        yield
    for name in registry.keys() - before:
        if name.startswith("CustomGradient-"):
            weakref.finalize(owner, registry.pop, name, None)


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Importing and tracing make millions of lasting objects, which collection only walks over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if cache.is_command:  # No one else's objects are in the process.
            gc.freeze()
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _hidden(*modules: str) -> Iterator[None]:
    """TensorFlow loads these if it can, for seconds, and we use neither."""
    absent = [name for name in modules if name not in sys.modules]
    sys.modules.update(dict.fromkeys(absent))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]


@contextlib.contextmanager
def _silent_stderr() -> Iterator[None]:
    """TensorFlow's C++ writes some start-up lines before it reads its log level."""
    original = os.dup(2)
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(original, 2)
        os.close(original)
