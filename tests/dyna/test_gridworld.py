import numba
import numpy as np
import pytest
from scipy import stats

from dmve.dyna import maze
from dmve.dyna.agents import GRID_AGENTS, Planner
from dmve.dyna.gridworld import Grid, new_grid, run
from dmve.dyna.planning import Rules, learn
from dmve.dyna.streams import Purpose, below, new_stream
from dmve.errors import DmveError

SMALL = "..#G\n.#..\nS..G\n"


def leading_to(grid, cell):
    return sorted(grid.model_predecessors[4 * cell :][: grid.predecessor_counts[cell]].tolist())


def test_moves_stop_at_walls_and_borders():
    small = maze.parse(SMALL)
    assert small.start == 8
    assert small.successors[8].tolist() == [4, 8, 8, 9]
    assert small.successors[6].tolist() == [6, 10, 6, 7]


def test_the_textbook_maze_is_the_textbooks():
    symbols = maze.load("dyna").symbols
    assert symbols.shape == (6, 9)
    assert np.argwhere(symbols == "S").tolist() == [[2, 0]]
    assert np.argwhere(symbols == "G").tolist() == [[0, 8]]
    walls = [[0, 7], [1, 2], [1, 7], [2, 2], [2, 7], [3, 2], [4, 5]]
    assert np.argwhere(symbols == "#").tolist() == walls


@pytest.mark.filterwarnings("ignore:overflow encountered")
@pytest.mark.parametrize("text", [SMALL, maze.TEXTBOOK, "SG"])
def test_backward_steps_draw_evenly_from_the_pairs_that_lead_forward_to_here(text):
    layout = maze.parse(text)
    grid, stream = new_grid(layout), new_stream(0, Purpose.PLANNING)
    floor = np.flatnonzero(np.isin(layout.symbols, [".", "S"]))
    for cell in np.flatnonzero(layout.symbols != "#"):
        steps = [grid.step_backward(cell, stream)[0] for _ in range(120)]
        assert all(grid.step_forward(step.state, step.action)[0] == step for step in steps)
        pairs, counts = np.unique([4 * s.state + s.action for s in steps], return_counts=True)
        expected = [4 * c + a for c in floor for a in range(4) if layout.successors[c, a] == cell]
        assert pairs.tolist() == expected
        assert counts.min() > 0.4 * counts.mean()


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("planner", list(Planner))
def test_q_converges_to_value_iteration(planner, learned):
    layout = maze.parse(SMALL)
    arrives = layout.goals[layout.successors]
    optimal = np.zeros(arrives.shape)
    for _ in range(50):
        optimal = np.where(arrives, 1, 0.9 * optimal.max(1)[layout.successors])
    grid = new_grid(layout, learned)
    run(grid, Rules(planner, 4, 0.5, discount=0.9, epsilon_floor=1.0), 20_000, seed=0)
    floor = np.isin(layout.symbols, [".", "S"]).ravel()
    np.testing.assert_allclose(grid.q.reshape(-1, 4)[floor], optimal[floor], atol=1e-9)


def test_learned_models_hold_what_was_seen_and_end_up_exact():
    layout, rules = maze.parse(SMALL), Rules(Planner.HALF, 4, 0.5, epsilon_floor=1.0)
    young, old, exact = new_grid(layout, True), new_grid(layout, True), new_grid(layout)
    run(young, rules, 6, seed=0)
    run(old, rules, 5000, seed=0)
    seen = sorted(set(young.buffer[:6].tolist()))
    assert sorted(pair for cell in range(12) for pair in leading_to(young, cell)) == seen
    for pair in range(48):
        expected = exact.successors[pair] if pair in seen else pair // 4
        assert young.model_successors[pair] == expected
    for cell in range(12):
        assert leading_to(old, cell) == leading_to(exact, cell)
        assert all(old.model_successors[pair] == cell for pair in leading_to(old, cell))


def test_the_last_predecessor_rule_keeps_the_latest_arrival():
    grid = new_grid(maze.parse(SMALL), last_predecessor=True)
    run(grid, Rules(Planner.BACKWARD, 4, 0.5), 300, seed=0)
    latest = {grid.successors[pair]: [pair] for pair in grid.buffer[:300]}
    assert all(leading_to(grid, cell) == latest.get(cell, []) for cell in range(12))


def test_the_normaliser_is_the_pairs_largest_error():
    grid = new_grid(maze.parse(SMALL))
    assert [grid.normaliser(8, 0, error) for error in (0, 0.5, 0.2, 0.7)] == [0, 0.5, 0.5, 0.7]
    assert grid.normaliser(8, 1, 0.1) == 0.1


