"""What follows from a run's settings: its label, its folder and its command."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from dmve.config.options import Location, Names
from dmve.config.settings import OPTIONS, Config
from dmve.config.settling import settle, settle_alone
from dmve.config.stacking import stack


def changes(config: Config) -> dict[str, Any]:
    """The settings that affect results, where they are not as the presets would have them."""
    config = settle_alone(config)
    layers: list[Any] = [*config.configs, {"task": config.task, "seed": config.seed}]
    base = stack(layers)
    # `auto` and some blocks follow from these. So `--obs state` is one change, with all it brings.
    alike = stack([*layers, {x: getattr(config, x) for x in ("obs", "clip_rewards", "method")}])
    settled = settle(alike, config.action_dist == "onehot")
    base = replace(settled, obs=base.obs, clip_rewards=base.clip_rewards)
    return {name: getattr(config, name) for name in config.differences(base)}


def label(config: Config) -> str:
    """The method, its presets and the settings that differ: `dmve-cpu-horizon30`."""
    words = [name + _short(name, across_seeds(name, x)) for name, x in changes(config).items()]
    text = "-".join([config.method, *config.configs, *words])
    return text if len(text) <= 120 else f"{text[:110]}-{_digest(text)}"


def fingerprint(config: Config) -> str:
    """Of the settings that affect results. Unlike the label, it changes when a preset does."""
    config = settle_alone(config)
    plain = settle(stack([{"task": config.task}]), config.action_dist == "onehot")
    changed = {name: getattr(config, name) for name in config.differences(plain) if name != "seed"}
    # The letter keeps a spreadsheet from reading it as a number.
    return "s" + _digest(json.dumps(changed, sort_keys=True))


def across_seeds(name: str, value: Any) -> Any:
    """Runs that begin from seeds of one experiment, `<task>/<method>/<seed>`, are one method."""
    if not isinstance(OPTIONS.get(name), Location):
        return value
    return re.sub(r"(\b(?:dmc|gym|atari)_[^/]+/[^/]+)/\d+$", r"\1", str(value))


def task_folder(task: str) -> str:
    return re.sub(r"[^\w.-]", "-", task)


def folder(config: Config, root: str | Path = "logdir") -> Path:
    if config.logdir:
        return Path(config.logdir).expanduser()
    return Path(root, task_folder(config.task), label(config), str(config.seed))


def command(config: Config) -> str:
    """A shell command that trains with these settings."""
    always = {name: getattr(config, name) for name in ("task", "method", "seed", "steps")}
    return shlex.join(["python", "train.py", *flags(config.configs, always | changes(config))])


def flags(presets: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    words = ["--configs", *presets] if presets else []
    for name, value in values.items():
        text = json.dumps(value) if isinstance(value, dict) else str(value)
        words += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
    return words


def _short(name: str, value: Any) -> str:
    if name == "agent":
        return "_" + value.replace(":", ".")
    if isinstance(OPTIONS[name], Location):
        return f"_{task_folder(Path(value).name)[:20]}.{_digest(value)}"
    if isinstance(OPTIONS[name], Names):
        value = value.replace(",", ".")
    if name in ("agent_kwargs", "read_as"):
        value = "_".join(f"{key}{x}" for key, x in value.items())
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if not re.fullmatch(r"[\w.-]{1,24}", text):
        text = _digest(text)
    return text if isinstance(value, int | float) and not isinstance(value, bool) else f"_{text}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
