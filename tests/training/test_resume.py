"""Never lose a run: real processes, real signals and real damage."""

import contextlib
import errno
import json
import os
import random
import resource
import shlex
import shutil
import signal
import time

import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy_train import NumpyPrograms
from run_support import (
    NUMPY,
    REAL,
    ROOT,
    WALK,
    assert_same_run,
    children,
    fingerprint,
    finish,
    is_alive,
    rows,
    saved,
    start,
    step_of,
    train_in_numpy,
    wait_for,
)
from toy_envs import Counting, Sampled

import dmve
from dmve.config.settling import settle_alone
from dmve.config.stacking import FORMER_VALUES, resolve
from dmve.errors import DmveError
from dmve.launch import sweeps
from dmve.launch.jobs import Job
from dmve.storage.rundir import RunDir
from dmve.training import loop
from dmve.training.collector import exploration_amount
from dmve.training.footprint import disk_bytes
from dmve.training.startup import run_training

FOREVER = WALK | {"steps": 1e9}
OLD_STEPS = 300


def kill_repeatedly(script, folder, kills, **options):
    """Kill at seeded moments spread over the run, then let it finish."""
    generator = random.Random(0)
    for mark in sorted(generator.sample(range(int(0.8 * options["steps"])), kills)):
        process = start(script, logdir=folder, checkpoint_every=0.05, **options)
        wait_for(lambda: RunDir(folder)._is_locked(), process)
        wait_for(lambda mark=mark: step_of(folder) > mark, process)
        time.sleep(generator.uniform(0, 0.03))
        workers = children(process)
        process.kill()
        finish(process, -signal.SIGKILL)
        wait_for(lambda workers=workers: not any(map(is_alive, workers)))
    output, _ = finish(start(script, logdir=folder, **options))
    assert "Resuming at step" in output and "Resuming at step 0." not in output


@pytest.mark.slow
def test_a_series_of_kills_changes_nothing(tmp_path):
    options = WALK | dict(steps=3000, eval_episodes=3, env_kwargs={"pause": 0.001, "fragile": 0.01})
    train_in_numpy(logdir=tmp_path / "whole", **options)
    kill_repeatedly(NUMPY, tmp_path / "killed", 20, **options)
    assert_same_run(tmp_path / "killed", tmp_path / "whole")


@pytest.mark.slow
def test_kills_change_nothing_of_real_training_from_pixels(tmp_path):
    options = dict(configs="debug", task="dmc_cartpole_swingup", steps=800, horizon=3)
    options |= dict(log_images=False, eval_every=300, train_every=60, batch_length=3)
    finish(start(REAL, logdir=tmp_path / "whole", **options))
    kill_repeatedly(REAL, tmp_path / "killed", 2, **options)
    assert_same_run(tmp_path / "killed", tmp_path / "whole")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_saves_in_the_middle_of_an_endless_update(tmp_path, number):
    options = WALK | dict(parallel="process")
    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
    process = start(NUMPY, logdir=tmp_path / "cut", env={"SECONDS_PER_UPDATE": "1e4"}, **options)
    signal.signal(signal.SIGHUP, inherited)
    wait_for(lambda: step_of(tmp_path / "cut") >= 100, process)
    workers = children(process)
    process.send_signal(number)
    output, _ = finish(process, 128 + number)
    assert "Saved at step 1" in output and len(workers) == 2 and not any(map(is_alive, workers))
    whole = train_in_numpy(logdir=tmp_path / "whole", **WALK)
    assert_same_run(train_in_numpy(logdir=tmp_path / "cut", **WALK), whole)


def test_the_schedule_is_upstreams():
    paper = resolve()
    due = [loop.updates_due(paper, step) for step in (4998, 5000, 5998, 6000, 105_000)]
    assert due == [0, 100, 100, 200, 10_100]
    atari = resolve(task="atari_pong")
    assert [exploration_amount(atari, step) for step in (0, 1e6, 2e6, 9e6)] == [0.4, 0.2, 0.1, 0.1]


