"""Traces and kernels that are kept between commands."""

import os
import time

import numpy as np
import pytest
import tensorflow as tf
from agent_support import KEY, make_learner, reference
from run_support import ROOT, finish, start

from dmve.backend import traces
from dmve.storage import cache


@pytest.fixture
def as_a_command(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cache, "is_command", True)
    return tmp_path / "dmve" / "traces"


def test_a_function_is_named_by_its_content_and_that_of_those_it_calls():
    def trace(factor):
        inner = tf.function(lambda x: factor * x, autograph=False)
        outer = tf.function(lambda x: {"y": [inner(x), x]}, autograph=False)
        return traces.portable(outer.get_concrete_function(tf.ones([])))

    assert trace(2) == trace(2) != trace(3)
    for factor in (2, 3):
        assert traces.as_function(trace(factor))([tf.constant(5.0)]) == {"y": [5 * factor, 5]}


def test_a_trace_serves_other_seeds_and_no_other_settings(as_a_command):
    file = reference("dreamer")

    def decide(**settings):
        learner = make_learner(file["weight"], **settings)
        seen = {"image": file["batch"]["image"][0, :1]}
        action = learner.act("collect", seen, learner.blank_memory(1), 0, KEY)["action"]
        return action, learner.programs.compiled["collect"].experimental_get_tracing_count()

    (first, traced), (again, retraced) = decide(seed=0), decide(seed=1)
    assert (traced, retraced) == (1, 0) and np.array_equal(first, again)
    assert not np.allclose(decide(action_init_std=0.1)[0], first)


def test_code_that_may_not_be_the_running_code_has_no_digest(as_a_command, tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "PACKAGE", tmp_path)
    digests = []
    for source in ("x = 1", "x = 2"):
        (tmp_path / "agent.py").write_text(source)
        monkeypatch.setattr(cache, "_IMPORTED_AT", time.time() - 1)
        assert cache.package_digest() is None
        monkeypatch.setattr(cache, "_IMPORTED_AT", time.time() + 1)
        digests.append(cache.package_digest())
    assert all(digests) and digests[0] != digests[1]
    monkeypatch.setattr(cache, "is_command", False)
    assert cache.package_digest() is None


def test_old_files_go_and_a_folder_that_cannot_be_made_is_not_used(as_a_command):
    as_a_command.mkdir(parents=True)
    for name in ("old", "new"):
        (as_a_command / name).touch()
    os.utime(as_a_command / "old", (0, 0))
    assert [path.name for path in cache.writable_folder("traces").iterdir()] == ["new"]
    assert cache.writable_folder("traces", "new") is None


@pytest.mark.slow
def test_a_command_gives_the_same_from_a_cache_that_is_empty_filled_or_damaged(tmp_path):
    def evaluate(status=0):
        run, env = ROOT / "tests/data/run-format-2", {"XDG_CACHE_HOME": str(tmp_path)}
        process = start(ROOT / "tools.py", "eval", run, env=env, episodes=1, videos=0)
        output, errors = finish(process, status)
        files = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*") if path.is_file()}
        return errors if status else (output, files)

    output, files = evaluate()
    assert len(files) == 2 and evaluate() == (output, files)
    for path in files:
        os.truncate(path, 0)
    assert "damaged, and is now deleted. Repeat the command" in evaluate(status=1)
    assert evaluate()[0] == output