def test_planning_leaves_the_acting_stream_alone():
    def first_goal(planner, seed):
        return run(new_grid(maze.open_grid(6)), Rules(planner, 4, 0.5), 3000, seed).argmax()

    # Until a goal is found every value is 0, so replay has nothing to change.
    assert first_goal(Planner.NONE, 0) == first_goal(Planner.REPLAY, 0) > 0
    assert first_goal(Planner.NONE, 0) != first_goal(Planner.NONE, 1)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SMALL,
        SMALL.replace("\n", "\r\n"),
        SMALL.replace("\n", "\r"),
        SMALL.lower(),
        SMALL.strip(),
        "\n" + SMALL.replace("\n", " \t\n\n  "),
    ],
)
def test_a_maze_reads_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "maze.txt").write_bytes(saved.encode())
    assert np.array_equal(maze.load(str(tmp_path / "maze.txt")).symbols, maze.parse(SMALL).symbols)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (b"S..\n\n.G\n", "ragged: line 3 has 2 cells and line 1 has 3"),
        (b"..G", "no start"),
        (b"SSG", "2 starts"),
        (b"S..", "no goal"),
        (b"S#\n#G", "line 2, column 2 is unreachable"),
        (b"SG.G", "line 1, column 4 is unreachable"),
        (b"My maze\nS.G", "Line 1, column 1 has 'M'"),
        (b"S,.,G", "column 2 has ','"),
        (b"\n", "empty"),
        ("S.G".encode("utf-16"), "not UTF-8"),
        pytest.param(b"SG" + b"." * 499, "too large", id="wide"),
        pytest.param(b"." * 2**21, "over 1 MiB", id="huge"),
    ],
)
def test_a_bad_maze_is_explained(saved, message, tmp_path):
    (tmp_path / "maze.txt").write_bytes(saved)
    with pytest.raises(DmveError, match=message):
        maze.load(str(tmp_path / "maze.txt"))


def assert_matches(values, mean, margin, runs):
    """Within three combined standard errors of a 95% interval given in whole numbers."""
    combined = np.hypot(stats.sem(values), margin / stats.t.ppf(0.975, runs - 1))
    assert abs(np.mean(values) - mean) <= 3 * combined + 0.5


# Goals at length 20 and step size 0.5 from a separate implementation of the same rules.
# Side: (its runs, {agent: (mean, margin)}).
# fmt: off
REFERENCE_GOALS = {
    5: (10, {"q": (11060, 33), "replay": (11155, 15), "forward": (11160, 15),
             "backward": (11158, 15), "bidirectional_1": (11160, 15), "half": (11160, 15)}),
    20: (10, {"q": (948, 119), "replay": (2196, 30), "forward": (2259, 30),
              "backward": (2289, 30), "bidirectional_1": (2300, 30), "half": (2303, 30)}),
    40: (30, {"q": (10, 1), "replay": (732, 73), "forward": (809, 36), "backward": (921, 72),
              "bidirectional_1": (874, 31), "bidirectional": (969, 44), "half": (960, 44)}),
    80: (100, {"q": (1, 0), "replay": (8, 4), "forward": (3, 0), "backward": (123, 26),
               "bidirectional_1": (4, 1), "bidirectional": (83, 21), "half": (70, 21)}),
}
# fmt: on


@pytest.mark.slow
@pytest.mark.parametrize(
    ("side", "name"), [(side, name) for side, (_, row) in REFERENCE_GOALS.items() for name in row]
)
def test_goals_match_the_reference(side, name):
    (runs, row), agent, layout = REFERENCE_GOALS[side], GRID_AGENTS[name], maze.open_grid(side)
    rules = Rules(agent.planner, 20, 0.5, float(agent.zero_share or 0.5))
    goals = [run(new_grid(layout), rules, 100_000, seed).sum() for seed in range(runs)]
    assert_matches(goals, *row[name], runs)


class TextbookGrid(Grid):
    """Plans from a random visited state and an action tried there. `buffer` marks tried pairs."""

    def store(self, slot, real):
        self.buffer[4 * np.int64(real.state) + np.int64(real.action)] = 1

    def recall(self, slot):
        stream = self.buffer[-2:].view(np.uint64)
        cell, action = below(stream, len(self.goals)), below(stream, 4)
        while self.buffer[4 * cell : 4 * cell + 4].sum() == 0:
            cell = below(stream, len(self.goals))
        while not self.buffer[4 * cell + action]:
            action = below(stream, 4)
        return self.step_forward(cell, action)[0]


learn_uncached = numba.njit(learn)


# Steps in episodes 2, 3, 5 and 10 over 30 runs of the public code for Sutton and Barto's book.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("budget", "reference"),
    [
        (0, [(743, 262), (506, 136), (294, 106), (146, 37)]),
        (5, [(149, 23), (61, 14), (24, 4), (17, 1)]),
        (50, [(38, 4), (18, 1), (17, 1), (19, 3)]),
    ],
)
def test_the_textbook_experiment_is_matched(budget, reference):
    rules = Rules(Planner.REPLAY, 0, 0.1, budget=budget, discount=0.95, epsilon_start=0.1)
    episodes = []
    for seed in range(30):
        grid, rewards = TextbookGrid(*new_grid(maze.load("dyna"))), np.zeros(20_000)
        acting, planning = new_stream(seed, Purpose.ACTING), new_stream(seed, Purpose.PLANNING)
        grid.buffer[-2:] = new_stream(seed, Purpose.PLANNING, 1).view(np.uint32)
        learn_uncached(grid, rules, 0, rewards, acting, planning)
        episodes.append(np.diff(np.flatnonzero(rewards))[[0, 1, 3, 8]])
    for steps, (mean, margin) in zip(np.transpose(episodes), reference, strict=True):
        assert_matches(steps, mean, margin, 30)