def test_more_steps_extend_a_run_and_as_many_leave_it_alone(tmp_path):
    folder = train_in_numpy(logdir=tmp_path / "extended", steps=300, **WALK)
    before = fingerprint(folder)
    train_in_numpy(logdir=folder, steps=300, **WALK)
    assert fingerprint(folder) == before and RunDir(folder).status().finished
    train_in_numpy(logdir=folder, steps=700, **WALK)
    assert_same_run(folder, train_in_numpy(logdir=tmp_path / "whole", steps=700, **WALK))


def test_another_seed_is_another_run(tmp_path):
    first, second = (rows(train_in_numpy(logdir=tmp_path / str(n), seed=n, **WALK)) for n in (0, 1))
    assert not [row for row in first if row in second]


def test_an_unseeded_environment_restarts_its_open_episode(tmp_path, caplog):
    for steps in (203, 300):
        train_in_numpy(logdir=tmp_path, steps=steps, env_kwargs={"seeded": False}, envs=3, **WALK)
    assert "so it restarts" in caplog.text and step_of(tmp_path) >= 300


def test_a_runs_own_config_names_the_same_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = train_in_numpy(**WALK | {"task": "gym_toy_envs:toys/Walk-v0"})
    assert train_in_numpy(configs=folder / "config.yaml", steps=500) == folder
    assert train_in_numpy(configs=folder / "config.yaml", seed=1) == folder.with_name("1")
    assert step_of(folder) == 500


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty", "best", "missing"])
def test_a_damaged_checkpoint_falls_back(tmp_path, caplog, damage):
    for steps in (300, 500):
        folder = train_in_numpy(logdir=tmp_path / "damaged", steps=steps, **WALK)
    latest = folder / "checkpoints" / "latest.npz"
    data = latest.read_bytes()
    flipped = data[:300] + bytes([data[300] ^ 1]) + data[301:]
    latest.unlink()
    if damage == "best":
        shutil.copy(latest.with_name("best.npz"), latest)
    elif damage != "missing":
        latest.write_bytes({"cut": data[:-50], "flipped": flipped, "empty": b""}[damage])
    train_in_numpy(logdir=folder, steps=700, **WALK)
    assert "Falling back to previous.npz" in caplog.text and saved(folder, "previous") is not None
    assert_same_run(folder, train_in_numpy(logdir=tmp_path / "whole", steps=700, **WALK))


def test_lost_replay_is_refused_until_the_user_gives_it_up(tmp_path, caplog):
    train_in_numpy(logdir=tmp_path, **WALK)
    (tmp_path / "replay" / "000000.bin").unlink()
    assert_refused(tmp_path, "replay file.* missing")
    (tmp_path / "replay" / "000000.bin").touch()
    train_in_numpy(logdir=tmp_path, steps=600, **WALK)
    assert "000000.bin" in caplog.text and saved(tmp_path)["applied"] == 24


def test_the_best_checkpoint_is_the_best_evaluations(tmp_path):
    tests = [
        r for r in rows(train_in_numpy(logdir=tmp_path, steps=2000, **WALK)) if "test/return" in r
    ]
    best = max(tests, key=lambda row: row["test/return"])
    assert (saved(tmp_path, "best")["score"], saved(tmp_path, "best")["step"]) == (
        best["test/return"],
        best["step"],
    )


def test_the_best_checkpoint_goes_back_with_the_log(tmp_path):
    class Generous(Counting):
        pay = 1

        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, Generous.pay, *rest

    options = dict(configs="debug", task="gym_pay", obs="state", logdir=tmp_path)
    train_in_numpy(Generous, steps=200, **options)
    Generous.pay = 9
    train_in_numpy(Generous, steps=300, **options)
    assert saved(tmp_path, "best")["score"] == 90
    (tmp_path / "checkpoints/previous.npz").rename(tmp_path / "checkpoints/latest.npz")
    Generous.pay = 2  # As if killed before the save, in an environment that does not repeat itself.
    train_in_numpy(Generous, steps=400, **options)
    logged = max(row.get("test/return", 0) for row in rows(tmp_path))
    assert saved(tmp_path, "best")["score"] == logged == 20


