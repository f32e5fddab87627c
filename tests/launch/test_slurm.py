"""Against the Slurm that .ci/slurm starts. No test ever submits to any other cluster."""

import subprocess
from pathlib import Path

import pytest
import submitit  # noqa: F401  A first import under capsys makes absl close what pytest captures to.
from filelock import FileLock
from sweep_support import script_job, wait_for

from dmve.cli import main
from dmve.launch import slurm
from dmve.launch.jobs import LOG, logged_error, make_job
from dmve.storage.rundir import RunDir

CONFIGURATION = Path("/run/dmve-slurm/slurm.conf")


def cluster_is_up():
    """A killed cluster leaves its files behind, so look for its controller."""
    try:
        pid = CONFIGURATION.with_name("slurmctld.pid").read_text().strip()
        return str(CONFIGURATION) in Path("/proc", pid, "cmdline").read_text()
    except OSError:
        return False


needs_slurm = pytest.mark.skipif(not cluster_is_up(), reason="start Slurm with .ci/slurm")

# Saves on SIGTERM, as training does, and finishes when it finds what it saved.
RESUMABLE = """
if (folder / "saved").exists():
    sys.exit((folder / "resumed").touch())
def save(*_):
    time.sleep(0.5)
    (folder / "saved").touch()
    sys.exit(143)
signal.signal(signal.SIGTERM, save)
(folder / "ready").touch()
time.sleep(100)"""


@pytest.fixture(autouse=True)
def own_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("SLURM_CONF", str(CONFIGURATION))
    with FileLock(tmp_path.parents[1] / "slurm.lock"):  # Parallel tests would pre-empt each other.
        yield
        for folder in slurm.queued(list(tmp_path.glob("*/*/*/"))):
            subprocess.run(["scancel", job_id(folder)], check=True)


def job_id(folder):
    return (folder / slurm.JOB_ID).read_text()


def warn_of_time_limit(folder):
    """The signal that Slurm sends ahead of the limit. The shortest real one takes a minute."""
    subprocess.run(["scancel", "--signal=USR2", job_id(folder)], check=True)


def preempt(_):
    subprocess.run(["srun", "--partition=urgent", "--exclusive", "true"], check=True)


@pytest.mark.slow
@needs_slurm
@pytest.mark.parametrize("interrupt", [warn_of_time_limit, preempt])
def test_an_interrupted_job_saves_requeues_and_resumes(tmp_path, interrupt):
    job = script_job(tmp_path, RESUMABLE)
    slurm.submit([job], tmp_path, {"cpus_per_task": "1"}, None, drop_replay=False)
    wait_for((job.folder / "ready").exists)
    interrupt(job.folder)
    slurm.wait([job])
    assert (job.folder / "resumed").exists() and logged_error(job.folder) is None


@pytest.mark.slow
@needs_slurm
def test_a_real_sweep_is_submitted_once_and_lists_its_failure(tmp_path, capsys):
    command = ["sweep", "--logdir", str(tmp_path), "--configs", "debug"]
    command += ["--task", "gym_Pendulum-v1", "gym_Missing-v0", "--slurm", "cpus-per-task=1"]
    assert main([*command, "--detach"]) == 0
    assert main(command) == 1
    assert "Failed gym_Missing-v0/dmve-debug/0: Unknown task" in capsys.readouterr().err
    folder = make_job(tmp_path, ["debug"], {"task": "gym_Pendulum-v1"}).folder
    assert RunDir(folder).status().finished
    assert (folder / LOG).read_text().count("-m dmve train") == 1


@needs_slurm
def test_a_refusal_is_explained(tmp_path, capsys):
    assert main(["sweep", "--logdir", str(tmp_path), "--seed", "0", "--slurm", "partition=no"]) == 1
    assert "invalid partition" in capsys.readouterr().err


def test_without_slurm(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["sweep", "--logdir", str(tmp_path), "--seed", "0", "--slurm"]) == 1
    assert "no sbatch" in capsys.readouterr().err


def test_default_resources_fit_the_partition(monkeypatch):
    listing = "short* 4 (null) 2:00:00\ngpu 64 gpu:a100:8(S:0-1) 7-00:00:00\n"
    monkeypatch.setattr(slurm, "_ask", lambda *_: listing)
    assert slurm.default_resources(None) == {"time": "2:00:00", "cpus_per_task": "4"}
    wanted = {"time": "1440", "cpus_per_task": "8", "gpus_per_node": "1"}
    assert slurm.default_resources("gpu") == wanted


@pytest.mark.parametrize("partition", ["a,b", "mixed", None])
def test_a_gpu_is_requested_if_any_node_of_the_partitions_has_one(monkeypatch, partition):
    lines = ["a 32 gpu:4 infinite", "b 32 gpu:8 infinite"]
    lines += ["mixed* 2 (null) infinite", "mixed* 16 gpu:v100:2 infinite"]
    monkeypatch.setattr(slurm, "_ask", lambda *_: "\n".join(lines))
    wanted = {"time": "1440", "cpus_per_task": "8", "gpus_per_node": "1"}
    assert slurm.default_resources(partition) == wanted
