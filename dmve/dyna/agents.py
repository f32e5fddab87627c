"""The agents by name."""

import enum
from typing import NamedTuple

BUDGET = 20  # Simulated steps per real step.


class Planner(enum.IntEnum):
    NONE = 0
    REPLAY = 1
    FORWARD = 2
    BACKWARD = 3
    HALF = 4
    BIDIRECTIONAL = 5


class Agent(NamedTuple):
    planner: Planner
    ensemble: bool = False
    zero_share: float | None = None  # Overrides the study's.

    @property
    def rolls_out(self) -> bool:
        return self.planner not in (Planner.NONE, Planner.REPLAY)


_COMMON = {
    "q": Agent(Planner.NONE),
    "replay": Agent(Planner.REPLAY),
    "forward": Agent(Planner.FORWARD),
    "backward": Agent(Planner.BACKWARD),
    "half": Agent(Planner.HALF),
    "bidirectional": Agent(Planner.BIDIRECTIONAL),
}
GRID_AGENTS = _COMMON | {
    f"bidirectional_{share}": Agent(Planner.BIDIRECTIONAL, zero_share=share) for share in (0, 1)
}
CARTPOLE_AGENTS = _COMMON | {
    f"{name}_de": agent._replace(ensemble=True)
    for name, agent in _COMMON.items()
    if agent.rolls_out
}
PAPER_NAMES = {
    "dyna_q_f": "forward",
    "dyna_q_b": "backward",
    "dyna_q_fb": "bidirectional",
    "dyna_q_f_de": "forward_de",
    "dyna_q_b_de": "backward_de",
    "dyna_q_fb_de": "bidirectional_de",
}
