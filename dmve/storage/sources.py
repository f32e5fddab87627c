"""Digests of the modules that decide what a run computes, so that an edit can be noticed."""

import ast
import contextlib
import hashlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from dmve.config.imports import search_the_working_folder

ALGORITHM = ("dmve.agent", "dmve.networks", "dmve.distributions", "dmve.planner")


def digests(modules: Iterable[str]) -> dict[str, str]:
    """Of those that have a source file here. Comments and layout do not count."""
    search_the_working_folder()
    found = {}
    for module in sorted(set(modules)):
        with contextlib.suppress(ImportError, ValueError, OSError, SyntaxError):
            code = ast.unparse(ast.parse(_file(module).read_bytes()))
            found[module] = hashlib.sha256(code.encode()).hexdigest()[:12]
    return found


def edited(*versions: Mapping[str, str]) -> list[str]:
    """The modules on whose digests these disagree."""
    modules = {module for version in versions for module in version}
    return sorted(m for m in modules if len({v[m] for v in versions if m in v}) > 1)


def _file(module: str) -> Path:
    """Found without importing its packages, which may be fit for worker processes only."""
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file)
    package, *inner = module.split(".")
    spec = importlib.util.find_spec(package)
    for name in inner:
        folders = spec and spec.submodule_search_locations
        spec = importlib.machinery.PathFinder.find_spec(name, list(folders or ()))
    if not (spec and spec.origin):
        raise ImportError(module)
    return Path(spec.origin)
