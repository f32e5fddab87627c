"""The settings of a run. Their defaults and the presets are in configs.yaml."""

import argparse
import dataclasses
import functools
import hashlib
import json
import re
import reprlib
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated as A
from typing import Any

from dmve.errors import DmveError, nearest
from dmve.flags import Parser
from dmve.options import MAX_YAML_BYTES, Choice, Count, Mapping, Number, Option, parse_yaml

SUITES = ("dmc", "gym", "atari")
ACTIVATIONS = ("elu", "relu", "swish", "leaky_relu")
METHODS = ("dmve", "mve_li", "dreamer", "dmve_lambda", "planet")
EXPLORATIONS = ("auto", "additive_gaussian", "epsilon_greedy", "completely_random")
AUTO = ("auto", True, False)
FREE: dict[str, Any] = {"affects_results": False}
MAX_BATCH_FRAMES = 65_536
MAX_IMAGINED_STATES = 4_000_000


# fmt: off
@dataclasses.dataclass(frozen=True)
class Config:
    configs: tuple[str, ...]  # The presets that the settings below were stacked on.

    logdir: A[str, Option("Run folder; if empty, logdir/<task>/<method>/<seed>", **FREE)]
    seed: A[int, Count("Seeds weights, noise, replay and environments", 0, 2**32 - 1)]
    steps: A[int, Count("Simulator frames to train for; raise it to extend", 1, 1e10, **FREE)]
    eval_every: A[int, Count("Steps between evaluations", 1, 1e10)]
    eval_episodes: A[int, Count("Episodes per evaluation", 1, 1e4)]
    log_every: A[int, Count("Steps between rows of training metrics", 1, 1e10)]
    log_scalars: A[bool, Choice("Log losses and gradient norms", **FREE)]
    log_images: A[bool, Choice("Write videos at each evaluation", **FREE)]
    checkpoint_every: A[float, Number("Seconds between checkpoints", 0.01, 1e7, **FREE)]
    precision: A[str, Choice("Arithmetic; auto is bf16 where the hardware has it, fp16 on older "
                             "GPUs, else 32", ("auto", "16", "32", "bf16", "fp16"))]
    jit: A[bool | str, Choice("Compile the update with XLA; auto does on a GPU", AUTO, **FREE)]
    gpu_growth: A[bool, Choice("Take GPU memory as needed, not all at once", **FREE)]

    task: A[str, Option("dmc_<domain>_<task>, gym_<id>, gym_<module>:<id> or atari_<game>")]
    env_kwargs: A[dict[str, Any], Mapping("Arguments for the environment's constructor")]
    obs: A[str, Choice("What the agent sees; auto is all that the environment gives",
                       ("auto", "image", "state", "both"))]
    render: A[str, Choice("Control Suite pixels; fast drops shadows, reflections and "
                          "multisampling", ("exact", "fast"))]
    envs: A[int, Count("Environments that collect side by side", 1, 256)]
    parallel: A[str, Choice("Where each environment runs", ("none", "thread", "process"), **FREE)]
    env_timeout: A[float, Number("Seconds until a silent worker counts as hung", 1, 1e6, **FREE)]
    action_repeat: A[int, Count("Frames per decision", 1, 1000)]
    time_limit: A[int, Count("Frames per episode; 0 keeps the task's own limit", 0, 1e6)]
    train_time_limit: A[int, Count("Another limit for training episodes; 0 for none", 0, 1e6)]
    prefill: A[int, Count("Random steps before training", 0, 1e10)]
    eval_noise: A[float, Number("Exploration amount during evaluation", 0, 100)]
    clip_rewards: A[str, Choice("Squash the rewards that the model learns", ("none", "tanh"))]
    scale_rewards: A[bool | str, Choice("Divide rewards by their root mean square; auto does "
                                        "unless clipped or on Control Suite pixels", AUTO)]

    deter_size: A[int, Count("Size of the recurrent state h", 1, 8192)]
    stoch_size: A[int, Count("Size of the stochastic state z", 1, 2048)]
    num_units: A[int, Count("Width of the dense networks", 1, 8192)]
    dense_act: A[str, Choice("Activation of the dense networks", ACTIVATIONS)]
    cnn_act: A[str, Choice("Activation of the convolutions", ACTIVATIONS)]
    cnn_depth: A[int, Count("Channels of the first convolution", 1, 256)]
    state_layers: A[int, Count("Hidden layers that encode and decode vectors", 1, 16)]
    reward_layers: A[int, Count("Hidden layers of the reward head", 1, 16)]
    pcont: A[bool, Choice("Predict whether the episode continues")]
    free_nats: A[float, Number("Floor under the mean KL divergence", 0, 1e6)]
    kl_scale: A[float, Number("Weight of the KL divergence", 0, 1e6)]
    pcont_scale: A[float, Number("Weight of the continuation loss", 0, 1e6)]

    batch_size: A[int, Count("Sequences per update", 1, 4096)]
    batch_length: A[int, Count("Rows per sequence", 2, 512)]
    train_every: A[int, Count("Steps between blocks of updates", 1, 1e10)]
    train_steps: A[int, Count("Updates per block", 1, 1e6)]
    pretrain: A[int, Count("Updates in the first block", 0, 1e7)]
    model_lr: A[float, Number("Learning rate of the world model", 1e-12, 10)]
    value_lr: A[float, Number("Learning rate of the critic", 1e-12, 10)]
    actor_lr: A[float, Number("Learning rate of the actor", 1e-12, 10)]
    grad_clip: A[float, Number("Largest gradient norm; 0 does not clip", 0, 1e12)]
    weight_decay: A[float, Number("Share of each matching weight lost per update", 0, 1)]
    weight_decay_pattern: A[str, Option("Regular expression for the weights that decay")]
    dataset_balance: A[bool, Choice("Favour each episode's last window")]
    replay_capacity: A[int, Count("Latest steps kept in replay; 0 keeps all", 0, 1e10)]

    method: A[str, Choice("How behaviour is learned", METHODS)]
    horizon: A[int, Count("H, the steps imagined", 1, 200)]
    top_k: A[int, Count("K, the horizons selected", 1, 200)]
    recon_state: A[str, Choice("Reconstruction-based state: the paper's single step, or the "
                               "authors' filtering from zeros", ("step", "refilter"))]
    selection: A[str, Choice("Eq. 10, or a control", ("gap", "random", "shortest", "noise"))]
    discount: A[float, Number("Discount per decision", 0, 1)]
    disclam: A[float, Number("Lambda of the lambda-return", 0, 1)]
    value_layers: A[int, Count("Hidden layers of the critic", 1, 16)]
    actor_layers: A[int, Count("Hidden layers of the actor", 1, 16)]
    action_dist: A[str, Choice("Follows from the actions", ("auto", "tanh_normal", "onehot"))]
    action_init_std: A[float, Number("The actor's first standard deviation", 1e-3, 100)]
    expl: A[str, Choice("Exploration; auto follows from the actions", EXPLORATIONS)]
    expl_amount: A[float, Number("Noise's standard deviation, or epsilon", 0, 100)]
    expl_decay: A[float, Number("Half-life of that amount in steps; 0 keeps it", 0, 1e12)]
    expl_min: A[float, Number("Floor under that amount", 0, 100)]
    plan_horizon: A[int, Count("PlaNet: steps planned", 1, 200)]
    plan_iterations: A[int, Count("PlaNet: refits per decision", 1, 100)]
    plan_candidates: A[int, Count("PlaNet: plans tried per refit", 1, 1e5)]
    plan_elites: A[int, Count("PlaNet: best plans refitted to", 1, 1e5)]
    # fmt: on

    @property
    def suite(self) -> str:
        return self.task.partition("_")[0]

    @property
    def selects_horizons(self) -> bool:
        return self.method in ("dmve", "dmve_lambda")

    @property
    def has_small_batches(self) -> bool:
        """Whether operations are too short to share between cores, and so run side by side."""
        return self.batch_size * self.batch_length <= 1024

    @property
    def scales_rewards(self) -> bool:
        if self.scale_rewards != "auto":
            return bool(self.scale_rewards)
        return self.clip_rewards == "none" and (self.suite, self.obs) != ("dmc", "image")

    def for_collection(self) -> "Config":
        """As the training environments see it."""
        return dataclasses.replace(self, time_limit=self.train_time_limit or self.time_limit)

    def for_actions(self, discrete: bool) -> "Config":
        """Settle what follows from the environment's actions."""
        kind = "discrete" if discrete else "continuous"
        action_dist = "onehot" if discrete else "tanh_normal"
        expl = "epsilon_greedy" if discrete else "additive_gaussian"
        if self.action_dist not in ("auto", action_dist):
            raise DmveError(f"{self.task} has {kind} actions. Leave out --action_dist.")
        expl = expl if self.expl == "auto" else self.expl
        return dataclasses.replace(self, action_dist=action_dist, expl=expl)

    def differences(self, other: "Config") -> list[str]:
        """The settings that differ and that affect results."""
        names = (name for name, option in OPTIONS.items() if option.affects_results)
        return [name for name in names if getattr(self, name) != getattr(other, name)]

    @property
    def label(self) -> str:
        """The method, its presets and the settings that differ: `dmve-cpu-horizon30`."""
        changes = [name + _short(getattr(self, name)) for name in self.differences(self._base())]
        label = "-".join([self.method, *self.configs, *changes])
        return label if len(label) <= 120 else f"{label[:110]}-{_digest(label)}"

    @property
    def command(self) -> str:
        """A shell command that trains with these settings."""
        words = ["python", "train.py", *(["--configs", *self.configs] if self.configs else [])]
        for name in ("task", "method", "seed", "steps", *self.differences(self._base())):
            value = getattr(self, name)
            text = json.dumps(value) if isinstance(value, dict) else str(value)
            words += [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
        return shlex.join(words)

    def _base(self) -> "Config":
        """This run as its presets alone would set it."""
        base = _stack([*self.configs, {"task": self.task, "seed": self.seed}])
        base = dataclasses.replace(base, method=self.method)
        if self.action_dist == "auto":
            return base
        return base.for_actions(self.action_dist == "onehot")

    @property
    def task_folder(self) -> str:
        return re.sub(r"[^\w.-]", "-", self.task)

    def folder(self, root: str | Path = "logdir") -> Path:
        if self.logdir:
            return Path(self.logdir).expanduser()
        return Path(root, self.task_folder, self.label, str(self.seed))


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in Config.__annotations__.items() if name != "configs"
}


