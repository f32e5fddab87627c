"""What the NVIDIA driver offers."""

import contextlib
import importlib.metadata
import os
import shutil
import subprocess
from pathlib import Path

from dmve.errors import DmveError

ON_THE_CPU = "To use the CPU, set CUDA_VISIBLE_DEVICES to nothing."


def visible_gpus() -> list[str]:
    listing = os.environ.get("CUDA_VISIBLE_DEVICES")
    listing = " ".join(ask("uuid")) if listing is None else listing
    return [gpu for gpu in listing.replace(",", " ").split() if gpu != "-1"]


def gpu_name() -> str | None:
    """Of the driver's first GPU, unless all are hidden."""
    return next(iter(ask("name")), None) if visible_gpus() else None


def refuse_an_idle_gpu() -> None:
    """For when TensorFlow has found none. The run would take a hundred times as long, unasked."""
    if not (name := gpu_name()):
        return
    cause = "its CUDA libraries are not installed. Run ./run again, or install dmve's `cuda` extra"
    if pips_cuda():
        cause = (
            f"CUDA 12 does not load with driver {ask('driver_version')[0]}. For the reason, run "
            "`python -c 'import tensorflow as tf; tf.config.list_physical_devices()'`"
        )
    raise DmveError(f"TensorFlow cannot use the {name}, as {cause}. {ON_THE_CPU}")


def pips_cuda() -> Path | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        compiler = importlib.metadata.distribution("nvidia-cuda-nvcc-cu12")
        return Path(str(compiler.locate_file("nvidia/cuda_nvcc")))
    return None


def ask(fields: str) -> list[str]:
    """A line for each GPU that the driver has."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True)
    return answer.stdout.splitlines() if answer.returncode == 0 else []
