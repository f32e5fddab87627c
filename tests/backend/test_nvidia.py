"""The first run on a GPU, against a faked driver."""

import os
import platform
import shutil
import subprocess
import sys
import tomllib
import types
from unittest import mock

import pytest
from agent_support import tf
from run_support import ROOT, WALK

import dmve
from dmve.backend import allocator, devices, nvidia, xla
from dmve.config.stacking import resolve
from dmve.envs import gl
from dmve.errors import DmveError


def fake(folder, program, script):
    (folder / program).parent.mkdir(parents=True, exist_ok=True)
    (folder / program).write_text(f"#!/bin/sh\n{script}\n")
    (folder / program).chmod(0o755)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A folder of programs that come before the system's."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    return tmp_path / "bin"


@pytest.mark.parametrize(("has_wheels", "cause"), [(False, "not installed"), (True, "driver 470")])
def test_a_gpu_that_tensorflow_cannot_use_stops_the_run(path, monkeypatch, has_wheels, cause):
    fake(path, "nvidia-smi", 'case $1 in *version) echo 470;; *) echo "Tesla V100";; esac')
    monkeypatch.setattr(nvidia, "pips_cuda", lambda: has_wheels)
    nvidia.refuse_an_idle_gpu()  # The tests have hidden it, as a user may.
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(DmveError, match=f"cannot use the Tesla V100.*{cause}"):
        dmve.train(logdir=path / "run", **WALK)
    assert not (path / "run").exists()


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc is tuned.")
@pytest.mark.parametrize(
    ("driver", "visible", "is_tuned"),
    [("echo H100", "0", False), ("echo H100", "", True), ("exit 9", "0", True)],
)
def test_malloc_is_tuned_only_for_a_cpu(path, monkeypatch, driver, visible, is_tuned):
    fake(path, "nvidia-smi", driver)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    libc = mock.Mock(**{"malloc.return_value": None})
    monkeypatch.setattr(allocator.ctypes, "CDLL", lambda _: libc)
    allocator.keep_freed_memory(resolve())
    assert libc.mallopt.called == is_tuned


def test_xla_gets_pips_compiler_and_a_cache_for_each_kind_of_card(path, monkeypatch):
    monkeypatch.setattr(nvidia, "pips_cuda", lambda: "/wheel")
    monkeypatch.setenv("XDG_CACHE_HOME", str(path))

    def flags(card):
        fake(path, "nvidia-smi", f"echo {card}, 570")
        monkeypatch.setenv("XLA_FLAGS", "--mine")
        monkeypatch.setenv("TF_XLA_FLAGS", "")
        with xla.prepared():
            ours = os.environ["TF_XLA_FLAGS"]
        assert os.environ["XLA_FLAGS"] == "--xla_gpu_cuda_data_dir='/wheel' --mine"
        assert not os.environ["TF_XLA_FLAGS"]
        return ours

    assert flags("V100") == flags("V100") != flags("A100")
    assert f"persistent_cache_directory='{path}" in flags("V100")


@pytest.fixture
def card(monkeypatch):
    def insert(capability):
        details = {"device_name": "card", "compute_capability": capability}
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda _: ["card"])
        monkeypatch.setattr(tf.config, "set_visible_devices", lambda *_: None)
        monkeypatch.setattr(tf.config.experimental, "set_memory_growth", lambda *_: None)
        monkeypatch.setattr(tf.config.experimental, "get_device_details", lambda _: details)

    yield insert
    tf.config.experimental.enable_tensor_float_32_execution(True)


def test_float32_on_ampere_is_not_tf32(card):
    card((8, 0))
    assert devices.detect(resolve(precision=32)).dtype == "float32"
    assert not tf.config.experimental.tensor_float_32_execution_enabled()


def test_a_card_that_would_abort_the_compiler_is_refused(card):
    card((10, 0))
    with pytest.raises(DmveError, match=r"capability is 10\.0"):
        devices.detect(resolve())


@pytest.mark.parametrize(
    ("variables", "chosen"),
    [
        ({"CUDA_VISIBLE_DEVICES": "1"}, "2"),
        ({"CUDA_VISIBLE_DEVICES": "GPU-abc"}, "1"),
        ({"CUDA_VISIBLE_DEVICES": "1", gl.DEVICE: "0"}, "0"),
    ],
)
def test_a_job_renders_on_its_own_gpu_unless_the_user_chose(monkeypatch, variables, chosen):
    egl = types.SimpleNamespace(
        eglQueryDevicesEXT=lambda _: ["software", "first", "second"],
        eglQueryDeviceAttribEXT=lambda device, _: {"first": 0, "second": 1}[device],
        EGL_CUDA_DEVICE_NV=None,
    )
    monkeypatch.setitem(sys.modules, "mujoco.egl", types.SimpleNamespace(egl_ext=egl))
    monkeypatch.setattr(os, "environ", variables | {"MUJOCO_GL": "egl"})
    with gl.on_our_gpu():
        assert os.environ[gl.DEVICE] == chosen
    assert os.environ.get(gl.DEVICE) == variables.get(gl.DEVICE)


@pytest.mark.parametrize(("resources", "wants_cuda"), [("gpu:v100:4", True), ("(null)", False)])
def test_a_login_node_installs_cuda_for_its_cluster(path, tmp_path, resources, wants_cuda):
    for name in ("run", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    fake(path, "nvidia-smi", "exit 9")
    fake(path, "sinfo", f"echo '{resources}'")
    fake(tmp_path, ".venv/bin/python", 'echo "$@"')
    environment = os.environ | {"MUJOCO_GL": "egl"}
    calls = subprocess.check_output([tmp_path / "run"], env=environment, text=True)
    assert "pip install" in calls and ("[cuda]" in calls) == wants_cuda


def test_the_cudnn_wheel_still_supports_the_v100():
    extra = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    (pin,) = (line.partition("==")[2] for line in extra["cuda"] if "cudnn" in line)
    assert (9, 10) <= tuple(map(int, pin.split("."))) < (9, 11)
