"""What a run was started with: the code, the libraries and the hardware."""

import contextlib
import importlib.metadata
import json
import os
import platform
import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from dmve.storage.sources import ALGORITHM, digests

PACKAGES = ["dmve", "tensorflow", "tensorflow-probability", "numpy"]
PACKAGES += ["dm_control", "mujoco", "gymnasium", "ale-py"]


def provenance(hardware: str, modules: Iterable[str]) -> dict[str, Any]:
    start = {"time": time.strftime("%FT%T%z"), "commit": commit(), "versions": versions()}
    return start | {"hardware": hardware, "code": digests([*ALGORITHM, *modules])}


def versions() -> dict[str, str]:
    installed = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            installed[package] = importlib.metadata.version(package)
    return installed


def commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if os.path.exists(checkout / ".git") and shutil.which("git"):
        command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        # pip notes the commit of a package that it installs from git.
        origin = importlib.metadata.distribution("dmve").read_text("direct_url.json")
        return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    return None
