"""An idea in one file: subclasses of dmve.Agent, through every command."""

import csv
import shutil

import numpy as np
import pytest
from agent_support import KEY, make_learner, one_pass, reference, tf
from run_support import ROOT, WALK, finish, rows, saved, start, train_in_numpy

import dmve
from dmve.agent import masked_mean
from dmve.analysis.value_error.estimates import estimator
from dmve.config import names
from dmve.config.stacking import resolve
from dmve.distributions import Noise
from dmve.errors import DmveError

BATCH = reference("dreamer")["batch"]
STEVE = "examples.inverse_variance:InverseVariance"


class TwinCritics(dmve.Agent):
    """Adds a network, a weight of its own, a loss and a metric."""

    share = 1.0

    def networks(self, layers):
        self.second = dmve.Head(layers.trained_by("critic"), "critic2", 1)
        self.gain = layers.trained_by("critic").weight("norm/scale", [1], "ones")
        return super().networks(layers)

    def critic_loss(self, rollout, target):
        value = self.gain * self.second(rollout.states[:1])
        error = self.share * tf.reduce_mean((value - target) ** 2)
        loss = super().critic_loss(rollout, target)
        return loss.plus(critic2_loss=error).logging(gain=self.gain[0])


class Seven(dmve.Agent):
    def critic_target(self, rollout, noise):
        return dmve.Result(tf.fill(rollout.value[:1].shape, 7.0), {})


class Faulty(dmve.Agent):
    fault = ""

    def networks(self, layers):
        if self.fault in ("unused", "encoder/conv0/bias"):
            layers.weight(self.fault, [2], "zeros")
        if self.fault == "random":
            layers.weight("x", [2], "random")
        return super().networks(layers)

    def horizon_weights(self, rollout, noise):
        return tf.ones([6, 1] if self.fault == "weights" else [6, 18])

    def actor_objective(self, rollout, noise):
        objective = super().actor_objective(rollout, noise)
        return dmve.Result(objective.value[:, None], {}) if self.fault == "actor" else objective

    def world_loss(self, belief):
        extra = belief.rows["reward"] if self.fault == "loss" else 0.0
        loss = super().world_loss(belief).plus(extra=extra)
        if self.fault == "column":
            masked_mean(belief.rows["reward"][:, None], belief.rows["mask"])
        if self.fault in ("div", "step", "actor_loss"):
            return loss.logging(**{self.fault: 0.5})
        if self.fault == "vector":
            return loss.logging(rewards=belief.rows["reward"])
        return loss.value if self.fault == "bare" else loss


class Misspelt(dmve.Agent):
    def horizon_weight(self, rollout, noise):
        return rollout.weight[1:]


class Tempered(dmve.Agent):
    def networks(self, layers):
        self.temperature = layers.weight("temperature", [], "zeros")
        return super().networks(layers)

    def world_losses(self):
        return {"heat": (self.temperature - 1) ** 2}

    def world_loss(self, belief):
        return super().world_loss(belief).plus(**self.world_losses()).logging(half=0.5)


def update(learner):
    learner.commit(learner.programs.update(learner.state, learner.programs.put(BATCH), KEY))


def test_a_scalar_weight_learns_under_muon_and_a_helper_may_resemble_a_method():
    update(learner := make_learner(agent=Tempered, model_optimizer="muon", model_lr=0.1))
    assert learner.snapshot().weight["temperature"] == pytest.approx(0.1, rel=0.01)
    assert learner.take_metrics().items() >= {"heat": 1, "half": 0.5}.items()


def test_an_edited_module_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    for text, reported in (("", False), ("# A comment.", False), ("x = 1", True)):
        (tmp_path / "edited.py").write_text(text)
        train_in_numpy(agent="edited:Idea", **WALK)
        assert ("The code differs" in caplog.text) == reported


def test_a_subclass_adds_a_network_a_loss_and_a_metric():
    learner = make_learner(agent=TwinCritics, agent_kwargs={"share": 2})
    assert {"critic2/out/kernel", "norm/scale"} < set(learner.programs.layout.names("critic"))
    assert learner.snapshot().weight["norm/scale"] == 1
    (report, gradients), (plain, before) = one_pass(learner, BATCH), one_pass(make_learner(), BATCH)
    second = learner.programs.agent(learner.model).second(report.details["imagined"][0])
    expected = 2 * np.mean((second - report.details["target"]) ** 2)
    assert report.metrics["critic2_loss"] == pytest.approx(expected, rel=1e-4)
    assert report.losses["critic"] == pytest.approx(plain.losses["critic"] + expected, rel=1e-4)
    assert report.metrics["gain"] == 1 and gradients["norm/scale"] != 0
    for name, gradient in before.items():
        np.testing.assert_array_equal(gradients[name], gradient)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"agent": "absent:Agent"}, "No module named 'absent'"),
        ({"agent": "dmve:Agnet"}, "Cannot load the agent"),
        ({"agent": "dmve:Head"}, "not a subclass"),
        ({"agent": "my_agent.py"}, "module:Class"),
        ({"agent_kwargs": {"fualt": ""}}, "Nearest: fault"),
        ({"agent_kwargs": {"fault": 3}}, "like its default"),
        ({"agent_kwargs": {"fault": "unused"}}, "does not depend on its weight unused"),
        ({"agent_kwargs": {"fault": "encoder/conv0/bias"}}, "two weights named"),
        ({"agent_kwargs": {"fault": "random"}}, "Give glorot or orthogonal"),
        ({"agent_kwargs": {"fault": "weights"}}, r"\[6, 1\]. Make it \[H = 6, N = 18\]"),
        ({"agent_kwargs": {"fault": "actor"}}, r"actor_objective gave the shape \[18, 1\]"),
        ({"agent_kwargs": {"fault": "loss"}}, r"world_loss gave the shape \[18\]"),
        ({"agent_kwargs": {"fault": "bare"}}, "world_loss gave a .*Tensor. Return a dmve.Result"),
        ({"agent_kwargs": {"fault": "column"}}, "masked_mean"),
        ({"agent_kwargs": {"fault": "vector"}}, "Log a scalar"),
        *(
            ({"agent_kwargs": {"fault": x}}, f"named {x} already")
            for x in ("div", "step", "actor_loss")
        ),
        ({"agent": Misspelt}, "Name it horizon_weights"),
    ],
    ids=str,
)
def test_mistakes_are_named(options, message):
    with pytest.raises(DmveError, match=message):
        update(make_learner(**{"agent": Faulty} | options))


