"""Slips on the command line, and the remedy that each gets."""

import pytest

from dmve.cli import main


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("train --seed 1 2", "Use `sweep`"),
        ("train --configs cpu,debug", "Put spaces between"),
        ("eval method/0 method/1", "See `dmve eval --help`"),
        ("eval method", "not a dmve run. Give the folder that holds run.json, such as method/0."),
        ("export method/0/checkpoints/best.npz", "such as method/0."),
        ("eval other", "other does not exist"),
    ],
)
def test_a_slip_gets_its_remedy(tmp_path, monkeypatch, capsys, command, remedy):
    (checkpoints := tmp_path / "method/0/checkpoints").mkdir(parents=True)
    for path in (checkpoints / "best.npz", checkpoints.parent / "run.json"):
        path.touch()
    monkeypatch.chdir(tmp_path)
    assert main(command.split()) == 1
    assert remedy in capsys.readouterr().err