def test_an_open_episode_resumes_though_its_pixels_are_rounded_otherwise(tmp_path, caplog):
    class Flickering(Counting):
        offset = 0

        def observe(self, action):
            seen = super().observe(action)
            return seen | {"image": seen["image"] + Flickering.offset}

    caplog.set_level("INFO", "dmve")
    for Flickering.offset, steps in enumerate((205, 300)):
        options = dict(configs="debug", task="gym_flicker", steps=steps, log_images=False)
        train_in_numpy(Flickering, logdir=tmp_path, **options)
    assert "Resuming at step 205" in caplog.text and "restarts" not in caplog.text


STEPS = st.integers(1, 500)
COMMANDS = st.tuples(st.sampled_from(["train", "cut", "drop", "other"]), STEPS)


@settings(max_examples=12)
@given(st.lists(COMMANDS, min_size=2, max_size=5))
def test_no_commands_lose_what_the_user_did_not_give_up(tmp_path_factory, commands):
    root = tmp_path_factory.mktemp("sweep")
    run = RunDir(root / "run")
    kept, updates, goal = [], 0, 0
    for command, steps in commands:
        options = WALK | dict(logdir=run.path, steps=steps)
        job = Job(resolve(**options), run.path, ())
        with contextlib.suppress(DmveError), pytest.MonkeyPatch.context() as patch:
            if command == "drop" and job.finished:
                sweeps.train([job], sweeps.Launch(root, 1, None, False, True, None))
            elif command == "other" and run.has_begun():
                train_in_numpy(**options | {"top_k": 1})
            elif command in ("train", "cut"):
                if command == "cut":
                    patch.setattr(loop.Loop, "_evaluate", stop)
                train_in_numpy(**options)
        if not run.has_logged():
            continue
        assert run.config().steps >= goal and saved(run.path)["applied"] >= updates
        goal, updates = run.config().steps, saved(run.path)["applied"]
        if not run.replay.exists():
            assert step_of(run.path) >= goal and any(name == "drop" for name, _ in commands)
            continue
        stored = [episode["reward"].tolist() for episode in dmve.episodes(run.path)]
        assert stored[: len(kept)] == kept
        assert len(stored) == sum("train/return" in row for row in rows(run.path))
        kept = stored


def stop(_):
    raise DmveError("Stopped.")


def test_a_small_replay_of_large_rows_takes_the_disk_that_was_announced(tmp_path):
    options = dict(configs="debug", task="gym_wide", replay_capacity=100, steps=1500, time_limit=20)
    train_in_numpy(lambda: Sampled(Box(-1, 1, (20_000,))), logdir=tmp_path, **options)
    run = RunDir(tmp_path)
    used = sum(path.stat().st_size for path in run.replay.iterdir())
    assert used < disk_bytes(run.config(), run.spaces(), 0) < 0.3 * 1500 * 80_000


# Refusals


def assert_refused(folder, message, **options):
    before = fingerprint(folder)
    with pytest.raises(DmveError, match=message):
        train_in_numpy(logdir=folder, **WALK | {"steps": 900} | options)
    assert fingerprint(folder) == before


def test_other_settings_are_refused_and_listed(tmp_path):
    train_in_numpy(logdir=tmp_path, **WALK)
    listed = r"model_lr \(0.0006 there, 0.1 now\), top_k \(3 there, 2 now\)"
    assert_refused(tmp_path, listed, top_k=2, model_lr=0.1)
    assert_refused(tmp_path, "task", task="gym_CartPole-v1")
    assert_refused(tmp_path, "have changed", factory=Counting)