def resolve(configs: str | Path | Sequence[str | Path] = (), **options: Any) -> Config:
    """Stack the defaults, then presets and YAML files in order, then the options."""
    sources = [configs] if isinstance(configs, str | Path) else configs
    config = _stack([*map(str, sources), options])
    _check(config)
    return config


def parser(prog: str, description: str) -> Parser:
    """A parser with a flag for every setting. Only the flags given appear in its result."""
    parser = Parser(prog, "%(prog)s [--configs NAME ...] [--FLAG VALUE ...]", description)
    presets = ", ".join(name for name in _presets() if name != "defaults")
    about = f"Presets ({presets}) and YAML files. Later ones win, and flags win over all."
    parser.add_argument("--configs", nargs="+", action="extend", default=[], help=about)
    defaults = _presets()["defaults"]
    for name, option in OPTIONS.items():
        values = [repr(option.convert(name, defaults[name]))]
        values += [f"{s} {defaults[s][name]}" for s in SUITES if name in defaults[s]]
        about = f"{option.help}. Takes {option.expected} (default {'; '.join(values)})."
        parser.add_argument(f"--{name}", default=argparse.SUPPRESS, metavar="X", help=about)
    return parser


@functools.cache
def _presets() -> dict[str, dict[str, Any]]:
    package = Path(__file__).parent
    path = package / "configs.yaml"  # Where the wheel has it; a checkout has it one level up.
    path = path if path.exists() else package.parent / path.name
    return parse_yaml(path.read_bytes(), path.name)


