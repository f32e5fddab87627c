"""What a run was started with: the code, the libraries and the hardware."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import os
import platform
import shutil
import subprocess
import time
from pathlib import Path
from typing import Any

from dmve.config.imports import search_the_working_folder

PACKAGES = ["dmve", "tensorflow", "tensorflow-probability", "numpy"]
PACKAGES += ["dm_control", "mujoco", "gymnasium", "ale-py"]


def provenance(agent: str, hardware: str) -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[package] = importlib.metadata.version(package)
    start = {"time": time.strftime("%FT%T%z"), "commit": _commit(), "versions": versions}
    source = {"agent_source": digest} if (digest := source_digest(agent)) else {}
    return start | {"hardware": hardware} | source


def source_digest(agent: str) -> str | None:
    """Of the module that holds a user's class."""
    if agent == "dmve:Agent":
        return None
    search_the_working_folder()
    with contextlib.suppress(ImportError, ValueError, OSError):
        spec = importlib.util.find_spec(agent.partition(":")[0])
        if spec and spec.origin:
            return hashlib.sha256(Path(spec.origin).read_bytes()).hexdigest()[:16]
    return None


def _commit() -> str | None:
    checkout = Path(__file__).parents[2]
    if os.path.exists(checkout / ".git") and shutil.which("git"):
        command = ["git", "-C", str(checkout), "describe", "--always", "--dirty", "--abbrev=40"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        # pip notes the commit of a package that it installs from git.
        origin = importlib.metadata.distribution("dmve").read_text("direct_url.json")
        return json.loads(origin or "{}").get("vcs_info", {}).get("commit_id")
    return None
