import gzip
import json
import math
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from run_support import WALK, train_in_numpy
from sweep_support import read_csv, returns, write_log, write_run

from dmve.analysis import drawing
from dmve.analysis.curves import Curve, automatic_width, pool
from dmve.analysis.readers import text
from dmve.analysis.runs import Run
from dmve.cli import main
from dmve.commands import plot
from dmve.config.flags import settings_parser
from dmve.config.settling import settle
from dmve.config.stacking import resolve
from dmve.storage.rundir import RunDir

TABLE = "task,method,seed,step,test/return\nwalker_run,sac,0,10,1.5\nwalker_run,sac,1,10,2.5\n"


@pytest.fixture
def curves(tmp_path, monkeypatch):
    """Runs `plot` but for the drawing, and returns {method: [(x, mean, std, seeds), ...]}."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plot, "_figure", lambda *_: None)
    monkeypatch.setattr("dmve.analysis.style.save", lambda *_: None)

    def run(*arguments):
        assert main(["plot", "--outdir", "out", "--indir", *arguments]) == 0
        result = {}
        for row in read_csv(tmp_path / "out/curves.csv"):
            _, method, *numbers = row.values()
            result.setdefault(method, []).append(tuple(map(float, numbers)))
        return result

    return run


def made_up(xs, ys):
    return Run("t", "m", "0", Path(), np.array(xs, float), np.array(ys, float))


def published(path, xs, ys, method="dreamer"):
    entry = {"task": "dmc_walker_run", "method": method, "seed": "0", "xs": xs, "ys": ys}
    data = json.dumps([entry]).encode()
    path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def test_a_bin_stands_at_the_mean_of_its_steps_and_weighs_seeds_equally(tmp_path, curves):
    write_log(tmp_path / "logs/t/m/0", returns((1, 0), (4, 0), (10, 3), (11, 7)))
    write_log(tmp_path / "logs/t/m/1", returns((9, 5)))
    assert curves("logs", "--bins", "10") == {"m": [(7, 3, 2, 2), (11, 7, 0, 1)]}


def test_a_point_on_a_fractional_edge_stays_in_its_bin():
    assert pool([made_up([1.9, 2.1, 2.11], [0, 0, 0])], 0.3).xs == pytest.approx([2, 2.11])


POINTS = st.lists(st.tuples(st.integers(0, 10**7), st.floats(-1e6, 1e6)), min_size=1, max_size=30)


@given(st.lists(POINTS, min_size=1, max_size=4), st.none() | st.integers(0, 10**8))
def test_a_curve_never_leaves_the_range_of_its_data(seeds, width):
    runs = [made_up(*zip(*sorted(points), strict=True)) for points in seeds]
    curve = pool(runs, automatic_width(runs) if width is None else width)
    xs, ys = np.concatenate(seeds).T
    assert xs.min() <= curve.xs.min() and curve.xs.max() <= xs.max()
    assert ys.min() <= curve.mean.min() and curve.mean.max() <= ys.max()
    assert (np.diff(curve.xs) > 0).all() and curve.seeds.max() <= len(seeds)


def test_seeds_are_binned_by_default_only_if_their_steps_differ(tmp_path, curves):
    write_log(tmp_path / "logs/t/m/0", returns((9, 1), (19, 3)))
    write_log(tmp_path / "logs/t/m/1", returns((9, 3)))
    assert curves("logs") == {"m": [(9, 2, 1, 2), (19, 3, 0, 1)]}
    write_log(tmp_path / "logs/t/m/1", returns((8, 3), (18, 5)))
    assert curves("logs") == {"m": [(8.5, 2, 1, 2), (18.5, 4, 1, 2)]}


@pytest.mark.parametrize("name", ["scores.json", "scores.json.gz"])
def test_a_curve_is_the_same_whatever_is_drawn_beside_it(tmp_path, curves, capsys, name):
    published(tmp_path / name, [5, 105, 205], [5, 60, 160])
    write_log(tmp_path / "logs/walker-run/ours/0", returns(*((s, s) for s in range(5, 206, 10))))
    result = curves("logs", name)
    assert result["dreamer"] == [(5, 5, 0, 1), (105, 60, 0, 1), (205, 160, 0, 1)]
    assert "lags by 50" in capsys.readouterr().err
    assert result["ours"] == curves("logs")["ours"] == [(s, s, 0, 1) for s in range(5, 206, 10)]


def test_published_episodes_that_are_not_binned_get_bins(tmp_path, curves):
    """Episodes of parallel environments end in bursts, which also lie on a grid."""
    published(tmp_path / "scores.json", [2, 4, 6, 18, 20], [1, 2, 3, None, 5])
    assert curves("scores.json", "--bins", "10") == {"dreamer": [(4, 2, 0, 1), (20, 5, 0, 1)]}


def test_bursts_of_single_episodes_are_averaged(tmp_path, curves):
    xs = [16_000 * burst + 4 * episode for burst in range(1, 63) for episode in range(16)]
    published(tmp_path / "scores.json", xs, [1000 * (n % 2) for n in range(len(xs))])
    assert all(450 < mean < 550 for _, mean, *_ in curves("scores.json")["dreamer"])


def test_a_seed_that_ends_within_an_interval_of_the_window_is_scored(tmp_path, curves, capsys):
    xs = [16_000 * burst + 4 * episode for burst in range(1, 63) for episode in range(16)]
    published(tmp_path / "scores.json", xs, [7] * len(xs))
    curves("scores.json", "--score", "9e5", "1e6")
    assert "0: 7.00" in capsys.readouterr().out


def test_tasks_that_differ_in_a_sign_or_a_point_stay_apart(tmp_path, curves):
    scores = {"lag_0.5": 1, "lag_05": 2, "tilt+3": 3, "tilt-3": 4}
    lines = (f"{task},m,0,10,{score}\n" for task, score in scores.items())
    (tmp_path / "a.csv").write_text("task,method,seed,step,return\n" + "".join(lines))
    curves("a.csv")
    assert {r["task"]: int(r["mean"]) for r in read_csv(tmp_path / "out/curves.csv")} == scores


@pytest.mark.parametrize("copy", ["0.bak", "0 (copy)", "backup"])
def test_a_backup_is_no_second_seed(tmp_path, curves, capsys, copy):
    folder = tmp_path / "logs/dmc_walker_walk/dmve/0"
    write_run(folder, resolve(), returns((10, 1)))
    shutil.copytree(folder, folder.with_name(copy))
    write_log(folder, returns((10, 1), (20, 2)))
    assert curves("logs") == {"dmve": [(10, 1, 0, 1), (20, 2, 0, 1)]}
    assert f"{copy} repeats it" in capsys.readouterr().err


def test_one_method_on_different_tasks_in_two_files_has_one_name(tmp_path, curves):
    (tmp_path / "a.csv").write_text(TABLE)
    (tmp_path / "b.csv").write_text(TABLE.replace("walker", "cheetah"))
    assert list(curves("a.csv", "b.csv")) == ["sac"]


def test_seeds_from_before_a_setting_pool_with_later_ones(tmp_path, curves):
    for seed in (0, 1):
        folder = tmp_path / f"logs/dmc_walker_walk/dmve/{seed}"
        write_run(folder, resolve(seed=seed), returns((10, 2 * seed)))
    settings = folder / "config.yaml"
    settings.write_text(re.sub(r"(?m)^(kl_share|zero_heads):.*\n", "", settings.read_text()))
    assert curves("logs") == {"dmve": [(10, 1, 1, 2)]}


def test_seeds_trained_by_differing_code_are_pointed_out(tmp_path, curves, capsys):
    for seed in (0, 1):
        folder = tmp_path / f"logs/dmc_walker_walk/dmve/{seed}"
        write_run(folder, resolve(seed=seed), returns((10, seed)))
    record = folder / "run.json"
    record.write_text(re.sub(r'("dmve.agent": )"\w+"', r'\1"0"', record.read_text()))
    curves("logs")
    assert "differing code, in dmve.agent" in capsys.readouterr().err


def test_sources_are_never_pooled(tmp_path, curves):
    write_log(tmp_path / "old/dmc_walker_run/dreamer/0", returns((10, 1)))
    write_log(tmp_path / "new/dmc_walker_run/dreamer/1", returns((10, 2)))
    published(tmp_path / "paper.json", [10], [3])
    assert curves("old", "new", "paper.json") == {
        "dreamer (old)": [(10, 1, 0, 1)],
        "dreamer (new)": [(10, 2, 0, 1)],
        "dreamer (paper.json)": [(10, 3, 0, 1)],
    }


def test_settings_are_never_pooled_unless_they_leave_results_alone(tmp_path, curves):
    for seed, options in enumerate([{}, {"steps": 50, "log_images": False}, {"horizon": 30}]):
        config = resolve(seed=seed, **options)
        write_run(tmp_path / f"logs/{config.task}/dmve/{seed}", config, returns((10, 2 * seed)))
    assert curves("logs") == {
        "dmve (horizon=15)": [(10, 1, 1, 2)],
        "dmve (horizon=30)": [(10, 4, 0, 1)],
    }


def test_a_run_without_settings_leaves_the_others_names_alone(tmp_path, curves):
    task = tmp_path / "logs/dmc_walker_walk"
    write_run(task / "dmve/0", resolve(), returns((10, 1)))
    (task / "dmve/1").mkdir()
    (task / "dmve/1/train.log").touch()
    assert curves("logs") == {"dmve": [(10, 1, 0, 1)]}
    write_log(task / "dmve/2", returns((10, 2)))
    assert curves("logs") == {"dmve": [(10, 1, 0, 1)], "dmve (no config.yaml)": [(10, 2, 0, 1)]}
    write_run(task / "dmve/3", resolve(seed=3, horizon=30), returns((10, 3)))
    (tmp_path / "a.csv").write_text(TABLE.replace("run,sac", "walk,dmve"))
    assert {"dmve (a.csv)", "dmve (logs, horizon=30)"} < curves("logs", "a.csv").keys()


def test_a_long_label_is_wrapped_inside_the_figure():
    curve = Curve("t", "m", ", ".join(f"setting{n}=1" for n in range(70)), *[np.ones(1)] * 4)
    panel = drawing.Panel("t", "y", [curve])
    figure = drawing.draw([panel], drawing.method_looks([curve]), "x")
    figure.draw_without_rendering()
    legend = figure.legends[0].get_window_extent()
    assert figure.get_figwidth() < 7 and legend.width < figure.bbox.width


def test_single_folders_pool_and_count_once(tmp_path, curves):
    write_log(tmp_path / "logs/t/m/0", returns((10, 1)))
    write_log(tmp_path / "logs/t/m/1", returns((10, 3)))
    assert curves("logs/t/m/0") == {"m": [(10, 1, 0, 1)]}
    assert curves("logs/t/m/0", "logs/t/m/1/metrics.jsonl", "logs") == {"m": [(10, 2, 1, 2)]}


def test_a_run_in_any_folder_is_named_by_its_settings(tmp_path, curves):
    write_run(tmp_path / "try", resolve(method="mve_li"), returns((10, 1)))
    assert curves("try", "--tasks", "walker_walk") == {"mve_li": [(10, 1, 0, 1)]}


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ([*returns((10, 1), (20, 2)), '{"step": 30, "test/return": 3'], "half-written"),
        ([*returns((10, 1)), '{"step": 20, "test/ret', *returns((20, 2))], ""),
        (returns((10, 1), (15, math.nan), (17, None), (20, 2), (30, math.inf)), "3 of 5"),
        (returns((10, 1), (20, 9), (30, 9), (20, 2)), "backward"),
        (returns((10, 0), (10, 2), (20, 2)), ""),
        # Upstream's rows of different kinds count steps differently, without any resume.
        ([*returns((10, 1), (20, 2)), {"step": 15, "train/return": 9}], ""),
    ],
)
def test_messy_logs(tmp_path, curves, capsys, rows, note):
    write_log(tmp_path / "logs/t/m/0", rows)
    assert curves("logs") == {"m": [(10, 1, 0, 1), (20, 2, 0, 1)]}
    assert note in capsys.readouterr().err


def test_no_seed_is_dropped_silently(tmp_path, curves, capsys):
    write_log(tmp_path / "logs/t/m/0", returns((10, 1), (20, 1)))
    write_log(tmp_path / "logs/t/m/1", returns((10, 1)))
    write_log(tmp_path / "logs/t/m/2", [])
    (tmp_path / "logs/t/m/3").mkdir()
    write_log(tmp_path / "logs/t/m/4", returns((10, math.nan)))
    write_log(tmp_path / "logs/t/m/5", [{"step": 10, "train/return": 1}])
    assert curves("logs") == {"m": [(10, 1, 0, 2), (20, 1, 0, 1)]}
    notes = capsys.readouterr().err
    for note in ("seed 1: stops short", "seed 2 3: left out", "seed 4: left out", "seed 5: left"):
        assert note in notes


def test_wall_time_from_our_clock_and_from_upstreams_fps(tmp_path, curves):
    write_log(tmp_path / "logs/t/ours/0", [{"step": 10, "loss": 4, "time/elapsed": 5400}])
    rows = [{"step": 3600, "fps": 1}, {"step": 10800, "fps": 4}, {"step": 10800, "loss": 5}]
    write_log(tmp_path / "logs/t/upstream/0", rows)
    result = curves("logs", "--xaxis", "time", "--yaxis", "loss")
    assert result == {"ours": [(1.5, 4, 0, 1)], "upstream": [(1.5, 5, 0, 1)]}


def test_filters(tmp_path, curves):
    for task, value in (("dmc_cup_catch", 1), ("dmc_walker_run", 2)):
        for method in ("a", "ab"):
            write_log(tmp_path / "logs" / task / method / "0", returns((10, value)))
    assert curves("logs", "--tasks", "Ball-In-Cup Catch", "--methods", "^a$") == {
        "a": [(10, 1, 0, 1)]
    }


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t"),
        TABLE.replace("sac,1", "SAC,1"),
        "My results\n\n" + TABLE.replace("\n", "\n,,,,\n"),
        "Seed, Return, Step, Task, Method\n1, 2.5, 1e1, Walker Run, sac\n0,1.5,10,walker_run,sac",
    ],
)
def test_tables_as_people_save_them(tmp_path, curves, table):
    (tmp_path / "table.csv").write_bytes(table.encode())
    assert curves("table.csv") == {"sac": [(10, 2, 0.5, 2)]}


def test_a_name_stays_text_in_the_spreadsheet(tmp_path, curves):
    (tmp_path / "table.csv").write_text(TABLE.replace("sac", "=1+1"))
    assert list(curves("table.csv", "--table", "again.csv")) == ["'=1+1"]
    assert list(curves("again.csv", "--methods", r"^=1\+1$")) == ["'=1+1"]


@pytest.mark.parametrize(
    ("name", "content", "flags", "message"),
    [
        ("a.csv", TABLE.replace("1.5", "high"), [], "line 2: 'high' is not a number"),
        ("a.csv", TABLE.replace("1.5", "1,5"), [], "line 2 has more cells"),
        ("a.csv", TABLE.replace(",10,", ",10.000,"), [], "ambiguous"),
        ("a.csv", TABLE.encode("utf-16"), [], "UTF-8"),
        ("a.csv", TABLE * 100, [], "over"),
        ("a.csv", TABLE, ["--yaxis", "loss"], "no column 'loss'"),
        ("a.csv", TABLE, ["--methods", "ppo"], "Methods: sac"),
        ("a.csv", TABLE, ["--tasks", "("], "regular expression"),
        ("a.csv", TABLE, ["--bins", "nan"], "must be a number from 0"),
        ("a.csv", TABLE, ["--score", "2", "1"], "lower end first"),
        ("a.json", "[{", [], "not valid JSON"),
        ("a.json", '[{"task": "t"}]', [], "not a score file"),
        ("a.json.gz", "plain", [], "gzip"),
        ("a.xlsx", "", [], "saved as .csv"),
        ("metrics.jsonl", '{"step": 1, "loss": 1}', ["--yaxis", "los"], "Nearest: loss"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_bad_input_is_explained(tmp_path, capsys, monkeypatch, name, content, flags, message):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    out = tmp_path / "out"
    assert main(["plot", "--indir", str(tmp_path / name), "--outdir", str(out), *flags]) == 1
    assert message in capsys.readouterr().err and not out.exists()


def test_colours_stay_with_their_methods_and_series_look_different():
    def looks(*methods):
        return drawing.method_looks(Curve("t", m, m, *[np.ones(1)] * 4) for m in methods)

    crowd = looks("dmve", "dreamer", *"abcdefghijklmnopqrstuvwxyz")
    assert crowd["dreamer"] == looks("dreamer-cpu")["dreamer-cpu"] != crowd["dmve"]
    assert len(set(crowd.values())) == len(crowd)
    assert drawing.SKY not in {looks("dreamer", other)[other].colour for other in "abcdefgh"}


def test_a_methods_colour_goes_to_its_plainest_variant():
    names = ["dmve-cpu-agent_far.Far-horizon15", "dmve-cpu-horizon15"]
    looks = drawing.method_looks(Curve("task", x, x, *[np.zeros(1)] * 4) for x in names)
    assert [looks[x].colour == drawing.METHOD_COLOURS["dmve"] for x in names] == [False, True]


def test_final_scores_become_lines_on_their_own_task(tmp_path, monkeypatch):
    (tmp_path / "table.csv").write_text(TABLE)
    (tmp_path / "finals.json").write_text('{"dmc_walker_run": {"d4pg": 7}, "other": {"a3c": 9}}')
    saved = []
    monkeypatch.setattr("dmve.analysis.style.save", lambda figure, _: saved.append(figure))
    assert main(["plot", "--indir", str(tmp_path), "--outdir", str(tmp_path / "out")]) == 0
    (axes,) = saved[0].axes
    assert [line.get_ydata()[0] for line in axes.lines] == [2, 7]
    assert [text.get_text() for text in saved[0].legends[0].texts] == ["SAC", "d4pg (final)"]


def test_the_command_writes_its_figure_without_tensorflow(tmp_path):
    (tmp_path / "table.csv").write_text(TABLE.replace("sac", "_$^$"))
    arguments = ["plot", "--indir", str(tmp_path / "table.csv"), "--outdir", str(tmp_path)]
    script = f"""
