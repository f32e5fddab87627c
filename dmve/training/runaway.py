"""Notices a critic whose values have passed what the rewards can add up to."""

import math
from collections.abc import Mapping

from dmve.config.settings import Config

# A sound critic on a mastered task sits at the bound, and overshoots it by a fifth at times.
MARGIN = 1.5


def warning(config: Config, metrics: Mapping[str, float], largest_reward: float) -> str | None:
    """`largest_reward` is in the unit that the agent learns rewards in."""
    if "value_mean" not in metrics or config.discount == 1:
        return None
    reward = math.tanh(largest_reward) if config.clip_rewards == "tanh" else largest_reward
    # An untrained critic's values are near 1 however small the rewards are.
    value, bound = metrics["value_mean"], reward / (1 - config.discount)
    if abs(value) <= MARGIN * max(bound, 10):
        return None
    remedy = "a lower --value_lr" if config.critic_norm else "--critic_norm True"
    return (
        f"the critic has run away: its values average {value:,.0f}, and the rewards seen add up to "
        f"{bound:,.0f} at most. The actor seeks out imagined states that the critic overrates, and "
        f"the critic's targets then rest on them. Start a run with {remedy}."
    )
