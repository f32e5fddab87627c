"""What the NVIDIA driver offers, and what XLA must be told before TensorFlow loads."""

import contextlib
import hashlib
import importlib.metadata
import os
import shutil
import subprocess
from pathlib import Path

from dmve.errors import DmveError
from dmve.storage.cache import cache_root

ON_THE_CPU = "To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."


def visible_gpus() -> list[str]:
    listing = os.environ.get("CUDA_VISIBLE_DEVICES")
    listing = " ".join(_ask("uuid")) if listing is None else listing
    return [gpu for gpu in listing.replace(",", " ").split() if gpu != "-1"]


def refuse_an_idle_gpu() -> None:
    """For when TensorFlow has found none. The run would take a hundred times as long, unasked."""
    if not (visible_gpus() and (names := _ask("name"))):
        return
    cause = "its CUDA libraries are not installed. Run ./run again, or `pip install '.[cuda]'`"
    if _pips_cuda():
        cause = (
            f"CUDA 12 does not load with driver {_ask('driver_version')[0]}. For the reason, run "
            "`python -c 'import tensorflow as tf; tf.config.list_physical_devices()'`"
        )
    raise DmveError(f"TensorFlow cannot use the {names[0]}, as {cause}. {ON_THE_CPU}")


def prepare_xla() -> None:
    """A user's own flags come last, and so win."""
    if not (cuda := _pips_cuda()):
        return
    # XLA prefers the system's ptxas, and CUDA 13's cannot compile for a V100.
    _add_flags("XLA_FLAGS", f"--xla_gpu_cuda_data_dir='{cuda}'")
    # TensorFlow's keys do not tell machines apart, and the nodes of a cluster share a home.
    if len(cards := set(_ask("name,driver_version"))) == 1:
        kind = repr((cards, importlib.metadata.version("tensorflow"), os.environ["XLA_FLAGS"]))
        folder = cache_root() / "xla" / hashlib.sha256(kind.encode()).hexdigest()[:12]
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            flag = "--tf_xla_persistent_cache"
            _add_flags("TF_XLA_FLAGS", f"{flag}_directory='{folder}' {flag}_device_types=GPU")


def _add_flags(variable: str, flags: str) -> None:
    if flags not in (given := os.environ.get(variable, "")):
        os.environ[variable] = f"{flags} {given}".strip()


def _pips_cuda() -> Path | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        compiler = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12")
        return Path(str(compiler.locate_file("nvidia/cuda_nvcc")))
    return None


def _ask(fields: str) -> list[str]:
    """A line for each GPU that the driver has."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return answer.stdout.splitlines() if answer.returncode == 0 else []