import sys, dmve.cli, dmve.commands.reproduce, dmve.paper.report
assert dmve.cli.main({arguments}) == 0 and "tensorflow" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")


def test_scores_weigh_points_equally_and_leave_out_seeds_that_stop_short(tmp_path, curves, capsys):
    for seed, level in enumerate([1, 2, 6]):
        # Two episodes at step 20 count as one point, and steps 10 and 40 lie outside.
        points = (10, 99), (20, level - 4), (20, level), (30, level + 2), (40, 99)
        write_log(tmp_path / f"logs/t/b/{seed}", returns(*points))
        write_log(tmp_path / f"logs/t/c/{seed}", returns((20, level + 10), (29, level + 10)))
    write_log(tmp_path / "logs/t/a/0", returns((10, 5), (20, 5)))
    write_log(tmp_path / "logs/t/c/3", returns((10, 0), (20, 0)))
    write_log(tmp_path / "logs/t/d/0", returns((30, 4)))
    curves("logs", "--score", "20", "30")
    table = [re.split(r"  +", line.strip()) for line in capsys.readouterr().out.splitlines()[-4:]]
    # The variance is 7, and Student's t is 4.3027 with 2 degrees of freedom and 2.7764 with 4.
    assert table == [
        ["a", "-", "-", "0: incomplete"],
        ["b", "3.0 (-3.6 to 9.6)", "-", "0: 1.0, 1: 2.0, 2: 6.0"],
        [
            "c",
            "13.0 (6.4 to 19.6)",
            "+10.0 (+4.0 to +16.0)",
            "0: 11.0, 1: 12.0, 2: 16.0, 3: incomplete",
        ],
        ["d", "4.0", "+1.0", "0: 4.0"],
    ]


