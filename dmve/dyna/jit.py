"""How the study is compiled. Kernels allocate nothing and release the GIL, so threads run them."""

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload_method, register_jitable

from dmve.dyna.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])
Class = TypeVar("Class", bound=type)

# Casts that pick a machine type. To the type checker the results stay floats and ints.
single = cast(Callable[[float], float], np.float32)
double = cast(Callable[[float], float], np.float64)
signed = cast(Callable[[Any], int], np.int64)
unsigned = cast(Callable[[int], int], np.uint64)

# Numba's own cache notices edits to a kernel's own file only, and ours call into several.
numba.config.CACHE_DIR = str(cache_folder() / "kernels")  # type: ignore[attr-defined]

_OPTIONS: dict[str, Any] = {
    "_nrt": False,  # Counting references to arrays would cost more than a Q update.
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},  # Sums vectorise; NaN still marks divergence.
}
_method_names: set[str] = set()


def kernel(function: Function) -> Function:
    """Compiles an entry point for Python to call, and keeps the machine code on disk."""
    return numba.njit(cache=True, nogil=True, **_OPTIONS)(function)  # type: ignore[return-value]


def inlined(function: Function) -> Function:
    """Lets kernels call a function. From Python it stays plain Python."""
    return register_jitable(forceinline=True, **_OPTIONS)(function)


def inlined_methods(named_tuple: Class) -> Class:
    """Lets kernels call a named tuple's methods, chosen by its class at compile time."""
    for name, method in inspect.getmembers(named_tuple, inspect.isfunction):
        if not name.startswith("_") and name not in _method_names:
            _method_names.add(name)
            _register(name, method)
    return named_tuple


def _register(name: str, method: Callable[..., Any]) -> None:
    def choose(self: Any, *arguments: Any) -> Any:
        return _unannotated(getattr(self.instance_class, name))

    choose.__signature__ = inspect.signature(_unannotated(method))  # type: ignore[attr-defined]
    options: dict[str, Any] = {"jit_options": {"forceinline": True, **_OPTIONS}}
    overload_method(numba.types.BaseNamedTuple, name, **options)(choose)


def _unannotated(method: Callable[..., Any]) -> Callable[..., Any]:
    """Numba wants one signature per name, annotations included, and each task has its own types."""
    return FunctionType(method.__code__, method.__globals__)
