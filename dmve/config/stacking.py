"""From the defaults, presets, files and flags to one checked set of settings."""

import functools
import re
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dmve.config.options import MAX_YAML_BYTES, Choice, parse_yaml
from dmve.config.settings import METHODS, OPTIONS, Config
from dmve.config.tasks import SUITES, blocks_for, is_block
from dmve.errors import DmveError, nearest

MAX_BATCH_FRAMES = 65_536
MAX_IMAGINED_STATES = 4_000_000
INNER_BLOCKS = {"obs_image", "obs_state", "obs_both", *(f"method_{name}" for name in METHODS)}
# What runs from before a setting existed did.
FORMER_VALUES = {name: o.formerly for name, o in OPTIONS.items() if o.formerly is not None}


def resolve(configs: str | Path | Sequence[str | Path] = (), **options: Any) -> Config:
    """Stack the defaults, then presets and YAML files in order, then the options."""
    sources = [configs] if isinstance(configs, str | Path) else configs
    config = stack([*map(str, sources), options])
    _check(config)
    return config


@functools.cache
def presets() -> dict[str, dict[str, Any]]:
    package = Path(__file__).parents[1]
    path = package / "configs.yaml"  # Where the wheel has it; a checkout has it one level up.
    path = path if path.exists() else package.parent / path.name
    return parse_yaml(path.read_bytes(), path.name)


def preset_names() -> str:
    return ", ".join(name for name in presets() if name != "defaults")


def completed(values: dict[str, Any]) -> dict[str, Any]:
    """A run's own config.yaml has all the settings of its day. Later ones get their old value."""
    is_a_runs = {"configs", "task", "seed"} <= values.keys() and len(values) > len(OPTIONS) / 2
    return FORMER_VALUES | values if is_a_runs else values


def _read(source: str) -> dict[str, Any]:
    if source in presets():
        return {"configs": [] if source == "defaults" else [source]}
    path = Path(source).expanduser()
    if not path.exists():
        raise DmveError(
            f"{source!r} is no preset and no file. The presets are {preset_names()}."
            + " Put spaces between several." * ("," in source)
        )
    with path.open("rb") as file:
        return completed(parse_yaml(file.read(MAX_YAML_BYTES + 1), source))


def _convert(layer: Any) -> dict[str, Any]:
    if not isinstance(layer, dict):
        raise DmveError(f"A suite's block holds `name: value` pairs, not {reprlib.repr(layer)}.")
    values = {}
    for key, value in layer.items():
        name = str(key).lower().replace("-", "_")
        if name in values:
            raise DmveError(f"{name} is set twice. Keep one.")
        if name in INNER_BLOCKS:
            raise DmveError(f"Put the block {name}, spelt so, directly under one such as `dmc:`.")
        if name not in OPTIONS:
            known = INNER_BLOCKS if isinstance(value, dict) else ()
            raise DmveError(f"Unknown setting {key!r}. {nearest(name, [*OPTIONS, *known])}")
        values[name] = OPTIONS[name].convert(name, value)
    return values


def _with_inner_blocks(block: Any) -> list[tuple[dict[str, Any], str | None]]:
    """A task's block may hold blocks, such as `obs_state`, for one `obs` or for one `method`."""
    inner = [key for key in block if key in INNER_BLOCKS] if isinstance(block, dict) else []
    own = {key: value for key, value in block.items() if key not in inner} if inner else block
    found = [(_convert(block[key]), key) for key in inner]
    for values, key in found:
        if choosers := values.keys() & {"obs", "method"}:
            raise DmveError(f"{min(choosers)} chooses the blocks that apply. Set it outside {key}.")
    return [(_convert(own), None), *found]


def stack(sources: Sequence[str | dict[str, Any]]) -> Config:
    layers, used = [presets()["defaults"]], []
    for source in sources:
        layer = dict(_read(source) if isinstance(source, str) else source)
        names = layer.pop("configs", None) or []
        for name in names if isinstance(names, list) else [names]:
            used.append(Choice("", tuple(presets())).convert("configs", name))
            layers.append(presets()[used[-1]])
        layers.append(layer)

    common = [_convert({k: v for k, v in layer.items() if not is_block(k)}) for layer in layers]
    task = [values["task"] for values in common if "task" in values][-1]
    stacked = []  # Values, and the name of the inner block that they stand in.
    for layer, values in zip(layers, common, strict=True):
        blocks = {name: _with_inner_blocks(x) for name, x in layer.items() if is_block(name)}
        stacked += [(values, None), *(x for name in blocks_for(task, blocks) for x in blocks[name])]
    outer = {k: v for values, inner in stacked if not inner for k, v in values.items()}
    applying = None, f"obs_{outer['obs']}", f"method_{outer['method']}"
    settings = {k: v for values, inner in stacked if inner in applying for k, v in values.items()}
    return Config(configs=tuple(used), **settings)


def _check(config: Config) -> None:
    if config.suite not in SUITES or len(config.task) > 200:
        raise DmveError(
            f"Unknown task {reprlib.repr(config.task)}. A task begins with dmc_, gym_ or atari_, "
            "as in dmc_walker_run, gym_Pendulum-v1 and atari_pong."
        )
    if config.selects_horizons and config.top_k > config.horizon:
        raise DmveError(
            f"top_k {config.top_k} is above horizon {config.horizon}, the number of horizons to "
            "select from. Lower --top_k or raise --horizon."
        )
    if config.method == "dreamer" and config.horizon < 2:
        raise DmveError("dreamer fits horizon - 1 targets. Give a --horizon of 2 or more.")
    if not (config.envs or config.dataset):
        raise DmveError("With --envs 0 nothing is collected. Give a --dataset to train on.")
    if config.init_part != "all" and not config.init_from:
        raise DmveError("--init_part says what to take from another run. Give that as --init_from.")
    if config.cameras and config.suite != "dmc":
        raise DmveError("--cameras is for the Control Suite. Choose others with --obs_keys.")
    if config.plan_elites > config.plan_candidates:
        raise DmveError(
            f"plan_elites {config.plan_elites} is above plan_candidates {config.plan_candidates}. "
            "Lower --plan_elites."
        )
    frames = config.batch_size * config.batch_length
    if frames > MAX_BATCH_FRAMES or frames * config.horizon > MAX_IMAGINED_STATES:
        raise DmveError(
            f"batch_size x batch_length may be {MAX_BATCH_FRAMES:,} at most, and that times "
            f"horizon {MAX_IMAGINED_STATES:,}. Lower one of them."
        )
    try:
        re.compile(config.weight_decay_pattern)
    except re.error as error:
        raise DmveError(f"weight_decay_pattern must be a regular expression: {error}.") from None