@pytest.mark.parametrize(
    ("values", "shown"),
    [((11295.4, 11295.9), "0: 11295.400, 1: 11295.900"), ((0, 0), "0: 0.00"), ((812.3,), "0: 812")],
)
def test_scores_show_the_digits_in_which_seeds_differ(tmp_path, curves, capsys, values, shown):
    for seed, value in enumerate(values):
        write_log(tmp_path / f"logs/t/m/{seed}", returns((10, value)))
    curves("logs", "--score", "10", "10")
    assert shown in capsys.readouterr().out


def test_a_table_of_seeds_draws_the_same_curves_and_tells_how_to_repeat_them(tmp_path, curves):
    options = WALK | dict(method="mve_li", eval_episodes=2, env_kwargs={"switch": "it's; off"})
    runs = [train_in_numpy(logdir=f"logs/{seed}", seed=seed, **options) for seed in (0, 1)]
    drawn = curves("logs", "--bins", "100", "--table", "kept/seeds.csv")["mve_li"]
    np.testing.assert_allclose(curves("kept", "--bins", "100")["mve_li"], drawn, rtol=1e-4)

    firsts = [row for row in read_csv(tmp_path / "kept/seeds.csv") if row["command"]]
    for row, run in zip(firsts, runs, strict=True):
        flags = vars(settings_parser("", "").parse_args(shlex.split(row["command"])[2:]))
        assert settle(resolve(**flags), False) == RunDir(run).config()
        assert row["hardware"] == RunDir(run).record()["starts"][0]["hardware"]
    assert main(["plot", "--indir", "logs", "--table", "kept/seeds.csv"]) == 1