def _read(source: str) -> dict[str, Any]:
    if source in _presets():
        return {"configs": [] if source == "defaults" else [source]}
    path = Path(source).expanduser()
    if not path.exists():
        presets = ", ".join(name for name in _presets() if name != "defaults")
        raise DmveError(f"{source!r} is no preset and no file. The presets are {presets}.")
    with path.open("rb") as file:
        return parse_yaml(file.read(MAX_YAML_BYTES + 1), source)


def _convert(layer: Any) -> dict[str, Any]:
    if not isinstance(layer, dict):
        raise DmveError(f"A suite's block holds `name: value` pairs, not {reprlib.repr(layer)}.")
    values = {}
    for key, value in layer.items():
        name = str(key).lower().replace("-", "_")
        if name in values:
            raise DmveError(f"{name} is set twice. Keep one.")
        if name not in OPTIONS:
            raise DmveError(f"Unknown setting {key!r}. {nearest(name, OPTIONS)}")
        values[name] = OPTIONS[name].convert(name, value)
    return values


def _is_block(key: Any) -> bool:
    return str(key).partition("_")[0] in SUITES


def _stack(sources: Sequence[str | dict[str, Any]]) -> Config:
    layers, presets = [_presets()["defaults"]], []
    for source in sources:
        layer = dict(_read(source) if isinstance(source, str) else source)
        names = layer.pop("configs", None) or []
        for name in names if isinstance(names, list) else [names]:
            presets.append(Choice("", tuple(_presets())).convert("configs", name))
            layers.append(_presets()[presets[-1]])
        layers.append(layer)

    common = [_convert({k: v for k, v in layer.items() if not _is_block(k)}) for layer in layers]
    task = [values["task"] for values in common if "task" in values][-1]
    settings: dict[str, Any] = {}
    for layer, values in zip(layers, common, strict=True):
        settings |= values
        for prefix in sorted(filter(_is_block, layer)):  # A suite sorts before its tasks.
            block = _convert(layer[prefix])
            settings |= block if f"{task}_".startswith(f"{prefix}_") else {}
    return Config(configs=tuple(presets), **settings)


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
    if config.plan_elites > config.plan_candidates:
        raise DmveError("plan_elites is above plan_candidates. Lower --plan_elites.")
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


def _short(value: Any) -> str:
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    if not re.fullmatch(r"[\w.-]{1,24}", text):
        text = _digest(text)
    return text if isinstance(value, int | float) and not isinstance(value, bool) else f"_{text}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
