"""The algorithm: Dreamer's world model, and behaviour learned by value expansion inside it.

Equation numbers are those of the DMVE paper (Wang et al., arXiv 2009.09593). Shapes are written
with B sequences of T rows, N = B x T rows or starts, and H imagined steps.
"""

import math
from typing import NamedTuple

import tensorflow as tf
from tensorflow import stop_gradient

from dmve import planner
from dmve.config import Config
from dmve.distributions import Noise, OneHot, SquashedGaussian, unit_gaussian_loss
from dmve.kernels import Kernels, Tensor, float32, fused
from dmve.layout import owner
from dmve.networks import Networks, State, Tensors, merge_time, swap_time
from dmve.spaces import IMAGE_SHAPE, Spaces

# Value estimates
#
#   state     s_0   s_1   ...   s_H     `reward`, `value` and `discount` hold r_n, v_n and c_n
#   reward    r_0   r_1   ...   r_H     as [H + 1, N]. r_n is the reward for entering s_n, and
#   weight     1    c_0   ...   c_0 ... c_(H-1)        c_n the discount for going on from it.


def discount_weights(discount: Tensor) -> Tensor:
    """w_n = c_0 ... c_(n-1), without gradient."""
    return stop_gradient(tf.math.cumprod(discount, exclusive=True))


def value_expansions(reward: Tensor, value: Tensor, weight: Tensor) -> Tensor:
    """Eq. 9: V_h = sum(w_n r_n for n < h) + w_h v_h, for h = 1..H. Returns [H, N]."""
    return tf.cumsum((weight * reward)[:-1]) + (weight * value)[1:]


def select_horizons(gap: Tensor, top_k: int) -> Tensor:
    """Eq. 10: mark each start's K smallest gaps with 1 in [H, N]. Ties go to the shorter."""
    smallest = tf.math.top_k(-tf.transpose(gap), top_k).indices
    return tf.transpose(tf.reduce_sum(tf.one_hot(smallest, gap.shape[0]), 1))


def selected_mean(expansions: Tensor, selected: Tensor) -> Tensor:
    """Eq. 11: the mean of V_h over the selected horizons. Returns [N]."""
    return tf.reduce_sum(selected * expansions, 0) / tf.reduce_sum(selected, 0)


def lambda_expansions(expansions: Tensor, disclam: float) -> Tensor:
    """Eq. 12: the lambda-return cut at h, (1 - l) sum(l^(n-1) V_n, n < h) + l^(h-1) V_h."""
    decayed = [[disclam**n] for n in range(expansions.shape[0])] * expansions
    return (1 - disclam) * tf.cumsum(decayed, exclusive=True) + decayed


def lambda_returns(reward: Tensor, value: Tensor, discount: Tensor, disclam: float) -> Tensor:
    """Dreamer's R_n = r_n + c_n ((1 - l) v_(n+1) + l R_(n+1)), for all states but the last."""
    immediate = reward[:-1] + discount[:-1] * (1 - disclam) * value[1:]
    steps = zip(tf.unstack(immediate), tf.unstack(disclam * discount[:-1]), strict=True)
    returns = [value[-1]]
    for now, carried in reversed(list(steps)):
        returns.append(now + carried * returns[-1])
    return tf.stack(returns[:0:-1])


# Pixels


def scale_pixels(image: Tensor) -> Tensor:
    return float32(image) / 255 - 0.5


@fused
def image_loss(mean: Tensor, image: Tensor) -> Tensor:
    return tf.reduce_sum(unit_gaussian_loss(float32(mean), scale_pixels(image)), -1)


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """The mean over the rows or starts that `mask` marks on the last axis."""
    return tf.reduce_mean(tf.reduce_sum(x * mask, -1)) / tf.maximum(tf.reduce_sum(mask), 1)


class Report(NamedTuple):
    """What one pass over a batch computes."""

    losses: Tensors  # Of the model, the actor and the critic.
    gradients: Tensors  # By weight: of its own loss, times the loss scale.
    metrics: Tensors
    details: Tensors  # Intermediate values. A compiled update drops those that it does not need.


