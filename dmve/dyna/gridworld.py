"""A maze as a task: tabular values, and models that are exact or learned."""

from typing import Any, NamedTuple

import numpy as np

from dmve.dyna.jit import inlined, inlined_methods, kernel, unsigned
from dmve.dyna.maze import Maze
from dmve.dyna.planning import Rules, Transition, learn
from dmve.dyna.streams import Purpose, below, new_stream

CAPACITY = 1000


@inlined
def _transition(cell: int, action: int, next_cell: int, goals: np.ndarray) -> Transition:
    terminal = goals[next_cell]
    # Unsigned indices spare every look-up a test for counting from the end.
    return Transition(
        unsigned(cell), unsigned(action), 1.0 * terminal, unsigned(next_cell), terminal
    )


@inlined_methods
class Grid(NamedTuple):
    start: int
    goals: np.ndarray
    successors: np.ndarray
    position: np.ndarray
    q: np.ndarray  # [pair]
    largest_error: np.ndarray  # [pair]
    buffer: np.ndarray  # [slot]: a pair, which fixes the rest of its transition.
    model_successors: np.ndarray
    model_predecessors: np.ndarray
    predecessor_counts: np.ndarray
    learned: bool
    last_predecessor: bool

    def observe(self) -> int:
        return unsigned(self.position[0])

    def step(self, action: int, stream: np.ndarray) -> Transition:
        cell = self.observe()
        real = _transition(cell, action, self.successors[_pair(cell, action)], self.goals)
        self.position[0] = self.start if real.terminal else real.next_state
        if self.learned:
            self.model_successors[_pair(cell, action)] = real.next_state
        if self.learned or self.last_predecessor:
            self.note_predecessor(real.next_state, _pair(cell, action))
        return real

    def note_predecessor(self, cell: int, pair: int) -> None:
        if self.last_predecessor:
            self.predecessor_counts[cell] = 0
        count = self.predecessor_counts[cell]
        known = False
        for slot in range(count):
            known |= self.model_predecessors[_pair(cell, slot)] == pair
        if not known:
            self.model_predecessors[_pair(cell, count)] = pair
            self.predecessor_counts[cell] += 1

    def values(self, state: int) -> tuple[float, ...]:
        return (
            self.value(state, 0),
            self.value(state, 1),
            self.value(state, 2),
            self.value(state, 3),
        )

    def value(self, state: int, action: int) -> float:
        return self.q[_pair(state, action)]

    def adjust(self, state: int, action: int, amount: float) -> None:
        self.q[_pair(state, action)] += amount

    def normaliser(self, state: int, action: int, error: float) -> float:
        pair = _pair(state, action)
        self.largest_error[pair] = max(self.largest_error[pair], error)
        return self.largest_error[pair]

    def capacity(self) -> int:
        return CAPACITY

    def store(self, slot: int, real: Transition) -> None:
        self.buffer[slot] = _pair(real.state, real.action)

    def recall(self, slot: int) -> Transition:
        pair = self.buffer[slot]
        return _transition(pair >> 2, pair & 3, self.successors[pair], self.goals)

    def step_forward(self, state: int, action: int) -> tuple[Transition, bool]:
        next_cell = self.model_successors[_pair(state, action)]
        return _transition(state, action, next_cell, self.goals), True

    def step_backward(self, state: int, stream: np.ndarray) -> tuple[Transition, bool]:
        count = self.predecessor_counts[state]
        pair = self.model_predecessors[_pair(state, below(stream, count))]
        return _transition(pair >> 2, pair & 3, state, self.goals), count > 0


@inlined
def _pair(cell: int, action: int) -> int:
    return unsigned(4) * unsigned(cell) + unsigned(action)


def new_grid(maze: Maze, learned: bool = False, last_predecessor: bool = False) -> Grid:
    successors = maze.successors.ravel()
    predecessors, counts = maze.predecessors
    if learned or last_predecessor:
        predecessors, counts = np.zeros_like(predecessors), np.zeros_like(counts)
    return Grid(
        start=maze.start,
        goals=maze.goals,
        successors=successors,
        position=np.array([maze.start]),
        q=np.zeros(len(successors)),
        largest_error=np.zeros(len(successors)),
        buffer=np.zeros(CAPACITY, np.uint32),
        # Until a learned model has seen a move, it expects to stay put, as in Sutton's Dyna-Q+.
        model_successors=np.arange(len(successors), dtype=np.uint32) // 4
        if learned
        else successors,
        model_predecessors=predecessors.ravel(),
        predecessor_counts=counts,
        learned=learned,
        last_predecessor=last_predecessor,
    )


@kernel
def _learn(*arguments: Any) -> None:
    learn(*arguments)


def run(grid: Grid, rules: Rules, steps: int, seed: int) -> np.ndarray:
    """Trains the agent in `grid`, and returns the reward of each real step."""
    rewards = np.zeros(steps, np.float32)
    acting, planning = new_stream(seed, Purpose.ACTING), new_stream(seed, Purpose.PLANNING)
    _learn(grid, rules, 0, rewards, acting, planning)
    return rewards
