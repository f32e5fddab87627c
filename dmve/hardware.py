"""Loads TensorFlow quietly, and chooses the device, the precision and the compiler."""

import contextlib
import ctypes
import dataclasses
import gc
import mmap
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from dmve.config import Config


@dataclasses.dataclass(frozen=True)
class Hardware:
    device: str
    dtype: str
    xla: bool

    def __str__(self) -> str:
        return f"{self.device}, {self.dtype}, {'XLA' if self.xla else 'no XLA'}"


def choose_dtype(precision: str, gpu_capability: tuple[int, int] | None, cpu_bf16: bool) -> str:
    if precision in ("32", "bf16", "fp16"):
        return {"32": "float32", "bf16": "bfloat16", "fp16": "float16"}[precision]
    if gpu_capability:
        return "bfloat16" if gpu_capability >= (8, 0) else "float16"
    return "bfloat16" if cpu_bf16 or precision == "16" else "float32"


def _cpu_info(field: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{field}\s*: (.*)", info.read_text(), re.M) if info.exists() else None
    return found[1] if found else ""


def cpu_has_bfloat16() -> bool:
    return not {"avx512_bf16", "amx_bf16"}.isdisjoint(_cpu_info("flags").split())


def processor() -> str:
    return _cpu_info("model name") or platform.machine()


def cores() -> list[int]:
    """Those that this process may run on."""
    return sorted(
        os.sched_getaffinity(0) if sys.platform == "linux" else range(os.cpu_count() or 1)
    )


def detect(config: Config) -> Hardware:
    tf = load_tensorflow(shared_heap=not config.has_small_batches)
    gpus = tf.config.get_visible_devices("GPU")
    device, capability = f"CPU x {len(cores())}", None
    if gpus:
        # This fails once a program has used the GPU, and then that program's choices stand.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices(gpus[0], "GPU")
            tf.config.experimental.set_memory_growth(gpus[0], config.gpu_growth)
        details = tf.config.experimental.get_device_details(gpus[0])
        device, capability = details.get("device_name", "GPU"), details.get("compute_capability")
    dtype = choose_dtype(config.precision, capability, cpu_has_bfloat16())
    return Hardware(device, dtype, bool(gpus) if config.jit == "auto" else bool(config.jit))


def load_tensorflow(shared_heap: bool = True) -> ModuleType:
    """One heap for all threads reuses large tensors best, but small ones queue for its lock."""
    if "tensorflow" not in sys.modules:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        _keep_freed_memory(heaps=1 if shared_heap else 8 * len(cores()))
        with _silent_stderr(), _hidden("keras", "jax"), no_garbage_collection():
            import tensorflow as tf

            tf.get_logger().setLevel("ERROR")
            tf.config.list_physical_devices()
    return sys.modules["tensorflow"]


def _keep_freed_memory(heaps: int) -> None:
    """glibc unmaps each large tensor when freed. Faulting it in again is a third of an update."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_max, arena_max = -1, -4, -8
    for parameter, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, heaps)):
        libc.mallopt(parameter, value)
    # Ask for huge pages where tensors will lie. The addresses cost no memory until they are used.
    libc.malloc.restype, size = ctypes.c_void_p, ctypes.c_size_t(4 << 30)
    if start := libc.malloc(size):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))


@contextlib.contextmanager
def no_garbage_collection() -> Iterator[None]:
    """Importing and tracing make millions of lasting objects, which collection only walks over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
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
