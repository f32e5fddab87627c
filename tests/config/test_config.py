import re

import pytest
from run_support import REAL, finish, start

from dmve.config import names
from dmve.config.flags import settings_parser
from dmve.config.settings import OPTIONS
from dmve.config.settling import settle
from dmve.config.stacking import presets, resolve
from dmve.config.tasks import SUITES
from dmve.errors import DmveError


def parse(line):
    return resolve(**vars(settings_parser("", "").parse_args(line.split())))


def test_the_bare_command_is_the_papers_set_up():
    bare = parse("")
    assert (bare.method, bare.steps, bare.horizon, bare.top_k) == ("dmve", 2_000_000, 15, 3)
    assert (bare.batch_size, bare.batch_length, bare.action_repeat) == (50, 50, 2)
    assert str(names.folder(bare)) == "logdir/dmc_walker_walk/dmve/0"


def test_flags_as_upstream_spells_them():
    parsed = parse("--steps 1e6 --pcont True --batch-size=7 --log_images False --precision 16")
    assert (parsed.steps, parsed.pcont, parsed.batch_size) == (1_000_000, True, 7)
    assert (parsed.log_images, parsed.precision) == (False, "16")


def test_presets_and_files_stack_and_flags_come_last(tmp_path):
    (tmp_path / "mine.yaml").write_text("prefill: 7\nhorizon: 9\ndmc: {envs: 2}\ngym: {envs: 3}")
    parsed = parse(f"--horizon 8 --configs release debug {tmp_path}/mine.yaml")
    assert (parsed.value_layers, parsed.time_limit, parsed.prefill) == (4, 50, 7)
    assert (parsed.horizon, parsed.envs) == (8, 2)


def test_no_preset_singles_out_a_task():
    assert {key for preset in presets().values() for key in preset} <= {*OPTIONS, *SUITES}


def test_a_setting_that_equals_what_auto_would_choose_names_no_other_folder():
    given = "--action_dist tanh_normal --expl additive_gaussian --scale_rewards False"
    assert names.label(parse(given)) == "dmve"
    assert names.label(parse("--obs state --critic_norm True")) == "dmve-obs_state"
    assert (
        names.label(parse("--obs state --critic_norm False")) == "dmve-obs_state-critic_norm_False"
    )


def test_defaults_follow_the_suite():
    gym, atari = parse("--task gym_Pendulum-v1 --configs cpu"), parse("--task atari_pong")
    assert (gym.action_repeat, gym.time_limit, settle(gym, False).scale_rewards) == (1, 0, True)
    assert (atari.action_repeat, atari.horizon, settle(atari, True).scale_rewards) == (4, 10, False)


@pytest.mark.parametrize(
    ("line", "folder"),
    [
        ("--horizon 30 --seed 2", "dmc_walker_walk/dmve-horizon30/2"),
        ("--horizon 15 --steps 5 --jit True", "dmc_walker_walk/dmve/0"),
        ("--configs cpu --method dreamer --obs state", "dmc_walker_walk/dreamer-cpu-obs_state/0"),
        ("--task gym_my.module:space/Id-v0", "gym_my.module-space-Id-v0/dmve/0"),
    ],
)
def test_the_folder_names_the_experiment(line, folder):
    assert str(names.folder(parse(line))) == f"logdir/{folder}"


def test_awkward_settings_give_short_distinct_folders():
    many = {name: 7 for name in OPTIONS if name.endswith(("_layers", "_size", "_every"))}
    del many["image_size"]
    labels = {names.label(resolve(**many, env_kwargs={"path": f"../{n}"})) for n in range(3)}
    assert len(labels) == 3 and all(len(label) < 121 and "/" not in label for label in labels)


CLEAN = "model_lr: 0.0005\nsteps: 1000000\npcont: true\nmethod: dreamer\n"
TYPED = "# mine\n\nModel-LR: 5e-4\nsteps: 1e6\npcont: True\nmethod: Dreamer\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_yaml_as_people_save_it(tmp_path, encoding, line_end):
    (tmp_path / "clean.yaml").write_text(CLEAN)
    (tmp_path / "typed.yaml").write_bytes(TYPED.replace("\n", line_end).encode(encoding))
    assert resolve(tmp_path / "typed.yaml") == resolve(tmp_path / "clean.yaml")


BOMB = "env_kwargs:\n  k0: &k0 [1, 1, 1, 1]\n" + "".join(
    f"  k{n}: &k{n} [{', '.join([f'*k{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizon: [", "not valid YAML"),
        ("horizon: 3\nhorizon: 4", "duplicate key"),
        ("horizon:3", "space after each colon"),
        ("horizn: 3", "Nearest: horizon"),
        ("horizon:", "whole number"),
        ("dmc: 3", "suite's block"),
        ("task: !!python/object/apply:os.getcwd []", "not valid YAML"),
        pytest.param("#" * 40_000, "over 32768 bytes", id="large"),
        pytest.param("a: " + "[" * 1000, "not valid YAML", id="deep"),
        pytest.param(BOMB, "short mapping", id="aliases"),
    ],
)
def test_bad_yaml(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(DmveError, match=message):
        resolve(tmp_path / "bad.yaml")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--horizn 3", "Nearest: --horizon"),
        ("--configs cpo", "presets are cpu, debug, release"),
        ("--top_k 16", "above horizon 15"),
        ("--method dreamer --horizon 1", "2 or more"),
        ("--batch_size 0", "from 1 to 4,096"),
        ("--batch_size 2.5", "whole number"),
        ("--num_units -3", "from 1 to"),
        ("--model_lr nan", "must be a number"),
        ("--steps inf", "whole number"),
        ("--batch_size 4096", "at most"),
        ("--pcont maybe", "True | False"),
        ("--weight_decay_pattern (", "regular expression"),
        ("--task walker_run", "begins with dmc_"),
        ("--horizon", "expected one argument"),
    ],
)
def test_bad_flags(line, message):
    with pytest.raises(DmveError, match=re.escape(message)):
        parse(line)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "dmc_walker_rum"}, "Nearest: dmc_walker_run"),
        ({"task": "gym_Pendulm-v1"}, "Nearest: gym_Pendulum-v1"),
        ({"task": "gym_absent:Thing-v0"}, "No module named 'absent'"),
        ({"task": "atari_pon"}, "Nearest: atari_pong"),
        ({"task": "gym_CartPole-v1", "action_dist": "tanh_normal"}, "has discrete actions"),
        ({"task": "gym_CartPole-v1", "env_kwargs": {"colour": 1}}, "colour"),
        ({"top_k": 99}, "above horizon"),
    ],
    ids=str,
)
def test_refusals_come_before_tensorflow_and_any_folder(tmp_path, options, message):
    process = start(REAL, logdir=tmp_path / "run", env={"PYTHONPROFILEIMPORTTIME": "1"}, **options)
    _, errors = finish(process, 1)
    assert message in errors and " tensorflow" not in errors
    assert not (tmp_path / "run").exists()


def test_help_explains_every_flag_without_heavy_imports():
    output, imports = finish(start(REAL, "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}))
    assert all(f"--{name} " in output for name in OPTIONS)
    assert "numpy" not in imports
