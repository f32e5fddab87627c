"""Tunes malloc for training on a CPU. That holds for the whole process, so nothing else does it."""

import ctypes
import mmap
import os
import platform

from dmve.backend.cpu import cores
from dmve.backend.nvidia import gpu_name
from dmve.config.settings import Config


def keep_freed_memory(config: Config) -> None:
    """glibc unmaps each large tensor when freed. Faulting it in again is a third of an update."""
    # A GPU has its own memory, and its compiler's many threads would queue for a single heap.
    if platform.libc_ver()[0] != "glibc" or gpu_name():
        return
    # One heap for all threads reuses large tensors best, but small ones queue for its lock.
    heaps = 8 * len(cores()) if config.has_small_batches else 1
    libc = ctypes.CDLL(None)
    trim_threshold, mmap_max, arena_max, max_fast = -1, -4, -8, 1
    for parameter, value in ((trim_threshold, -1), (mmap_max, 0), (arena_max, heaps)):
        libc.mallopt(parameter, value)
    if config.has_small_batches:  # Thousands of small, aligned tensors are malloc's worst case.
        libc.mallopt(max_fast, 0)
        os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    # Ask for huge pages where tensors will lie. The addresses cost no memory until they are used.
    libc.malloc.restype, size = ctypes.c_void_p, ctypes.c_size_t(4 << 30)
    if start := libc.malloc(size):
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, size, mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))
