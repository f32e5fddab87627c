"""The exported programs on JAX's runtime, behind the product's own loop."""

import pytest
from run_support import REAL, WALK, finish, rows, start

from benchmarks import pack
from dmve.config.stacking import resolve


@pytest.mark.slow
def test_jax_logs_tensorflows_numbers_across_a_resume(tmp_path):
    options = WALK | dict(task="gym_toy_envs:Counting-v0", jit=True, precision=32)
    pack.export(resolve(**options), tmp_path / "programs")
    host = "-m", "benchmarks.xla_host", tmp_path / "programs", "train"
    for steps in (300, 500):
        trace = {"PYTHONPROFILEIMPORTTIME": "1"}
        _, imports = finish(
            start(*host, logdir=tmp_path / "jax", steps=steps, env=trace, **options)
        )
        assert " tensorflow\n" not in imports
    finish(start(REAL, logdir=tmp_path / "tensorflow", steps=500, log_images=False, **options))

    ours, theirs = rows(tmp_path / "jax"), rows(tmp_path / "tensorflow")
    assert sum("model_loss" in row for row in ours) == 5
    for row, expected in zip(ours, theirs, strict=True):
        for name, value in expected.items():
            assert row[name] == pytest.approx(value, rel=1e-3, abs=1e-4), name
    assert len(list((tmp_path / "jax" / "videos").glob("*.prediction.gif"))) == 3
