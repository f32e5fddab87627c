import csv
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from dmve.cli import main
from dmve.dyna import cache, options, study
from dmve.dyna.study import Outcome, Study, Trial
from dmve.dyna.workers import Workers


def dyna(line, outdir):
    return main(["dyna", *line.split(), "--outdir", str(outdir)])


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def python(code):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, "-c", code], cwd=root, capture_output=True, text=True)


def test_settings_are_chosen_on_seeds_that_are_not_reported():
    def run(trial, seed):
        """Reported seeds would favour the opposite choices."""
        merit = trial.length - abs(trial.step_size - trial.length)
        return Outcome(merit if seed >= study.FIRST_TUNING_SEED else seed - merit)

    trials = [Trial("forward", 5, length, size) for length in (2, 4) for size in range(8)]
    results = study.conduct(Study(trials, {5: 3}, run), Workers(2))
    assert list(results.reported) == [Trial("forward", 5, 2, 2), Trial("forward", 5, 4, 4)]
    assert results.best == [Trial("forward", 5, 4, 4)]
    assert results.scores(results.best[0]) == [-4, -3, -2]
    assert sorted(len(results.tuning[trial]) for trial in trials[:8]) == [1] * 4 + [2, 2, 4, 4]


def test_a_grid_study_writes_a_row_per_run_whatever_the_cores(tmp_path, capsys):
    line = "gridworld --sides 4,6 --agents q bidirectional --lengths 10 2 --step-sizes 0.5 0.1"
    for workers in 1, 3:
        assert (
            dyna(f"{line} --seeds 3 --steps 2000 --workers {workers}", tmp_path / f"{workers}") == 0
        )
    runs = rows(tmp_path / "1/runs.csv")
    assert runs == rows(tmp_path / "3/runs.csv")
    assert list(runs[0]) == ["agent", "side", "length", "step_size", "seed", "score"]
    assert [(run["side"], run["agent"], run["length"], run["seed"]) for run in runs] == [
        (side, *agent, seed)
        for side in "46"
        for agent in [("q", "0"), ("bidirectional", "2"), ("bidirectional", "10")]
        for seed in "012"
    ]
    scores = [int(run["score"]) for run in runs[:3]]
    assert len(set(scores)) > 1
    assert float(rows(tmp_path / "1/summary.csv")[0]["mean"]) == pytest.approx(sum(scores) / 3)
    assert (tmp_path / "1/dyna-gridworld.png").read_bytes().startswith(b"\x89PNG")
    assert "lead of bidirectional" in capsys.readouterr().out


def test_open_rules_reach_the_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("dmve.dyna.figures.draw", lambda *_: None)
    (tmp_path / "maze.txt").write_text("......G\n.##....\nS......\n")

    def scores(flags):
        line = f"gridworld --maze {tmp_path}/maze.txt --lengths 4 --step_sizes 0.5 --steps 3000"
        assert dyna(f"{line} --seeds 4 --agents {flags}", tmp_path) == 0
        return tuple(run["score"] for run in rows(tmp_path / "runs.csv"))

    changes = ["", "--model learned", "--predecessor last", "--zero_share 1"]
    results = [scores(f"bidirectional {flags}") for flags in changes]
    assert len(set(results)) == 4
    assert scores("bidirectional_1") == results[-1]


@pytest.mark.slow
def test_a_cartpole_study_is_the_same_whatever_the_cores(tmp_path, monkeypatch):
    line = "cartpole --agents Q Dyna_Q_F Dyna_Q_FB_DE --lengths 4 --seeds 2 --steps 1000"
    for workers in 1, 3:
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / f"cache{workers}"))
        brief = f"--dqn_updates 2000 --model_batches 100 --kappas 1 --workers {workers}"
        assert dyna(f"{line} {brief}", tmp_path / f"{workers}") == 0
    for name in "runs.csv", "curves.csv", "tuning.csv":
        assert rows(tmp_path / "1" / name) == rows(tmp_path / "3" / name)
    runs = rows(tmp_path / "1/runs.csv")
    assert [run["agent"] for run in runs[::2]] == ["q", "forward", "bidirectional_de"]
    curve = [float(point["score"]) for point in rows(tmp_path / "1/curves.csv")[:2]]
    assert float(runs[0]["score"]) == pytest.approx(sum(curve) / 2)
    assert (tmp_path / "1/dyna-cartpole.png").exists()


def test_the_whole_grid_is_behind_a_flag():
    reduced, full = options.parse(["cartpole"]), options.parse(["cartpole", "--full-grid"])
    assert (reduced.step_sizes, reduced.kappas, reduced.bins) == (
        [1e-3, 1e-4],
        [2**-6, 2**-8],
        [10],
    )
    assert (len(full.step_sizes), len(full.kappas), len(full.bins)) == (4, 5, 5)
    assert options.parse(["cartpole", "--full_grid", "--bins", "7"]).bins == [7]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("gridworld --agents bakward", "Nearest: backward"),
        ("gridworld --agents forward_de", "no agent 'forward_de'"),
        ("gridworld --sides 1", "from 2 to 500"),
        ("gridworld --lengths 21", "from 1 to 20"),
        ("gridworld --step_sizes nan", "a number from 1e-09 to 1, not 'nan'"),
        ("gridworld --step-size 0.5", "Nearest: --step_sizes"),
        ("cartpole --steps 7.5e2", "multiple of 500"),
        ("gridworld --seeds 0", "from 1 to"),
        ("gridworld --seeds 100000", "limit of 500,000 runs"),
        ("gridworld --maze dyna --sides 5", "Give one of them"),
        ("gridworld --maze absent.txt", "no maze file absent.txt"),
        ("pendulum", "invalid choice"),
    ],
)
def test_bad_flags_are_explained(line, message, tmp_path, capsys):
    assert dyna(line, tmp_path) == 1
    assert message in capsys.readouterr().err


def test_a_missing_numba_names_the_extra():
    hide = "import sys; sys.modules['numba'] = None"
    result = python(f"{hide}; from dmve.cli import main; sys.exit(main(['dyna', 'gridworld']))")
    assert result.returncode == 1
    assert "pip install numba" in result.stderr
    assert "Traceback" not in result.stderr


def test_help_needs_no_numba_and_the_study_no_tensorflow():
    result = python(
        "import sys, dmve.commands.dyna; assert 'numba' not in sys.modules; "
        "import dmve.dyna.designs, dmve.dyna.figures, dmve.dyna.tables; "
        "assert 'tensorflow' not in sys.modules"
    )
    assert result.returncode == 0, result.stderr


def test_the_cache_follows_the_code(tmp_path, monkeypatch):
    before = cache.cache_folder()
    copy = shutil.copytree(Path(cache.__file__).parent, tmp_path / "dyna")
    monkeypatch.setattr(cache, "__file__", str(copy / "cache.py"))
    assert cache.cache_folder() == before
    (copy / "physics.py").write_text((copy / "physics.py").read_text().replace("9.8", "1.6"))
    assert cache.cache_folder() != before
