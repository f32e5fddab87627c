"""What XLA must be told before TensorFlow loads: its compiler, and where to keep its kernels."""

import contextlib
import importlib.metadata
import os
import re
from collections.abc import Iterator

from dmve.backend import nvidia
from dmve.backend.cpu import cpu_info
from dmve.errors import DmveError
from dmve.storage import cache

FOLDER = "xla"


@contextlib.contextmanager
def prepared() -> Iterator[None]:
    """A user's own flags come last, and so win."""
    if cuda := nvidia.pips_cuda():
        # XLA prefers the system's ptxas, and CUDA 13's cannot compile for a V100.
        flag, given = f"--xla_gpu_cuda_data_dir='{cuda}'", os.environ.get("XLA_FLAGS", "")
        os.environ["XLA_FLAGS"] = given if flag in given else f"{flag} {given}".strip()
    given = os.environ.get("TF_XLA_FLAGS", "")
    os.environ["TF_XLA_FLAGS"] = f"{_cache_flag()} {given}".strip()
    try:
        yield
    finally:  # A job that this process submits may run on other hardware.
        os.environ["TF_XLA_FLAGS"] = given


def _cache_flag() -> str:
    # TensorFlow's keys do not tell machines apart, and the nodes of a cluster share a home.
    cards = set(nvidia.ask("name,driver_version")) if nvidia.pips_cuda() else set()
    if len(cards) > 1 or not (cards or (cache.is_command and cpu_info("flags"))):
        return ""
    machine = cards, cpu_info("model name"), cpu_info("flags")
    kind = cache.digest(machine, importlib.metadata.version("tensorflow"), os.getenv("XLA_FLAGS"))
    folder = cache.writable_folder(FOLDER, kind)
    return f"--tf_xla_persistent_cache_directory='{folder}'" if folder else ""


def refuse_a_damaged_cache(message: str) -> None:
    """A power cut can leave a kernel half written, and this process remembers that it failed."""
    if re.search("Read less bytes|as binary proto|Serialized cache key", message):
        for path in (cache.cache_root() / FOLDER).glob("*/*.pb"):
            path.unlink(missing_ok=True)
        raise DmveError("A cached kernel was damaged, and is now deleted. Repeat the command.")
