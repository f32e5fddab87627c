"""The same numbers as upstream Dreamer and the authors' DMVE code."""

import numpy as np
import pytest
from agent_support import make_learner, one_pass, pixel_spaces, reference, relative_error

from dmve.config.settling import settle
from dmve.config.stacking import resolve
from dmve.training.learner import tensorflow_programs

RELEASE = dict(recon_state="refilter", reward_layers=4, value_layers=4)
SETTINGS = {
    "dreamer": dict(method="dreamer"),
    "dreamer_pcont": dict(method="dreamer", pcont=True),
    "dmve_release": RELEASE,
    "dmve_release_pcont": dict(RELEASE, pcont=True),
}
MODES = ["eager", *(pytest.param(mode, marks=pytest.mark.slow) for mode in ("graph", "xla"))]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", SETTINGS)
def test_every_value_and_gradient_matches(name, mode):
    file = reference(name)
    learner = make_learner(file["weight"], jit=mode == "xla", **SETTINGS[name])
    report, gradients = one_pass(learner, file["batch"], compiled=mode != "eager")

    ours = report.details | {f"loss/{group}": loss for group, loss in report.losses.items()}
    for kind in ("posterior", "prior"):
        ours[f"{kind}_mean"], ours[f"{kind}_std"] = ours[kind]
    ours |= {"image_mean_corner": ours["image"][:, :4, :4], "reward_mean": ours["reward"]}
    if "dreamer" in name:
        ours["imagined"] = ours["imagined"][1:]
    else:
        horizons = np.nonzero(ours["selected"].T)[1].reshape(-1, 3).T
        # The authors average the likelihood over the selected values: half their variance more.
        ours["loss/critic"] += np.take_along_axis(ours["expansions"], horizons, 0).var(0).mean() / 2
        ours["selected"] = horizons + 1

    for key, expected in file["expect"].items():
        actual = np.reshape(ours[key], expected.shape)
        assert np.abs(actual - expected).max() < 1e-4 * np.abs(expected).max(), key
    assert gradients.keys() == file["grad"].keys()
    for key, expected in file["grad"].items():
        assert relative_error(gradients[key], expected) < 1e-4, key


def test_parameter_counts():
    programs = tensorflow_programs(settle(resolve(), False), pixel_spaces(6))
    assert programs.layout.sizes == {"model": 5_296_820, "actor": 578_412, "critic": 413_601}
