"""Dyna-Q for any task: the Q update, the budget split, the rollouts and the loop around them."""

import math
from typing import Any, NamedTuple, Protocol

import numpy as np

from dmve.dyna.agents import BUDGET, Planner
from dmve.dyna.jit import inlined, signed, unsigned
from dmve.dyna.streams import below, uniform

State = Any  # A cell's number, or the cart's four coordinates.


class Transition(NamedTuple):
    state: State
    action: int
    reward: float
    next_state: State
    terminal: bool


class Rules(NamedTuple):
    planner: Planner
    length: int
    step_size: float
    zero_share: float = 0.5  # The forward share when the error and its normaliser are both 0.
    budget: int = BUDGET
    discount: float = 0.999
    epsilon_start: float = 1.0
    epsilon_factor: float = 0.9995
    epsilon_floor: float = 0.1


class Task(Protocol):
    """An environment, with an agent's values, models and buffer for it."""

    def observe(self) -> State: ...

    def step(self, action: int, stream: np.ndarray) -> Transition:
        """Acts for real, and starts the next episode if this one is over."""

    def values(self, state: State) -> tuple[float, ...]: ...

    def value(self, state: State, action: int) -> float: ...

    def adjust(self, state: State, action: int, amount: float) -> None:
        """Moves the weights by `amount` times the value's gradient."""

    def normaliser(self, state: State, action: int, error: float) -> float:
        """Takes in a real step's absolute error, and returns the scale to judge it by."""

    def capacity(self) -> int: ...

    def store(self, slot: int, real: Transition) -> None: ...

    def recall(self, slot: int) -> Transition: ...

    def step_forward(self, state: State, action: int) -> tuple[Transition, bool]:
        """A simulated step out of `state`, and whether the model vouches for it."""

    def step_backward(self, state: State, stream: np.ndarray) -> tuple[Transition, bool]:
        """A simulated step into `state`, and whether the model vouches for it."""


# Column m repeats the actions in bit mask m, equally often, so one draw picks among up to four.
_CHOICES = np.column_stack(
    [np.resize([action for action in range(4) if mask >> action & 1], 12) for mask in range(16)]
).astype(np.uint8)


@inlined
def epsilon_greedy(values: tuple[float, ...], epsilon: float, stream: np.ndarray) -> int:
    """Breaks ties at random, without a branch that the processor could mispredict."""
    best = largest(values)
    exploring = math.floor(uniform(stream) - epsilon)  # -1, which has every bit set, or 0.
    candidates = exploring & ((1 << len(values)) - 1)
    for action in range(len(values)):
        candidates |= (values[action] == best) << action
    return signed(_CHOICES[below(stream, 12), unsigned(candidates)])


@inlined
def largest(values: tuple[float, ...]) -> float:
    """Of two or four values. Pairwise is a shorter chain than one by one."""
    return _larger(_larger(values[0], values[1]), _larger(values[-2], values[-1]))


@inlined
def _larger(a: float, b: float) -> float:
    return a if a > b else b  # One instruction, where `max` checks for NaN.


@inlined
def epsilon_at(step: int, rules: Rules) -> float:
    return max(rules.epsilon_floor, rules.epsilon_start * rules.epsilon_factor ** float(step))


@inlined
def td_error(step: Transition, value: float, next_value: float, discount: float) -> float:
    return step.reward + (0.0 if step.terminal else discount * next_value) - value


@inlined
def q_update(task: Task, step: Transition, rules: Rules) -> float:
    value = task.value(step.state, step.action)
    error = td_error(step, value, largest(task.values(step.next_state)), rules.discount)
    task.adjust(step.state, step.action, rules.step_size * error)
    return error


@inlined
def forward_steps(error: float, normaliser: float, rules: Rules) -> int:
    """The part of the budget that rolls forward. The rest rolls backward."""
    if rules.planner == Planner.FORWARD:
        share = 1.0
    elif rules.planner == Planner.BACKWARD:
        share = 0.0
    elif rules.planner == Planner.HALF:
        share = 0.5
    elif normaliser == 0:
        share = rules.zero_share
    else:
        share = error / normaliser if error < normaliser else 1.0
    return int(rules.budget * share + 0.5)


@inlined
def roll_forward(
    task: Task, state: State, length: int, epsilon: float, rules: Rules, stream: np.ndarray
) -> int:
    """Returns the steps spent. A dropped step is spent too."""
    for spent in range(1, length + 1):
        action = epsilon_greedy(task.values(state), epsilon, stream)
        step, trusted = task.step_forward(state, action)
        if not trusted:
            return spent
        q_update(task, step, rules)
        if step.terminal:
            return spent
        state = step.next_state
    return length


@inlined
def roll_backward(task: Task, state: State, length: int, rules: Rules, stream: np.ndarray) -> int:
    for spent in range(1, length + 1):
        step, trusted = task.step_backward(state, stream)
        if not trusted:
            return spent
        q_update(task, step, rules)
        state = step.state
    return length


@inlined
def plan(
    task: Task, stored: int, forward: int, epsilon: float, rules: Rules, stream: np.ndarray
) -> None:
    """Spends one budget. Steps that a rollout leaves go to the next."""
    spent = 0
    while spent < rules.budget:
        start = task.recall(below(stream, stored))
        if rules.planner == Planner.REPLAY:
            q_update(task, start, rules)
            spent += 1
        elif spent < forward:
            length = min(rules.length, forward - spent)
            spent += roll_forward(task, start.state, length, epsilon, rules, stream)
        else:
            length = min(rules.length, rules.budget - spent)
            spent += roll_backward(task, start.next_state, length, rules, stream)


@inlined
def learn(
    task: Task,
    rules: Rules,
    first_step: int,
    rewards: np.ndarray,
    acting: np.ndarray,
    planning: np.ndarray,
) -> None:
    """Takes one real step, and plans, for each entry of `rewards`, which it fills."""
    for step in range(first_step, first_step + len(rewards)):
        epsilon = epsilon_at(step, rules)
        real = task.step(epsilon_greedy(task.values(task.observe()), epsilon, acting), acting)
        rewards[step - first_step] = real.reward
        error = abs(q_update(task, real, rules))
        if rules.planner != Planner.NONE:
            task.store(step % task.capacity(), real)
            forward = forward_steps(error, task.normaliser(real.state, real.action, error), rules)
            plan(task, min(step + 1, task.capacity()), forward, epsilon, rules, planning)
