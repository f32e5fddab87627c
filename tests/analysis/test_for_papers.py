"""Other projects' tables, the look of a figure, and scores across tasks."""

import csv

import numpy as np
import pytest
from scipy import stats

from dmve import cli
from dmve.analysis import style
from dmve.analysis.labels import method_title, task_title
from dmve.analysis.statistics import improvement_interval, interval_margins

SCORES = {"dmve": {"a": (1, 2), "b": (3, 100)}, "my_$idea": {"a": (2, 5), "b": (0, 4), "c": (7,)}}


@pytest.fixture
def plot(tmp_path, monkeypatch):
    """Returns the figure, and the rows of curves.csv."""

    def run(files, *flags, status=0):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        figures = []
        monkeypatch.setattr(style, "save", lambda figure, _: figures.append(figure))
        (out := tmp_path / "out").mkdir(exist_ok=True)
        inputs = [str(tmp_path / name) for name in files]
        assert cli.main(["plot", "--indir", *inputs, "--outdir", str(out), *flags]) == status
        return status or (
            figures[0],
            [*csv.reader((out / "curves.csv").read_text().splitlines())][1:],
        )

    return run


def study():
    rows = [
        f"{task},{method},{seed},10,{score}"
        for method, tasks in SCORES.items()
        for task, scores in tasks.items()
        for seed, score in enumerate(scores)
    ]
    return {"study.csv": "\n".join(["task,method,seed,step,return", *rows])}


def test_the_forms_of_drqv2_and_tdmpc2(plot):
    drq = ",agent,task,seed,frame,episode_reward,hour\n"
    drq += "0,A,walker_run,1,500,4,0.5\n1,A,walker_run,2,500,8,0.5"
    files = {"a.csv": drq, "tdmpc2/walker-run.csv": "step,reward,seed\n900,1,1\n900,5,2"}
    figure, rows = plot(files)
    assert [row[1:4] for row in rows] == [["A", "500", "6"], ["tdmpc2", "900", "3"]]
    assert [axes.get_title() for axes in figure.axes] == ["Walker Run"]
    assert [text.get_text() for text in figure.legends[0].texts] == ["A", "TD-MPC2"]
    assert plot({"a.csv": drq}, "--xaxis", "time")[1][0][2] == "0.5"


def test_tasks_under_another_heading_are_not_merged(plot, capsys):
    plot({"a.csv": "env,seed,step,return\nhop,1,5,1\nrun,1,5,9"}, status=1)
    assert "has text in 'env'" in capsys.readouterr().err


def test_readable_names():
    tasks = "dmc_walker_run", "gym_lab:Arm-v2", "atari_ms_pacman", "delay_1.5"
    assert [*map(task_title, tasks)] == ["Walker Run", "Arm-v2", "Ms Pacman", "delay_1.5"]
    methods = "mve_li-cpu-horizon30", "dreamer (a.json)", "my-idea"
    assert [*map(method_title, methods)] == [
        "MVE-LI, cpu, horizon30",
        "Dreamer (a.json)",
        "my-idea",
    ]


def test_the_look_can_be_set(plot, capsys):
    flags = ["--order", "my_$idea", "--labels", "dmve=Ours, H=5", "--titles", "b=Hard"]
    figure, _ = plot(study(), *flags, "--colors", "dmve=teal", "--size", "2", "1", "--band", "none")
    assert [text.get_text() for text in figure.legends[0].texts] == ["my_$idea", "Ours, H=5"]
    assert [axes.get_title() for axes in figure.axes] == ["Hard", "A", "C"]
    assert figure.axes[0].lines[0].get_color() == "#008080" and figure.get_figwidth() == 6
    assert not figure.axes[0].collections
    for wrong, message in (("--colors dmve=tael", "no colour"), ("--labels dmev=x", "dmve")):
        plot(study(), *wrong.split(), status=1)
        assert message in capsys.readouterr().err


def test_other_methods_avoid_a_chosen_colour(plot):
    def colours(*flags):
        figure, _ = plot(study(), *flags)
        return [line.get_color() for line in figure.legends[0].get_lines()]

    ours, theirs = colours()
    for flag, place, colour in (f"dmve={theirs}", 0, theirs), (f"my_$idea={ours}", 1, ours):
        found = colours("--colors", flag.lower())
        assert found[place] == colour != found[1 - place]


def test_a_plot_replaces_its_own_table_and_never_the_users(plot, tmp_path, capsys):
    plot(study(), "--xaxis", "return")
    plot(study())
    (text,) = study().values()
    plot({"out/curves.csv": text}, status=1)
    assert "another --outdir" in capsys.readouterr().err
    assert (tmp_path / "out" / "curves.csv").read_text() == text


def test_smoothing_keeps_a_line_and_flattens_a_spike(plot):
    points = (f"t,m,0,{x},{2 * x + 30 * (x == 4)}" for x in range(9))
    _, rows = plot({"a.csv": "\n".join(["task,method,seed,step,return", *points])}, "--smooth", "2")
    assert [float(row[3]) for row in rows] == [0, 2, 4, 16, 18, 20, 12, 14, 16]


def test_the_band_of_an_interval_is_students():
    seeds = np.array([1.0, 2, 6])
    _, high = stats.t.interval(0.95, 2, 0, stats.sem(seeds))
    assert interval_margins(np.array([seeds.std(), 0]), np.array([3, 1])) == pytest.approx(
        [high, 0]
    )


def test_the_probability_of_improvement_is_mann_and_whitneys():
    ours, theirs = np.random.default_rng(0).integers(5, size=(2, 3, 6))
    mean, low, high = improvement_interval(ours, theirs)
    assert mean == pytest.approx(stats.mannwhitneyu(ours, theirs, axis=1).statistic.mean() / 36)
    assert 0 < low < mean < high < 1


def test_tables_across_tasks(plot, tmp_path):
    plot(study(), "--score", "10", "10")
    lines = (tmp_path / "out/scores.md").read_text().splitlines()
    assert lines[0] == r"| Task | DMVE | my\_\$idea |" and lines[4] == "| C | - | 7.00 (1) |"
    assert lines[2] == "| A | 1.50 ± 6.35 (2) | 3.50 ± 19.06 (2) |"
    assert lines[5].startswith("| IQM, 2 tasks | 2.50 [") and "| 3.00 [" in lines[5]
    assert lines[6].startswith("| P(beats DMVE) | - | 0.56 [")
    assert r"Task & DMVE & my\_\$idea \\" in (tmp_path / "out/scores.tex").read_text()


def test_points_out_of_view_set_neither_the_scale_nor_the_markers(plot):
    rows = "".join(f"walker_run,sac,1,{100 * n},{10 * n}\n" for n in range(40))
    figure, curves = plot({"a.csv": "task,method,seed,step,return\n" + rows}, "--xlim", "0", "150")
    (axes,), (line,) = figure.axes, figure.axes[0].lines
    assert list(line.get_xdata()) == [0, 100, 200] and line.get_marker() == "o"
    assert axes.get_xlim() == (0, 150) and axes.get_ylim()[1] < 25 and len(curves) == 40
