"""The shared rules, run as plain Python on a grid that records what is done to it."""

import collections

import numpy as np
import pytest

from dmve.dyna import maze, planning
from dmve.dyna.agents import Planner
from dmve.dyna.gridworld import Grid, new_grid
from dmve.dyna.planning import Rules, Transition
from dmve.dyna.streams import Purpose, new_stream

# The random streams wrap around by design, which NumPy warns of and compiled code does not.
pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")


def record(rules, steps=40, trusted=True):
    """Each real step's events, as (kind, what)."""
    events = []

    class Recorder(Grid):
        def step(self, action, stream):
            events.append([])
            return super().step(action, stream)

        def recall(self, slot):
            events[-1].append(("start", super().recall(slot)))
            return events[-1][-1][1]

        def step_forward(self, state, action):
            events[-1].append(("forward", super().step_forward(state, action)[0]))
            return events[-1][-1][1], trusted

        def step_backward(self, state, stream):
            events[-1].append(("backward", super().step_backward(state, stream)[0]))
            return events[-1][-1][1], trusted

        def adjust(self, state, action, amount):
            events[-1].append(("update", amount))
            super().adjust(state, action, amount)

    streams = new_stream(0, Purpose.ACTING), new_stream(0, Purpose.PLANNING)
    planning.learn(Recorder(*new_grid(maze.parse(".G\nS."))), rules, 0, np.zeros(steps), *streams)
    return events


def count(events):
    return collections.Counter(kind for kind, _ in events)


@pytest.mark.parametrize("length", [1, 2, 4, 7, 10, 20])
@pytest.mark.parametrize(
    ("planner", "forward"),
    [
        (Planner.FORWARD, 20),
        (Planner.BACKWARD, 0),
        (Planner.HALF, 10),
        (Planner.BIDIRECTIONAL, None),
    ],
)
def test_exactly_the_budget_is_spent_at_each_step(planner, forward, length):
    counts = [count(events) for events in record(Rules(planner, length, 0.5))]
    assert {each["forward"] + each["backward"] for each in counts} == {20}
    assert {each["update"] for each in counts} == {21}
    splits = {each["forward"] for each in counts}
    assert len(splits) > 1 if forward is None else splits == {forward}


@pytest.mark.parametrize(("planner", "updates"), [(Planner.NONE, 1), (Planner.REPLAY, 21)])
def test_model_free_agents_never_ask_a_model(planner, updates):
    for events in record(Rules(planner, 0, 0.5)):
        assert count(events)["update"] == updates
        assert set(count(events)) <= {"start", "update"}


def test_a_dropped_step_is_spent_teaches_nothing_and_ends_its_rollout():
    for events in record(Rules(Planner.HALF, 10, 0.5), trusted=False):
        assert count(events) == {"start": 20, "forward": 10, "backward": 10, "update": 1}


def test_rollouts_are_chains_from_their_start_and_forward_ones_come_first():
    longest = collections.Counter()
    for events in record(Rules(Planner.HALF, 4, 0.5)):
        moves = [(kind, step) for kind, step in events if kind != "update"]
        kinds = [kind for kind, _ in moves if kind != "start"]
        assert kinds == ["forward"] * 10 + ["backward"] * 10
        for kind, step in moves:
            if kind == "start":
                ahead, behind, taken = step.state, step.next_state, 0
                continue
            if kind == "forward":
                assert step.state == ahead
                ahead = None if step.terminal else step.next_state
            else:
                assert step.next_state == behind
                behind = step.state
            taken += 1
            longest[kind] = max(longest[kind], taken)
    assert longest == {"forward": 4, "backward": 4}


@pytest.mark.parametrize(
    ("error", "normaliser", "zero_share", "steps"),
    [
        (1, 1, 0.5, 20),
        (5, 1, 0.5, 20),
        (0, 1, 0.5, 0),
        (0.12, 1, 0.5, 2),
        (0.26, 2, 0.5, 3),
        (0, 0, 0.5, 10),
        (0, 0, 0, 0),
        (0, 0, 1, 20),
    ],
)
def test_the_split_follows_the_error(error, normaliser, zero_share, steps):
    rules = Rules(Planner.BIDIRECTIONAL, 4, 0.5, zero_share)
    assert planning.forward_steps(error, normaliser, rules) == steps


@pytest.mark.parametrize(("terminal", "error"), [(False, 1 + 0.9 * 7 - 2), (True, 1 - 2)])
def test_q_update_on_worked_numbers(terminal, error):
    grid = new_grid(maze.parse("S.G"))
    grid.q[:8] = [0, 0, 0, 2, 3, 7, -9, 5]
    rules = Rules(Planner.NONE, 0, 0.25, discount=0.9)
    assert planning.q_update(grid, Transition(0, 3, 1.0, 1, terminal), rules) == pytest.approx(
        error
    )
    assert grid.q[3] == pytest.approx(2 + 0.25 * error)


@pytest.mark.parametrize(
    ("values", "epsilon", "chances"),
    [
        ((1, 0, 1, 1), 0, [1 / 3, 0, 1 / 3, 1 / 3]),
        ((0, 0, 0, 1), 0.4, [0.1, 0.1, 0.1, 0.7]),
        ((2, 1), 0.5, [0.75, 0.25]),
    ],
)
def test_exploration_and_ties_are_uniform(values, epsilon, chances):
    stream = new_stream(0, Purpose.ACTING)
    actions = [planning.epsilon_greedy(values, epsilon, stream) for _ in range(4000)]
    assert np.bincount(actions) / 4000 == pytest.approx(chances, abs=0.025)


def test_epsilon_decays_to_its_floor():
    rules = Rules(Planner.NONE, 0, 0.5)
    epsilons = [planning.epsilon_at(step, rules) for step in (0, 1000, 5000)]
    assert epsilons == pytest.approx([1, 0.6065, 0.1], abs=1e-4)
