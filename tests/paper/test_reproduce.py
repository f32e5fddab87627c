import math
import re
import shutil

import pytest
from sweep_support import read_csv, returns, write_log, write_run

from dmve.analysis.statistics import Interval
from dmve.cli import main
from dmve.commands import reproduce
from dmve.paper import figures
from dmve.paper.claims import Claim, claims
from dmve.paper.experiments import FINGER, HOPPER, WALKER, Arm


@pytest.fixture(autouse=True)
def no_provenance(monkeypatch):
    """Asking git for each of many made-up runs would take most of these tests' time."""
    monkeypatch.setattr("dmve.storage.rundir.provenance", lambda *_: {})


def plan(root, *flags):
    return reproduce.plan(reproduce._parser().parse_args(["--logdir", str(root), *flags]))


def fill(study, score):
    for arm, jobs in study.jobs.items():
        for job in jobs:
            steps, seed = job.config.steps, job.config.seed
            rows = returns((steps // 2, 0), (steps, score(arm) + seed))
            rows.append({"step": steps, "horizon_mean": arm.top_k + 2.9 + seed / 100})
            write_run(job.folder, job.config, rows)


def test_a_dry_run_lists_the_120_runs_and_makes_nothing(tmp_path, capsys):
    assert main(["reproduce", "--logdir", str(tmp_path / "logs"), "--dry_run"]) == 0
    _, *runs, summary = capsys.readouterr().out.splitlines()
    assert len(set(runs)) == len(runs) == 120 and not list(tmp_path.iterdir())
    assert re.match(r"120 runs, 120 to train: about [\d.,]+ days and 6\d\d.\d GB", summary)


@pytest.mark.parametrize(
    ("flags", "count"),
    [
        ("--figures 1", 25),
        ("--figures 3 4", 60),
        ("--figures 5 6 --seeds 7", 9),
        ("--configs debug --seeds 0 1", 48),
        ("--task Hopper-Hop --method dmve dreamer", 10),
        ("--horizon 30", 10),
        ("--extras planet dmve_lambda", 160),
    ],
)
def test_narrowing(tmp_path, flags, count):
    assert len({job.folder for job in plan(tmp_path, *flags.split()).all_jobs}) == count


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--figures 2", "invalid choice"),
        ("--task cheetah_run", "Choose among"),
        ("--batch_size 4 8", "one value"),
        ("--seeds -1", "seed must be"),
        ("--plot_only", "None of these runs"),
    ],
)
def test_bad_flags(tmp_path, capsys, flags, message):
    assert main(["reproduce", "--logdir", str(tmp_path), *flags.split()]) == 1
    assert message in capsys.readouterr().err


def test_the_verdict_follows_the_interval():
    intervals = [(2, 1, 3), (-2, -3, -1), (2, -1, 5), (0, 0, 0), (9, math.nan, math.nan)]
    verdicts = [Claim("", Interval(*interval)).verdict for interval in intervals]
    assert verdicts == ["supported", "contradicted", "undecided", "undecided", "undecided"]
    assert Claim("", None).verdict == "no verdict"


@pytest.mark.parametrize(("dreamer", "verdict"), [(2, "no verdict"), (200, "supported")])
def test_only_agents_that_have_learned_support_a_claim(tmp_path, dreamer, verdict):
    study = plan(tmp_path, "--figures", "3", "--task", "walker_run", "--method", "dmve", "dreamer")
    fill(study, lambda arm: dreamer + 20 * (arm.method == "dmve"))
    assert {claim.verdict for claim in claims(study) if claim.difference} == {verdict}


def test_scores_use_the_stated_window_of_finished_runs(tmp_path):
    study = plan(tmp_path, "--figures", "1", "--horizon", "15", "--seeds", "0", "1")
    done, halted = study.all_jobs
    rows = returns((1_900_000, 999), (1_905_000, 10), (2_000_000, 20), (2_005_000, 999))
    write_run(done.folder, done.config, rows)
    write_run(halted.folder, halted.config, rows[:2], finished=False)
    assert study.scores(Arm(WALKER, "dreamer")) == {0: 15}
    assert study.caveat == "PARTIAL: 1 of 25 runs finished."


def test_only_the_whole_experiment_goes_without_a_caveat(tmp_path):
    fill(plan(tmp_path, "--figures", "1"), lambda arm: 1)
    assert plan(tmp_path, "--figures", "1", "--log_images", "False").caveat == ""
    shorter = plan(tmp_path, "--figures", "1", "--steps", "1e6")
    assert shorter.caveat == "SHRUNKEN, not the paper's settings: steps 1000000."
    write_log(shorter.all_jobs[0].folder, returns((2_000_000, math.nan)))
    assert plan(tmp_path, "--figures", "1").caveat == "PARTIAL: 24 of 25 runs finished."