def test_someone_elses_folder_is_refused(tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\n')
    assert_refused(tmp_path, "not a dmve run's")


@pytest.mark.parametrize("remove", [True, False])
def test_a_run_without_a_readable_checkpoint_is_not_overwritten(tmp_path, remove):
    for path in train_in_numpy(logdir=tmp_path, **WALK).glob("checkpoints/*"):
        path.unlink() if remove else path.write_text("junk")
    assert_refused(tmp_path, "no readable checkpoint")


def test_a_newer_format_is_refused(tmp_path):
    record = train_in_numpy(logdir=tmp_path, **WALK) / "run.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 99}))
    assert_refused(tmp_path, "newer dmve")


def test_a_second_process_is_refused(tmp_path):
    process = start(NUMPY, logdir=tmp_path, **FOREVER)
    try:
        wait_for(lambda: step_of(tmp_path), process)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        assert_refused(tmp_path, "Another process")
    finally:
        process.kill()


# Faults


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nan state", "Walk-v0 is at fault"),
        ("nan reward", "reward is NaN"),
        ("raise", "ValueError('no luck') at"),
        ("die", "died with status 3"),
        ("hang", "hung for 4 seconds"),
    ],
)
@pytest.mark.slow
def test_a_faulty_environment_is_named_and_the_run_resumes(tmp_path, fault, message):
    folder, switch = tmp_path / "run", tmp_path / "switch"
    options = WALK | dict(env_kwargs={"switch": str(switch)}, env_timeout=4)
    process = start(NUMPY, logdir=folder, parallel="process", steps=1e9, **options)
    wait_for(lambda: step_of(folder) > 200, process)
    workers = children(process)
    (tmp_path / "draft").write_text(fault)
    (tmp_path / "draft").rename(switch)
    _, errors = finish(process, 1)
    assert message in errors.splitlines()[0] and not any(map(is_alive, workers))
    switch.unlink()
    options["steps"] = step_of(folder) + 200
    whole = train_in_numpy(logdir=tmp_path / "whole", **options)
    assert_same_run(train_in_numpy(logdir=folder, **options), whole)


def test_physics_errors_are_replaced_unless_they_never_end(tmp_path, caplog):
    train_in_numpy(logdir=tmp_path / "rare", env_kwargs={"fragile": 0.03}, **WALK)
    assert "physics error" in caplog.text and step_of(tmp_path / "rare") == 400
    with pytest.raises(DmveError, match="10 episodes in a row"):
        train_in_numpy(logdir=tmp_path / "always", env_kwargs={"fragile": 1}, **WALK)


@pytest.mark.parametrize("limit", [2000, 20_000])
def test_a_full_disk_leaves_the_run_resumable(tmp_path, limit):
    process = start(NUMPY, logdir=tmp_path / "run", checkpoint_every=0.01, steps=3000, **WALK)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (limit, limit))
    _, errors = finish(process, 1)
    assert "Free some space" in errors and errors.count("\n") == 1
    whole = train_in_numpy(logdir=tmp_path / "whole", steps=3000, **WALK)
    assert_same_run(train_in_numpy(logdir=tmp_path / "run", steps=3000, **WALK), whole)


def test_an_unwritable_folder_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DmveError, match="writable folder"):
        train_in_numpy(logdir=tmp_path / "file" / "run", **WALK)


