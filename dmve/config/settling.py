"""The one place where `auto` becomes a value, for every setting that a run is bound to.

`precision` and `jit` are not: they follow the hardware, anew at each start.
"""

import dataclasses
from typing import Any

from dmve.config.settings import Config
from dmve.errors import DmveError


def settle(config: Config, discrete: bool) -> Config:
    """`discrete` says what kind of actions the environment takes."""
    as_in_the_papers = (config.suite, config.obs) == ("dmc", "image")
    automatic: dict[str, Any] = {
        "action_dist": "onehot" if discrete else "tanh_normal",
        "expl": "epsilon_greedy" if discrete else "additive_gaussian",
        "scale_rewards": config.clip_rewards == "none" and not as_in_the_papers,
        "critic_norm": not as_in_the_papers,
    }
    if config.action_dist not in ("auto", automatic["action_dist"]):
        kind = "discrete" if discrete else "continuous"
        raise DmveError(f"{config.task} has {kind} actions. Leave out --action_dist.")
    left_open = {name: x for name, x in automatic.items() if getattr(config, name) == "auto"}
    return dataclasses.replace(config, **left_open)


def settle_alone(config: Config) -> Config:
    """Without an environment: for a run's saved settings, which tell its kind of actions."""
    return settle(config, config.action_dist == "onehot")