@pytest.mark.slow
def test_claims_figures_and_report_of_a_made_up_study(tmp_path, monkeypatch):
    def score(arm):
        if arm.method == "dmve":
            return {FINGER: 600, HOPPER: 400}.get(arm.task, 500) - 50 * (arm.horizon == 30)
        return 700 if arm.method == "mve_li" else 500 - 200 * (arm.horizon == 30)

    flags = ["--seeds", "0", "2", "--weight_decay_pattern", "<b>"]
    study = plan(tmp_path, *flags)
    fill(study, score)
    judged = [(round(claim.difference.mean), claim.verdict[0]) for claim in claims(study)]
    assert judged == [
        *[(100, "s"), (-100, "c"), (0, "u"), (0, "u")],
        *[(200, "s"), (200, "s"), (-200, "c"), (-200, "c")],
        (150, "s"),
        *[(4, "s"), (2, "s"), (0, "u"), (-2, "c"), (-4, "c")],
    ]

    drawn, save = {}, figures.style.save
    monkeypatch.setattr(figures.style, "save", lambda f, s: save(drawn.setdefault(s.name, f), s))
    out = tmp_path / "out"
    assert main(["reproduce", "--logdir", str(tmp_path), "--outdir", str(out), *flags]) == 0
    assert sorted(path.stem for path in out.glob("*.pdf")) == [f"figure{n}" for n in "13456"]
    assert all("PARTIAL: 48 of 120" in figure.get_suptitle() for figure in drawn.values())
    levels = [[line.get_ydata()[0] for line in axes.lines[2:]] for axes in drawn["figure3"].axes]
    assert levels == [[985.7, 129.4, 700], [242, 0.5], [], [567.2, 191.8]]
    assert len(read_csv(out / "scores.csv")) == 48

    page = (out / "report.html").read_text("utf-8")
    assert page.count("data:image/png") == 5 and "http" not in re.sub(r"base64,\S+", "", page)
    assert "601.0 ± 1.0 (2)" in page and "after step 1,900,000" in page
    assert "weight_decay_pattern &lt;b&gt;" in page and "pattern <b>" not in page


@pytest.mark.parametrize(("scores", "learned"), [((950, 540), True), ((950, 10), False)])
def test_seeds_far_apart_have_learned_if_each_has(tmp_path, scores, learned):
    flags = "--figures", "1", "--horizon", "15", "--seeds"
    for seed, score in enumerate(scores):
        fill(plan(tmp_path, *flags, str(seed)), lambda arm, score=score: score)
    study = plan(tmp_path, *flags, "0", "1")
    assert study.has_learned(*study.jobs) == learned


def test_finished_curves_stand_in_for_lost_folders(tmp_path, capsys):
    logs, curves = tmp_path / "logs", tmp_path / "paper.csv"
    flags = ["--figures", "6", "--top_k", "1", "3", "--configs", "cpu", "--obs", "state"]
    flags += ["--curves", str(curves)]

    def command(*more):
        return main(["reproduce", "--logdir", str(logs), "--outdir", str(tmp_path), *flags, *more])

    def findings(study):
        return [(study.scores(arm), study.selected_horizons(arm)) for arm in study.jobs]

    for seed in "01":
        fill(plan(logs, *flags, "--seeds", seed), lambda arm: 100 * arm.top_k)
        assert command("--seeds", seed) == 0
        shutil.rmtree(logs)
    study = plan(logs, *flags, "--seeds", "0", "1")
    assert findings(study) == [
        ({0: 100, 1: 101}, {0: 3.9, 1: 3.91}),
        ({0: 300, 1: 301}, {0: 5.9, 1: 5.91}),
    ]
    assert "the cpu preset, steps 200000, obs state." in study.caveat
    assert sum(row["command"].startswith("python train.py") for row in read_csv(curves)) == 4

    capsys.readouterr()
    assert command("--dry_run") == 0 and "6 runs, 6 to train" in capsys.readouterr().out
    assert command("--dry_run", "--steps", "3e5") == 0 and "10 to train" in capsys.readouterr().out
    assert command("--seeds", "0", "1") == 0 and not logs.exists()

    assert command("--plot_only") == 0 and "Note" not in capsys.readouterr().err
    assert command("--plot_only", "--steps", "1.99e5") == 0
    assert "4 run(s) went past --steps 199000" in capsys.readouterr().err
    assert command("--plot_only", "--curves", "misspelt.csv") == 1
    assert "or misspelt.csv" in capsys.readouterr().err

    # As if the preset had been edited since.
    curves.write_text(re.sub(r",s[0-9a-f]{8}\n", ",s00000000\n", curves.read_text()))
    assert command("--dry_run") == 1 and "with other settings" in capsys.readouterr().err
