"""Tasks, methods and metrics as a reader would write them."""

from collections.abc import Iterable, Mapping

from dmve.analysis.runs import RETURN, STEP, TIME
from dmve.errors import DmveError, nearest

METHOD_NAMES = {
    "dmve": "DMVE",
    "dreamer": "Dreamer",
    "mve_li": "MVE-LI",
    "dmve_lambda": "DMVE-λ",
    "planet": "PlaNet",
}
OTHER_NAMES = ("SAC", "PPO", "TD3", "DreamerV2", "DreamerV3", "DrQ-v2", "TD-MPC", "TD-MPC2")
SPELLINGS = METHOD_NAMES | {name.lower().replace("-", ""): name for name in OTHER_NAMES}
AXES = {STEP: "Environment steps", TIME: "Hours of training", RETURN: "Test return"}
AXES |= {"train/return": "Training return", "test/success": "Success rate"}


def task_title(task: str) -> str:
    suite, _, name = task.partition("_")
    if suite == "gym":
        return name.rpartition(":")[2]
    name = name if suite in ("dmc", "atari") else task
    is_words = name.islower() and name.replace("_", "").replace("-", "").isalpha()
    return name.replace("_", " ").replace("-", " ").title() if is_words else name


def method_title(label: str) -> str:
    """`dmve-cpu-horizon30` is `DMVE, cpu, horizon30`. Unknown methods stay as they are."""
    name, space, variant = label.partition(" ")
    if whole := SPELLINGS.get(name.lower().replace("-", "")):
        return whole + space + variant
    method, *changes = name.split("-")
    if method not in METHOD_NAMES:
        return label
    return ", ".join([METHOD_NAMES[method], *changes]) + space + variant


def titles(names: Iterable[str], defaults: Mapping[str, str], given: Mapping[str, str]) -> dict:
    """Names that would read alike stay as they are."""
    alike = list(defaults.values())
    return {x: given.get(x, defaults[x] if alike.count(defaults[x]) == 1 else x) for x in names}


def require_known(flag: str, given: Iterable[str], known: Iterable[str]) -> None:
    if unknown := sorted({*given} - (known := {*known})):
        raise DmveError(
            f"{flag} names {unknown[0]!r}, which is not drawn. {nearest(unknown[0], known)}"
        )