class Agent:
    """The losses and the policy at one set of weights. `scales` standardise states and rewards."""

    def __init__(
        self, config: Config, spaces: Spaces, kernels: Kernels, weights: Tensors, scales: Tensors
    ):
        self.config, self.spaces, self.kernels = config, spaces, kernels
        self.weights, self.scales = weights, scales
        self.tape = tf.GradientTape(persistent=True)
        with self.tape:
            self.tape.watch(weights)
            self.nets = Networks(config, spaces, kernels, lambda name, _: weights[name])

    def learn(self, batch: Tensors, noise: Noise, loss_scale: Tensors) -> Report:
        """One pass of Algorithm 1. All three gradients are taken at the same weights."""
        report = Report({}, {}, {}, {})

        def differentiate(group: str) -> None:
            own = {name: weight for name, weight in self.weights.items() if owner(name) == group}
            report.gradients.update(
                self.tape.gradient(report.losses[group], own, loss_scale[group])
            )

        with self.tape:
            inferred = self.learn_world(batch, noise, report)
        differentiate("model")
        if self.config.method == "planet":
            return report

        # Waiting for the model's gradient frees the convolutions' activations first.
        awaited = [] if self.config.has_small_batches else report.gradients.values()
        with tf.control_dependencies(awaited):
            posterior, reconstruction = tf.nest.map_structure(tf.identity, inferred)
        with self.tape:
            self.learn_behaviour(posterior, reconstruction, batch, noise, report)
        differentiate("actor")
        differentiate("critic")
        return report

    def learn_behaviour(
        self,
        posterior: State,
        reconstruction: Tensors,
        batch: Tensors,
        noise: Noise,
        report: Report,
    ) -> None:
        starts = self.starts(posterior)
        mask = self.start_rows(merge_time(batch["mask"]))
        states = self.imagine(starts, noise.fork("imagination"))

        # The methods share all of the above, and part here.
        if self.config.method == "dreamer":
            going_on = self.start_rows(merge_time(batch["discount"]))
            self.learn_by_lambda_returns(tf.split(states, [1, -1])[1], mask * going_on, report)
        else:
            twins = self.twin_starts(posterior, reconstruction, batch["action"], noise)
            self.learn_by_value_expansion(states, twins, mask, noise, report)

        entropy = self.act(starts.features).entropy(noise.fork("entropy"))
        report.metrics["action_ent"] = masked_mean(entropy, mask)
        report.details["imagined"] = states

    # The world model

    def learn_world(self, batch: Tensors, noise: Noise, report: Report) -> tuple[State, Tensors]:
        """Returns each row's posterior state, and the inputs decoded from it."""
        config, nets = self.config, self.nets
        rows = {name: merge_time(x) for name, x in batch.items()}
        inputs = self.preprocess(rows)
        embedding = nets.encoder(inputs)
        draws = noise.normal("posterior", [*batch["mask"].shape, config.stoch_size])
        state, posterior = nets.rssm.observe(embedding, batch["action"], draws)
        prior = nets.rssm.prior(state.deter)
        features = state.features
        decoded, reward = nets.decoder(features), nets.reward(features)

        target = rows["reward"] / self.scales["reward"]
        target = tf.tanh(target) if config.clip_rewards == "tanh" else target
        terms = {"reward_loss": unit_gaussian_loss(reward, target)}
        if "image" in decoded:
            flat = [-1, math.prod(IMAGE_SHAPE)]
            mean, image = tf.reshape(decoded["image"], flat), tf.reshape(rows["image"], flat)
            terms["image_loss"] = image_loss(mean, image)
        if "state" in decoded:
            errors = unit_gaussian_loss(float32(decoded["state"]), inputs["state"])
            terms["state_loss"] = tf.reduce_sum(errors, -1)
        if config.pcont:
            terms["pcont_loss"] = config.pcont_scale * tf.nn.sigmoid_cross_entropy_with_logits(
                config.discount * rows["discount"], nets.continuation(features)
            )
        terms = {name: masked_mean(term, rows["mask"]) for name, term in terms.items()}
        kl = masked_mean(posterior.divergence(prior), rows["mask"])
        divergence = tf.maximum(kl, config.free_nats)
        report.losses["model"] = sum(terms.values()) + config.kl_scale * divergence

        report.metrics.update(terms, div=divergence)
        report.metrics["prior_ent"] = masked_mean(prior.entropy(), rows["mask"])
        report.metrics["post_ent"] = masked_mean(posterior.entropy(), rows["mask"])
        report.details.update(decoded, embed=embedding, deter=state.deter, reward=reward, kl=kl)
        report.details.update(posterior=posterior, prior=prior)
        return state, decoded

    def preprocess(self, rows: Tensors) -> Tensors:
        inputs = {}
        if self.spaces.image:
            inputs["image"] = self.kernels.cast_result(scale_pixels)(rows["image"])
        if self.spaces.sees_state:
            standard = (rows["state"] - self.scales["state_mean"]) / self.scales["state_std"]
            inputs["state"] = tf.clip_by_value(standard, -10, 10)
        return inputs

    # Imagination

    def starts(self, states: State) -> State:
        return State(*(stop_gradient(self.start_rows(x)) for x in states))

    def start_rows(self, rows: Tensor) -> Tensor:
        """Every row, or with `pcont` all but each sequence's last."""
        if not self.config.pcont:
            return rows
        return merge_time(tf.reshape(rows, [-1, self.config.batch_length, *rows.shape[1:]])[:, :-1])

    def act(self, features: Tensor) -> SquashedGaussian | OneHot:
        output = self.nets.actor(features)
        if self.spaces.actions.discrete:
            return OneHot(output)
        return SquashedGaussian(output, self.config.action_init_std)

    def imagine(self, start: State, noise: Noise) -> Tensor:
        """Roll the prior under the actor. Returns s_0..s_H as [H + 1, N, z + h]."""
        state, states = start, [start.features]
        for step in range(self.config.horizon):
            draws = noise.fork(step)
            action = self.act(stop_gradient(states[-1])).sample(draws)
            state = self.nets.rssm.imagine_step(state, action, draws.normal("z", state.stoch.shape))
            states.append(state.features)
        return tf.stack(states)

    def discounts(self, states: Tensor) -> Tensor:
        if self.config.pcont:
            return tf.sigmoid(self.nets.continuation(states))
        return tf.fill(states.shape[:-1], self.config.discount)

    # Behaviour, as Dreamer learns it

    def learn_by_lambda_returns(self, states: Tensor, mask: Tensor, report: Report) -> None:
        """`states` are s_1..s_H. All but the last get a target."""
        reward, value = self.nets.reward(states), self.nets.critic(states)
        discount = self.discounts(states)
        returns = lambda_returns(reward, value, discount, self.config.disclam)
        weight = discount_weights(discount[:-1])
        errors = unit_gaussian_loss(value[:-1], stop_gradient(returns))
        report.losses["actor"] = -masked_mean(weight * returns, mask)
        report.losses["critic"] = masked_mean(weight * errors, mask)
        report.details["lambda_returns"] = returns

    # Behaviour, by value expansion

    def twin_starts(
        self, posterior: State, reconstruction: Tensors, actions: Tensor, noise: Noise
    ) -> State | None:
        """Where the second rollout starts, if the method makes one."""
        config, rssm = self.config, self.nets.rssm
        if not config.selects_horizons or config.selection in ("random", "shortest"):
            return None
        if config.selection == "noise":
            return self.starts(posterior)
        embedding = self.nets.encoder(reconstruction)
        draws = noise.normal("reconstruction", [*actions.shape[:2], config.stoch_size])
        if config.recon_state == "refilter":
            return self.starts(rssm.observe(embedding, actions, draws)[0])
        return self.starts(rssm.infer(posterior.deter, embedding, merge_time(draws)))  # Line 8.

    def expand(self, reward: Tensor, value: Tensor, weight: Tensor) -> Tensor:
        expansions = value_expansions(reward, value, weight)
        if self.config.method == "dmve_lambda":
            return lambda_expansions(expansions, self.config.disclam)
        return expansions

    def gaps(self, expansions: Tensor, twins: State | None, weight: Tensor, noise: Noise) -> Tensor:
        """How far each V_h moves when a start is swapped for its twin. Controls stand in for it."""
        if twins is not None:
            states = self.imagine(twins, noise.fork("twin imagination"))
            twin = self.expand(self.nets.reward(states), self.nets.critic(states), weight)
            return stop_gradient(tf.abs(expansions - twin))
        if self.config.selection == "random":
            return noise.uniform("selection", expansions.shape)
        return tf.zeros_like(expansions)  # All tie, so the shortest win.

    def learn_by_value_expansion(
        self, states: Tensor, twins: State | None, mask: Tensor, noise: Noise, report: Report
    ) -> None:
        config, critic = self.config, self.nets.critic
        reward, value = self.nets.reward(states), critic(states)
        weight = discount_weights(self.discounts(states))
        expansions = self.expand(reward, value, weight)

        # Eq. 6: the actor maximises the largest V_h.
        if config.method == "dmve_lambda":
            largest = tf.reduce_max(expansions, 0)
        else:
            # It holds one v_h, so the critic's backward pass needs one state per start, not H.
            best = tf.one_hot(tf.argmax(expansions, 0) + 1, config.horizon + 1, axis=0)
            best_state = tf.reduce_sum(self.kernels.cast(best)[..., None] * states, 0)
            at_best = value_expansions(reward, best * critic(best_state), weight)
            largest = tf.reduce_sum(best[1:] * at_best, 0)
        report.losses["actor"] = -masked_mean(largest, mask)

        # Eq. 7: the critic fits the mean V_h of the selected horizons.
        if config.selects_horizons:
            report.details["gap"] = gap = self.gaps(expansions, twins, weight, noise)
            selected = select_horizons(gap, config.top_k)
        else:
            selected = tf.one_hot(tf.fill(mask.shape, config.horizon - 1), config.horizon, axis=0)
        target = stop_gradient(selected_mean(expansions, selected))
        report.losses["critic"] = masked_mean(unit_gaussian_loss(critic(states[0]), target), mask)

        counts = tf.reduce_sum(selected * mask, 1)
        report.metrics["horizon_histogram"] = shares = counts / tf.reduce_sum(counts)
        report.metrics["horizon_mean"] = tf.reduce_sum(shares * tf.range(1.0, config.horizon + 1))
        report.details.update(expansions=expansions, selected=selected, target=target)

    # Acting

    def policy(
        self, observation: Tensors, memory: Tensors, amount: Tensor, noise: Noise, training: bool
    ) -> Tensors:
        """One decision per environment. `memory` is the last result, or zeros after a reset."""
        rssm = self.nets.rssm
        deter = rssm.advance(State(memory["stoch"], memory["deter"]), memory["action"])
        embedding = self.nets.encoder(self.preprocess(observation))
        state = rssm.infer(deter, embedding, noise.normal("posterior", memory["stoch"].shape))
        if self.config.method == "planet":
            action = planner.plan(self.config, self.spaces.actions, self.nets, state, noise)
        elif training:
            action = self.act(state.features).sample(noise)
        else:
            action = self.act(state.features).mode(noise)
        if training or self.config.eval_noise:
            action = self.explore(action, amount, noise.fork("exploration"))
        return {"stoch": state.stoch, "deter": state.deter, "action": action}

    def explore(self, action: Tensor, amount: Tensor, noise: Noise) -> Tensor:
        def valid(action: Tensor) -> Tensor:
            if self.spaces.actions.discrete:
                return tf.one_hot(tf.argmax(action, -1), action.shape[-1])
            return tf.clip_by_value(action, -1, 1)

        if self.config.expl == "additive_gaussian":
            return valid(action + amount * noise.normal("shift", action.shape))
        random = 2 * noise.uniform("action", action.shape) - 1
        if self.config.expl == "completely_random":
            return valid(random)
        return valid(tf.where(noise.uniform("coin", [action.shape[0], 1]) < amount, random, action))

    def predict(self, batch: Tensors, noise: Noise, context: int = 5) -> Tensor:
        """The images of [B, T] sequences, foreseen from `context` rows and the actions alone."""
        rssm, (count, length) = self.nets.rssm, batch["mask"].shape
        draws = noise.normal("z", [count, length, self.config.stoch_size])
        context = min(context, length - 1)
        seen = {name: merge_time(x[:, :context]) for name, x in batch.items()}
        embedding = self.nets.encoder(self.preprocess(seen))
        known, _ = rssm.observe(embedding, batch["action"][:, :context], draws[:, :context])
        known = State(*(tf.reshape(x, [count, context, -1]) for x in known))
        future = tf.scan(
            lambda state, inputs: rssm.imagine_step(state, *inputs),
            [swap_time(x[:, context:]) for x in (batch["action"], draws)],
            State(*(x[:, -1] for x in known)),
        )
        features = tf.concat([known.features, swap_time(future.features)], 1)
        pixels = 255 * (self.nets.decoder(merge_time(features))["image"] + 0.5)
        return tf.reshape(tf.cast(tf.clip_by_value(pixels, 0, 255), tf.uint8), batch["image"].shape)
