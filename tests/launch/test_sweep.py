import json
import os
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from run_support import flags, train_in_numpy
from sweep_support import returns, script_job, wait_for, write_run

from dmve.backend import cpu, nvidia
from dmve.cli import main
from dmve.config.flags import settings_parser
from dmve.config.stacking import presets, resolve
from dmve.launch import local
from dmve.launch.finished import FinishedCurves
from dmve.launch.jobs import LOG, grid, logged_error, make_job
from dmve.storage.rundir import RunDir


def sweep(root, *flags):
    return main(["sweep", "--logdir", str(root), *flags])


def finished_run(root, seed=0):
    job = make_job(root, ["debug"], {"seed": seed})
    write_run(job.folder, job.config, returns((400, 12.5)))
    return job


def scored_run(root, seed=0, **options):
    job = make_job(root, ["debug"], {"seed": seed, **options})
    write_run(job.folder, job.config, [{"step": job.config.steps, "test/return": 5 + seed}])
    return job


def test_a_grid_has_each_combination_once_with_seeds_slowest(tmp_path):
    jobs = grid(tmp_path, [], {"horizon": ["10", "1e1", "15"], "seed": ["0", "1"]})
    names = ["dmve-horizon10/0", "dmve/0", "dmve-horizon10/1", "dmve/1"]
    assert [str(job) for job in jobs] == [f"dmc_walker_walk/{name}" for name in names]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "nothing to sweep"),
        (["--status"], "holds no runs"),
        (["--horizon", "10", "x"], "horizon must be"),
        (["--horizons", "10"], "Nearest: --horizon"),
        (["--steps", "10", "20"], "differ only in --steps"),
        (["--seed", *map(str, range(1001))], "1,001 runs"),
        (["--seed", "0", "--jobs", "0"], "whole number from 1"),
        (["--seed", "0", "--slurm", "gpu"], "NAME=VALUE"),
        (["--seed", "0", "--detach"], "only with --slurm"),
    ],
)
def test_bad_flags_start_nothing(tmp_path, capsys, flags, message):
    assert sweep(tmp_path, *flags) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_cores_and_gpus_are_divided(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    slots = local.divide([0, 1, 2, 3, 8, 9, 10], nvidia.visible_gpus(), 3)
    assert [(s.cores, s.gpu) for s in slots] == [([0, 1], "4"), ([2, 3], "6"), ([8, 9, 10], "4")]
    assert [slot.cores for slot in local.divide([0, 1], [], 4)] == [[0], [0], [1], [1]]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux pins processes")
def test_jobs_run_side_by_side_in_their_slots(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    script = """
signal.alarm(60)
cores, gpu = sorted(os.sched_getaffinity(0)), os.environ["CUDA_VISIBLE_DEVICES"]
(folder / "slot").write_text(f"{cores} {gpu}")
while len(list(folder.parent.glob("*/slot"))) < 2: time.sleep(0.01)
(folder / "met").touch()"""
    jobs = [script_job(tmp_path, script, seed) for seed in (0, 1)]
    local.run(jobs, 2, drop_replay=False)
    for job, slot in zip(jobs, local.divide(cpu.cores(), "46", 2), strict=True):
        assert (job.folder / "slot").read_text() == f"{slot.cores} {slot.gpu}"
        assert (job.folder / "met").exists()


def test_each_kind_of_failure_is_logged_and_stops_no_other(tmp_path):
    scripts = ["sys.exit('Error: No luck.')", "1 / 0", "os.kill(os.getpid(), 9)", "print('done')"]
    jobs = [script_job(tmp_path, script, seed) for seed, script in enumerate(scripts)]
    local.run(jobs, 1, drop_replay=False)
    errors = [logged_error(job.folder) for job in jobs]
    assert errors[0] == "No luck." and "ZeroDivisionError" in errors[1] and "Killed" in errors[2]
    assert errors[3] is None and (jobs[3].folder / LOG).read_text().endswith("done\n")
    local.run([script_job(tmp_path, "pass")], 1, drop_replay=False)
    assert logged_error(jobs[0].folder) is None


def test_status_shows_step_score_time_left_and_state(tmp_path, capsys):
    finished_run(tmp_path)
    half, broken = (make_job(tmp_path, ["debug"], {"seed": seed}) for seed in (1, 2))
    rows = [
        {"step": s, "updates": s, "test/return": s / 8, "time/elapsed": 3 * s} for s in (100, 200)
    ]
    write_run(half.folder, half.config, rows, finished=False)
    broken.note("$ train\nError: No luck.")
    assert sweep(tmp_path, "--status") == 0
    assert [" ".join(line.split()[1:]) for line in capsys.readouterr().out.splitlines()[1:]] == [
        "400 12.5 - finished",
        "200 25.0 10.0 min stopped",
        "0 - - failed: No luck.",
    ]


def test_a_dry_run_estimates_from_the_pace_of_earlier_runs(tmp_path, capsys):
    job = make_job(tmp_path, [], {"seed": 0})
    rows = [{"step": 1e6 * n, "updates": n, "time/elapsed": 7200 * n} for n in (1, 2)]
    write_run(job.folder, job.config, rows)
    assert sweep(tmp_path, "--seed", "0", "1", "2", "3", "4", "--jobs", "2", "--dry-run") == 0
    # Each run stores 1e6 frames at a third of 12,288 bytes, and 1.5 GB of videos and checkpoints.
    assert "5 runs, 4 to train: about 8.0 h and 22." in capsys.readouterr().out.splitlines()[-1]


def test_a_dry_run_names_the_folders_that_would_be_refused(tmp_path, capsys):
    job = make_job(tmp_path, ["debug"], {"seed": 0})
    write_run(job.folder, resolve("debug", horizon=4), returns((200, 1)), finished=False)
    assert sweep(tmp_path, "--configs", "debug", "--seed", "0", "1", "--dry_run") == 1
    output, errors = capsys.readouterr()
    assert "1 run, 1 to train" in output and "horizon (4 there, 15 now)" in errors
    assert not job.folder.with_name("1").exists()


def test_the_disk_of_runs_from_states_is_not_that_of_pixels(tmp_path, capsys):
    assert sweep(tmp_path, "--configs", "cpu", "--obs", "state", "--dry_run") == 0
    # 100,000 rows of 32 floats are 12.8 MB, and a checkpoint is a few more.
    assert 15 < float(capsys.readouterr().out.split(" MB of disk")[0].split()[-1]) < 40


@pytest.mark.parametrize(
    "options",
    [
        dict(task="gym_Pendulum-v1"),
        dict(task="gym_CartPole-v1"),
        dict(task="gym_CartPole-v1", expl="epsilon_greedy"),
        dict(task="gym_CartPole-v1", expl="completely_random"),
    ],
)
def test_curves_keep_any_finished_run_and_stand_in_for_it(tmp_path, capsys, options):
    logs, curves = tmp_path / "logs", tmp_path / "kept.csv"
    train_in_numpy(configs="debug", logdir=make_job(logs, ["debug"], options).folder, **options)
    command = flags(configs="debug", curves=curves, **options)
    assert sweep(logs, *command) == 0
    shutil.rmtree(logs)
    capsys.readouterr()
    assert sweep(logs, *command, "--seed", "0", "1", "--dry_run") == 0
    output = capsys.readouterr().out
    assert "holds 1 of the 2 runs" in output and "1 run, 1 to train" in output


def test_curves_do_not_write_over_another_table(tmp_path, capsys):
    finished_run(tmp_path)
    text = "task,method,seed,step,return,hours\nwalker_run,sac,1,1000,20,0.1\n"
    (table := tmp_path / "sac.csv").write_text(text)
    assert sweep(tmp_path, "--configs", "debug", "--curves", str(table)) == 1
    assert "new file" in capsys.readouterr().err and table.read_text() == text


def test_curves_do_not_lose_a_column_added_by_hand(tmp_path, capsys):
    for seed in (0, 1):
        scored_run(tmp_path, seed)
    command = "--configs", "debug", "--curves", str(table := tmp_path / "kept.csv"), "--seed"
    assert sweep(tmp_path, *command, "0") == 0
    header, row = table.read_text().splitlines()
    table.write_text(text := f"{header},notes\n{row},odd gait\n")
    assert sweep(tmp_path, *command, "1") == 1
    assert "'notes'" in capsys.readouterr().err and table.read_text() == text


def test_commands_that_add_curves_at_once_lose_none(tmp_path):
    jobs = [scored_run(tmp_path, seed) for seed in range(8)]
    commands = [FinishedCurves(tmp_path / "kept.csv") for _ in jobs]
    with ThreadPoolExecutor(len(jobs)) as threads:
        list(threads.map(lambda curves, job: curves.add([job]), commands, jobs))
    kept = FinishedCurves(tmp_path / "kept.csv")
    assert [kept.find(job).ys.tolist() for job in jobs] == [[5 + seed] for seed in range(8)]


def test_a_curve_that_another_command_added_meanwhile_is_not_cut_short(tmp_path):
    long, short = (scored_run(tmp_path / str(steps), steps=steps) for steps in (800, 400))
    first, second = (FinishedCurves(tmp_path / "kept.csv") for _ in range(2))
    first.add([long])
    second.add([short])
    assert FinishedCurves(tmp_path / "kept.csv").find(short).xs.tolist() == [800]


def test_the_estimate_counts_planning(tmp_path, capsys):
    def hours(*flags):
        assert sweep(tmp_path, "--configs", "cpu", "--steps", "1e6", *flags, "--dry_run") == 0
        return float(capsys.readouterr().out.split("about ")[1].split(" h ")[0])

    plain = hours("--plan_candidates", "500")
    some, more = (hours("--method", "planet", "--plan_candidates", n) for n in ("100", "500"))
    assert some > plain and more - plain == pytest.approx(5 * (some - plain), rel=0.1)


def test_steps_without_their_updates_set_no_pace(tmp_path, capsys):
    job = make_job(tmp_path, [], {"seed": 0})

    def estimate(*rows):
        names = "step", "time/elapsed", "updates"
        logged = [dict(zip(names, row, strict=False)) for row in rows]
        write_run(job.folder, job.config, logged, finished=False)
        assert sweep(tmp_path, "--seed", "0", "--dry_run") == 0
        return capsys.readouterr().out.splitlines()[-1]

    prefill, pretraining, more_steps = (1000, 30), (5000, 400, 100), (5500, 410, 100)
    assert "scaled from" in estimate(prefill)
    assert "scaled from" in estimate(prefill, pretraining, more_steps)
    block, next_steps = (6000, 760, 200), (7000, 780)  # 100 hours a million steps.
    assert "about 8.3 days" in estimate(prefill, pretraining, more_steps, block, next_steps)


def timed_run(root):
    """A finished run of 100,000 steps, at 100 hours a million."""
    job = make_job(root, [], {"seed": 0, "steps": 100_000})
    blocks = [{"step": 50_000 * n, "time/elapsed": 18_000 * n, "updates": n} for n in (1, 2)]
    write_run(job.folder, job.config, [*blocks, {"step": 100_000, "test/return": 5}])
    return job


def test_a_measured_pace_is_scaled_to_the_work_of_the_other_runs(tmp_path, capsys):
    timed_run(tmp_path)
    assert sweep(tmp_path, "--steps", "1e5", "--train_steps", "100", "50", "--dry_run") == 0
    assert "1 to train: about 5.0 h" in capsys.readouterr().out


def test_a_run_in_the_curves_sets_the_pace_while_its_folder_is_sound(tmp_path, capsys):
    job = timed_run(tmp_path)
    FinishedCurves(table := tmp_path / "kept.csv").add([job])
    command = "--steps", "1e5", "--seed", "0", "1", "--curves", str(table), "--dry_run"
    assert sweep(tmp_path, *command) == 0
    assert "1 run, 1 to train: about 10.0 h" in capsys.readouterr().out
    (job.folder / "run.json").write_text("{")
    assert sweep(tmp_path, *command) == 0
    assert "scaled from" in capsys.readouterr().out


def test_finished_runs_drop_their_replay_and_then_cannot_be_extended(tmp_path, capsys):
    job = finished_run(tmp_path)
    assert sweep(tmp_path, "--configs", "debug") == 0 and RunDir(job.folder).replay.exists()
    assert sweep(tmp_path, "--configs", "debug", "--drop_replay") == 0
    assert not RunDir(job.folder).replay.exists()
    assert sweep(tmp_path, "--configs", "debug", "--steps", "800") == 1
    assert "dropped its replay" in capsys.readouterr().err and not (job.folder / LOG).exists()


def test_a_smaller_goal_drops_no_replay_that_a_run_still_needs(tmp_path, capsys):
    job = make_job(tmp_path, ["debug"], {"steps": 800})
    write_run(job.folder, job.config, returns((400, 1)), finished=False)
    RunDir(job.folder).finish(400)
    assert sweep(tmp_path, "--configs", "debug", "--steps", "400", "--drop_replay") == 0
    assert RunDir(job.folder).replay.exists() and "goal of 800" in capsys.readouterr().err


def test_a_waiting_job_keeps_its_settings_through_edits(tmp_path, monkeypatch):
    settings = tmp_path / "mine.yaml"
    settings.write_text("horizon: 7\nenv_kwargs: {g: 9.5, name: '1e3'}\nweight_decay_pattern: -x")
    job = make_job(tmp_path, ["debug", str(settings)], {"task": "gym_Pendulum-v1"})
    settings.write_text("horizon: 9")
    monkeypatch.setitem(presets()["debug"], "top_k", 1)
    flags = vars(settings_parser("", "").parse_args(job.command[4:]))
    assert resolve(**flags | {"logdir": ""}) == job.config


@pytest.mark.slow
def test_real_training_is_interrupted_resumed_and_then_skipped(tmp_path):
    good, bad = "gym_Pendulum-v1", "gym_Missing-v0"
    command = [sys.executable, "-m", "dmve", "sweep", "--logdir", str(tmp_path)]
    command += ["--configs", "debug", "--drop_replay", "--task", bad, good]
    run = RunDir(make_job(tmp_path, ["debug"], {"task": good}).folder)

    with subprocess.Popen(command) as first:
        wait_for(lambda: run.checkpoints.exist() or first.poll() is not None)
        os.kill(first.pid, signal.SIGTERM)
    assert first.returncode == 128 + signal.SIGTERM
    assert not run.status().running and not run.status().finished

    for _ in range(2):
        again = subprocess.run(command, capture_output=True, text=True)
        assert again.returncode == 1 and "1 of 2 runs did not finish" in again.stderr
        assert f"Failed {bad}/dmve-debug/0: " in again.stderr and "Missing" in again.stderr
        assert run.status().finished and not run.replay.exists()
        assert len(json.loads((run.path / "run.json").read_text())["starts"]) == 2
    assert f"Started {good}" not in again.stdout