def test_the_folder_names_the_class():
    assert names.label(resolve(agent=dmve.Agent)) == "dmve"
    assert names.label(resolve(agent=Seven)) == "dmve-agent_test_subclasses.Seven"


def test_inverse_variance_against_numpy():
    learner = make_learner(agent=STEVE, agent_kwargs={"rollouts": 3})
    found = one_pass(learner, BATCH, Noise)[0].details
    agent, noise = learner.programs.agent(learner.model), Noise(tf.constant(KEY))
    belief, draws = agent.observe(learner.programs.put(BATCH), noise), []
    for number in range(3):
        states = agent.imagine(belief.state, noise.fork(f"variance {number}"))
        reward, value = agent.nets.reward(states).numpy(), agent.nets.critic(states).numpy()
        discount = 0.99 ** np.arange(7)[:, None]
        draws.append(np.cumsum(discount * reward, 0)[:-1] + (discount * value)[1:])
    expected = np.average(found["expansions"], 0, 1 / np.var(draws, 0))
    np.testing.assert_allclose(found["target"], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("options", "row"),
    [
        ({"agent": Seven}, None),
        ({"method": "dreamer"}, "lambda"),
        ({"selection": "noise"}, "noise"),
    ],
)
def test_value_errors_measure_the_runs_own_target(options, row):
    learner = make_learner(horizon=4, top_k=2, **options)
    values, _ = estimator(learner)([{name: x[0, 0] for name, x in BATCH.items()}], KEY)
    np.testing.assert_allclose(values["target"], values[row] if row else 7, atol=1e-6)
    assert not np.allclose(values["target"], values["gap"])


def test_value_errors_of_dmve_lambda_measure_lambda_returns():
    learner = make_learner(method="dmve_lambda", horizon=2, top_k=2, disclam=0.5)
    values, _ = estimator(learner)([{name: x[0, 0] for name, x in BATCH.items()}], KEY)
    first, second = values["expansions"]
    np.testing.assert_allclose(values["target"], 0.75 * first + 0.25 * second, atol=1e-5)


@pytest.mark.slow
def test_the_patch_encoder_trains_in_place_of_the_convolutions(tmp_path):
    options = WALK | dict(task="gym_toy_envs:Homing-v0", agent="examples.patch_encoder:PatchAgent")
    run = dmve.train(logdir=tmp_path, agent_kwargs={"patch": 16}, model_lr=3e-3, **options)
    weights = saved(run)
    assert weights["weight/encoder/embed/kernel"].shape == (3 * 16 * 16, 16)
    assert not [name for name in weights if "encoder/conv" in name]
    assert np.abs(weights["mean/encoder/embed/kernel"]).max() > 0
    losses = [row["image_loss"] for row in rows(run) if "image_loss" in row]
    assert losses[-1] < losses[0]


@pytest.mark.slow
def test_a_module_in_the_working_folder_serves_sweep_eval_and_export(tmp_path, monkeypatch):
    shutil.copy(ROOT / "examples" / "inverse_variance.py", tmp_path / "idea.py")
    monkeypatch.chdir(tmp_path)
    options = WALK | dict(agent="idea:InverseVariance", agent_kwargs={"rollouts": 2}, steps=120)
    tools = ROOT / "tools.py"
    finish(start(tools, "sweep", **options))
    (run,) = tmp_path.glob("logdir/*/*-agent_idea.InverseVariance-agent_kwargs_rollouts2-*/0")
    finish(start(tools, "eval", run, "--value_error", episodes=2, rollouts=2, outdir="errors"))
    with (tmp_path / "errors" / "value_error.csv").open() as file:
        bias = {r["estimate"]: r["value"] for r in csv.DictReader(file) if r["quantity"] == "bias"}
    assert bias["the run's target"] != bias["DMVE"]
    finish(start(tools, "export", run, outdir="policy"))
    (tmp_path / "idea.py").unlink()
    assert "No module named 'idea'" in finish(start(tools, "eval", run), 1)[1]