def test_a_system_error_that_is_not_the_folders_gives_its_own_cause(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr("dmve.storage.replay.Replay.add", refuse)
    with pytest.raises(DmveError, match="Too many open files") as caught:
        train_in_numpy(logdir=tmp_path, **WALK)
    assert "folder" not in str(caught.value)


def test_a_run_that_ends_on_a_non_finite_update_is_not_finished(tmp_path):
    class Overflowing(NumpyPrograms):
        def update(self, state, batch, key):
            if state["applied"] < 14:
                return super().update(state, batch, key)
            return state | {"skipped_in_a_row": state["skipped_in_a_row"] + 1}, {}

    with pytest.raises(DmveError, match=r"2 update.* not finite"):
        run_training(resolve(logdir=tmp_path, **WALK), None, Overflowing)
    assert saved(tmp_path)["skipped_in_a_row"] == 0 and not RunDir(tmp_path).status().finished


def test_a_failed_video_does_not_end_training(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("PIL.Image.Image.save", None)
    monkeypatch.setattr("numpy_train.NumpyPrograms.predict", None)
    train_in_numpy(Counting, configs="debug", task="gym_count", logdir=tmp_path)
    assert "write the video" in caplog.text and "prediction video" in caplog.text
    assert RunDir(tmp_path).status().finished


@pytest.mark.slow
def test_endless_non_finite_losses_stop_the_run_and_keep_the_last_good_checkpoint(tmp_path):
    # Unscaled rewards this large overflow the loss from the first update on.
    class Huge(Counting):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, 1e30, *rest

    options = WALK | dict(task="gym_huge", obs="state", scale_rewards=False, pretrain=30)
    with pytest.raises(DmveError, match=r"in a row were not finite.*last good checkpoint"):
        dmve.train(Huge, logdir=tmp_path, checkpoint_every=0.01, **options)
    assert saved(tmp_path)["skipped"] == 0 and not RunDir(tmp_path).status().finished


@pytest.mark.slow
def test_running_out_of_device_memory_saves_and_says_so(tmp_path, monkeypatch):
    from agent_support import tf

    def exhaust(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM when allocating tensor")

    monkeypatch.setattr("dmve.backend.programs.TensorFlowPrograms.update", exhaust)
    with pytest.raises(DmveError, match="ran out of memory"):
        dmve.train(logdir=tmp_path, **WALK)
    assert saved(tmp_path)["collector/counts"][0] >= 100


@pytest.mark.slow
def test_a_format_1_run_opens_whole_and_goes_on_with_other_hardware(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "run-format-1", tmp_path / "run")
    before = rows(folder)
    returns = [row["train/return"] for row in before if "train/return" in row]
    stored = list(dmve.episodes(folder))
    assert [episode["reward"].sum() for episode in stored] == pytest.approx(returns)
    assert dmve.load(folder, "best").act({"image": stored[0]["image"][0]}).shape == (1,)
    dmve.train(configs=folder / "config.yaml", logdir=folder, steps=60, jit=True)
    assert rows(folder)[: len(before)] == before and saved(folder)["applied"] == 5
    np.testing.assert_equal(list(dmve.episodes(folder))[: len(stored)], stored)
    assert set(saved(folder)["replay"]["compressed"]) == {False, True}


def as_the_first_release_wrote_it(folder):
    """Take out of a run what has been added since."""
    path = folder / "config.yaml"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text("".join(x for x in lines if x.partition(":")[0] not in FORMER_VALUES))


def test_settings_that_a_run_lacks_keep_their_old_meaning_through_every_resume(tmp_path):
    as_the_first_release_wrote_it(train_in_numpy(logdir=tmp_path, **WALK))
    assert settle_alone(resolve(**WALK)).critic_norm
    for steps in (500, 600):
        assert not RunDir(tmp_path).config().critic_norm
        train_in_numpy(logdir=tmp_path, steps=steps, **WALK)
    assert step_of(tmp_path) == 600 and not RunDir(tmp_path).config().critic_norm
    assert_refused(tmp_path, r"action_spread \(0.0 there, 0.1 now\)", action_spread=0.1)
    assert_refused(tmp_path, r"critic_norm \(False there, True now\)", critic_norm=True)


def test_a_former_value_is_the_papers():
    paper = settle_alone(resolve())
    assert {name: getattr(paper, name) for name in FORMER_VALUES} == FORMER_VALUES


@pytest.mark.slow
def test_a_run_of_the_old_cpu_preset_is_refused_with_the_command_that_resumes_it(tmp_path):
    folder = shutil.copytree(ROOT / "tests" / "data" / "run-25dc268-cpu", tmp_path / "my run")
    flags = dict(configs="cpu", task="gym_Pendulum-v1", logdir=folder, steps=OLD_STEPS + 100)
    _, errors = finish(start(REAL, **flags), 1)
    assert "kl_scale (0.01 there" in errors
    finish(start(REAL, *shlex.split(errors.partition("python train.py")[2])))
    # The released code made these rows when it resumed the same folder.
    expected = [json.loads(line) for line in (folder / "resumed.txt").read_text().splitlines()]
    for row, theirs in zip(rows(folder)[-len(expected) :], expected, strict=True):
        for name, value in theirs.items():
            assert row[name] == pytest.approx(value, rel=1e-3, abs=1e-4), name
