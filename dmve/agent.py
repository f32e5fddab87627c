"""The algorithm: Dreamer's world model, and behaviour learned by value expansion inside it.

One update of Algorithm 1 is `learn_world` and then `learn_behaviour`, at the same weights.
Equation numbers are those of the DMVE paper (Wang et al., arXiv 2009.09593). Shapes are written
with B sequences of T rows, N starts among those rows, and H imagined steps.
"""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow import stop_gradient

from dmve import planner
from dmve.backend.kernels import Tensor, Tensors, expect_shape, float32, fused
from dmve.backend.layers import Layers
from dmve.distributions import Noise, Policy, nearest_action, tfd, unit_gaussian_loss
from dmve.envs.spaces import MASK, depth_as_grey
from dmve.errors import DmveError
from dmve.networks import Networks, State, merge_time, swap_time, take

MASK_LOSS_SCALE = 10  # As for `pcont`: a bit that decides so much is worth its nats.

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
    """Eq. 11: the mean of V_h over the selected horizons, or under any weights. Returns [N]."""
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


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """The mean over the rows or starts that `mask` marks on the last axis."""
    expect_shape("The last axis in masked_mean", x.shape[-1:], rows=mask.shape[0])
    return tf.reduce_mean(tf.reduce_sum(x * mask, -1)) / tf.maximum(tf.reduce_sum(mask), 1)


def centred(pixels: Tensor) -> Tensor:
    return float32(pixels) / 255 - 0.5


@fused
def image_loss(mean: Tensor, pixels: Tensor) -> Tensor:
    return tf.reduce_sum(unit_gaussian_loss(float32(mean), centred(pixels)), -1)


# What the steps of an update hand to one another


class Result(NamedTuple):
    """A loss or a target, and the metrics to log with it."""

    value: Tensor
    metrics: Tensors

    def plus(self, **terms: Tensor) -> "Result":
        """With further scalar terms, each of which is logged under its name."""
        return Result(self.value + sum(terms.values()), self.logging(**terms).metrics)

    def logging(self, **metrics: Tensor) -> "Result":
        if taken := metrics.keys() & self.metrics.keys():
            raise DmveError(f"There is a metric named {min(taken)} already. Choose another name.")
        return Result(self.value, self.metrics | metrics)


def checked(method: str, result: Result, **axes: int | range) -> Result:
    if not isinstance(result, Result):
        raise DmveError(f"{method} gave a {type(result).__name__}. Return a dmve.Result.")
    expect_shape(method, result.value.shape, **axes)
    return result


class Belief(NamedTuple):
    """A batch, and what the world model makes of it. All but the first are [B x T, ...]."""

    before: State  # The state that each sequence is filtered from.
    rows: Tensors  # The observation, `action`, `reward`, `discount` and `mask`.
    state: State  # A sample of the posterior.
    posterior: Tensor  # The parameters of q(z | h, o).
    reconstruction: Tensors  # The decoder's means.


class Rollout(NamedTuple):
    """Imagined states, and what the heads say of them. Those are [H + 1, N, ...]."""

    belief: Belief
    starts: np.ndarray  # The belief's rows that it began from.
    states: Tensor
    reward: Tensor
    value: Tensor
    discount: Tensor
    weight: Tensor
    mask: Tensor  # [N]: 0 for a start that lies past its episode's end.

    def lambda_returns(self, disclam: float) -> Tensor:
        return lambda_returns(self.reward, self.value, self.discount, disclam)


class Agent:
    """The losses and the policy at one set of weights. docs/changing.md shows how to subclass it.

    `units` are the running statistics that standardise states and rewards.
    """

    def __init__(self, layers: Layers, units: Tensors):
        self.config, self.spaces, self.kernels = layers.config, layers.spaces, layers.kernels
        self.units = units
        self.nets = self.networks(layers)

    def networks(self, layers: Layers) -> Networks:
        return Networks(layers)

    # The world model

    def learn_world(
        self, batch: Tensors, noise: Noise, before: State | None
    ) -> tuple[Belief, Result]:
        belief = self.observe(batch, noise, before)
        return belief, checked("world_loss", self.world_loss(belief))

    def observe(self, batch: Tensors, noise: Noise, before: State | None = None) -> Belief:
        """Filter each sequence from the state before it, where that is known, or from zeros."""
        before = before or self.nets.rssm.zeros(batch["mask"].shape[0])
        rows = self.downsample({name: merge_time(x) for name, x in batch.items()})
        embedding = self.nets.encoder(self.preprocess(rows))
        draws = noise.normal("posterior", [*batch["mask"].shape, self.config.stoch_size])
        state, posterior = self.nets.rssm.observe(embedding, batch["action"], draws, before)
        return Belief(before, rows, state, posterior, self.nets.decoder(state.features))

    def world_loss(self, belief: Belief) -> Result:
        config, nets, rows, features = self.config, self.nets, belief.rows, belief.state.features
        reward = rows["reward"] / self.units["reward"]
        reward = tf.tanh(reward) if config.clip_rewards == "tanh" else reward
        errors = unit_gaussian_loss(nets.reward(features), reward)
        terms = {"reward_loss": config.reward_loss_scale * errors}
        if self.spaces.pictures:
            images = belief.reconstruction["image"], rows["image"]
            errors = image_loss(*(tf.reshape(x, [x.shape[0], -1]) for x in images))
            # A pixel counts for all those that it is the mean of.
            terms["image_loss"] = (self.spaces.side // config.image_size) ** 2 * errors
        for name, scale in (("state", 1), (MASK, MASK_LOSS_SCALE)):
            if name in self.spaces.inputs:
                mean, seen = float32(belief.reconstruction[name]), self.preprocess(rows)[name]
                terms[f"{name}_loss"] = scale * tf.reduce_sum(unit_gaussian_loss(mean, seen), -1)
        if config.pcont:
            going_on = tfd.Bernoulli(nets.continuation(features))
            errors = -going_on.log_prob(config.discount * rows["discount"])
            terms["pcont_loss"] = config.pcont_scale * errors
        terms = {name: masked_mean(term, rows["mask"]) for name, term in terms.items()}

        posterior = nets.rssm.gaussian(belief.posterior)
        prior = nets.rssm.gaussian(nets.rssm.prior(belief.state.deter))
        kl = masked_mean(tfd.kl_divergence(posterior, prior), rows["mask"])
        divergence = tf.maximum(kl, config.free_nats)
        if config.kl_share < 1:  # The rest of it trains the prior alone, and has no floor.
            fixed = nets.rssm.gaussian(stop_gradient(belief.posterior))
            rest = masked_mean(tfd.kl_divergence(fixed, prior), rows["mask"])
            divergence = config.kl_share * divergence + (1 - config.kl_share) * rest
        return Result(sum(terms.values()) + config.kl_scale * divergence, terms).logging(
            div=divergence,
            prior_ent=masked_mean(prior.entropy(), rows["mask"]),
            post_ent=masked_mean(posterior.entropy(), rows["mask"]),
        )

    def downsample(self, rows: Tensors) -> Tensors:
        """Makes `image` all cameras' channels as levels of grey, at the agent's size."""
        images = [rows["image"]] if "image" in rows else []
        if "depth" in rows:
            grey = tf.clip_by_value(depth_as_grey(rows["depth"], self.units), -512, 767)
            images = [*map(float32, images), grey]
        pooled = [self.kernels.pool(image, self.config.image_size) for image in images]
        return rows | {"image": tf.concat(pooled, -1)} if pooled else rows

    def preprocess(self, rows: Tensors) -> Tensors:
        inputs = {MASK: float32(rows[MASK])} if self.spaces.mask else {}
        if self.spaces.pictures:
            inputs["image"] = self.kernels.cast_result(centred)(rows["image"])
        if self.spaces.sees_state:
            standard = (rows["state"] - self.units["state_mean"]) / self.units["state_std"]
            inputs["state"] = tf.clip_by_value(standard, -10, 10)
        return inputs

    # Imagination

    def starts(self) -> np.ndarray:
        """The rows to imagine from. With `pcont`, a sequence's last is none of them."""
        size, length = self.config.batch_size, self.config.batch_length
        times = np.arange(length - self.config.pcont)[:: -self.config.imagine_every][::-1]
        return (length * np.arange(size)[:, None] + times).ravel()

    def act(self, features: Tensor, legal: Tensor | None = None) -> Policy:
        """In imagination, the world model says which actions are legal."""
        legal = self.nets.decoder.legal(features) if legal is None else legal
        output = self.nets.actor(features)
        return Policy(self.spaces.actions, output, self.config.action_init_std, legal)

    def imagine(self, start: State, noise: Noise) -> Tensor:
        """Roll the prior under the actor. Returns s_0..s_H as [H + 1, N, z + h]."""
        state = State(*map(stop_gradient, start))
        states = [state.features]
        for step in range(self.config.horizon):
            draws = noise.fork(step)
            action = self.act(stop_gradient(states[-1])).sample(draws)
            state = self.nets.rssm.imagine_step(state, action, draws.normal("z", state.stoch.shape))
            states.append(state.features)
        return tf.stack(states)

    def rollout(self, belief: Belief, starts: np.ndarray, states: Tensor) -> Rollout:
        discount = tf.fill(states.shape[:-1], self.config.discount)
        if self.config.pcont:
            discount = tf.sigmoid(self.nets.continuation(states))
        heads = self.nets.reward(states), self.nets.critic(states), discount
        mask = tf.gather(belief.rows["mask"], starts)
        return Rollout(belief, starts, states, *heads, discount_weights(discount), mask)

    def expansions(self, rollout: Rollout) -> Tensor:
        expansions = value_expansions(rollout.reward, rollout.value, rollout.weight)
        if self.config.method == "dmve_lambda":
            return lambda_expansions(expansions, self.config.disclam)
        return expansions

    # Behaviour

    def learn_behaviour(self, belief: Belief, noise: Noise) -> tuple[Result, Result]:
        """The actor's loss and the critic's."""
        starts = self.starts()
        start = belief.state.at(starts)
        states = self.imagine(start, noise.fork("imagination"))
        rollout = real = self.rollout(belief, starts, states)
        if self.config.method == "dreamer":  # It learns from s_1 on, and not after a terminal row.
            rollout = self.rollout(belief, starts, tf.split(states, [1, -1])[1])
            going_on = tf.gather(belief.rows["discount"], starts)
            rollout = rollout._replace(mask=rollout.mask * going_on)

        objective, target = self.actor_objective(rollout, noise), self.critic_target(rollout, noise)
        checked("actor_objective", objective, N=starts.size)
        states_with_targets = range(1, rollout.states.shape[0] + 1)
        checked("critic_target", target, M=states_with_targets, N=starts.size)
        mean_objective = masked_mean(objective.value, rollout.mask)
        actor = Result(-mean_objective, objective.metrics)
        policy = self.act(stop_gradient(start.features))
        entropy = masked_mean(policy.entropy(noise.fork("entropy")), real.mask)
        if spread := self.config.action_spread:
            wanted = masked_mean(policy.entropy_at(spread), real.mask)
            actor = self.with_entropy_bonus(actor, entropy, wanted)
        critic = checked("critic_loss", self.critic_loss(rollout, stop_gradient(target.value)))
        value = masked_mean(rollout.value, rollout.mask)
        return actor.logging(action_ent=entropy), critic.logging(value_mean=value, **target.metrics)

    def with_entropy_bonus(self, loss: Result, entropy: Tensor, target: Tensor) -> Result:
        """As in SAC, the bonus grows while the entropy is below its target, and else shrinks."""
        log_bonus = self.nets.log_bonus
        bonus, excess = stop_gradient(tf.exp(log_bonus)), stop_gradient(entropy - target)
        steering = (log_bonus - stop_gradient(log_bonus)) * excess  # Zero, but for its gradient.
        total = loss.value - bonus * entropy + bonus * steering
        return Result(total, loss.metrics).logging(entropy_bonus=bonus)

    def actor_objective(self, rollout: Rollout, noise: Noise) -> Result:
        """What the actor maximises at each start, as [N]. Eq. 6 makes it the largest V_h."""
        config = self.config
        if config.method == "dreamer":
            returns = rollout.lambda_returns(config.disclam)
            return Result(tf.reduce_mean(rollout.weight[:-1] * returns, 0), {})
        expansions = self.expansions(rollout)
        if config.method == "dmve_lambda":
            return Result(tf.reduce_max(expansions, 0), {})
        # The same maximum. It depends on the critic at one of the H states only, so evaluating
        # the critic there again spares its backward pass the others.
        best = tf.one_hot(tf.argmax(expansions, 0) + 1, config.horizon + 1, axis=0)
        best_state = tf.reduce_sum(self.kernels.cast(best)[..., None] * rollout.states, 0)
        at_best = self.expansions(rollout._replace(value=best * self.nets.critic(best_state)))
        return Result(tf.reduce_sum(best[1:] * at_best, 0), {})

    def critic_target(self, rollout: Rollout, noise: Noise) -> Result:
        """Targets for the rollout's first M states, as [M, N]. Eq. 11 gives one, for s_0."""
        config = self.config
        if config.method == "dreamer":
            return Result(rollout.lambda_returns(config.disclam), {})
        weights = self.horizon_weights(rollout, noise)
        expect_shape("horizon_weights", weights.shape, H=config.horizon, N=rollout.mask.shape[0])
        shares = tf.reduce_sum(weights / tf.reduce_sum(weights, 0) * rollout.mask, 1)
        shares /= tf.reduce_sum(shares)
        mean = tf.reduce_sum(shares * tf.range(1.0, config.horizon + 1))
        target = selected_mean(self.expansions(rollout), weights)
        return Result(target[None], {"horizon_histogram": shares, "horizon_mean": mean})

    def critic_loss(self, rollout: Rollout, target: Tensor) -> Result:
        """Eq. 7."""
        count = target.shape[0]
        # Evaluating s_0 again spares the backward pass the states that have no target.
        value = rollout.value[:count] if count > 1 else self.nets.critic(rollout.states[:1])
        errors = rollout.weight[:count] * unit_gaussian_loss(value, target)
        return Result(masked_mean(errors, rollout.mask), {})

    # Choosing horizons

    def horizon_weights(self, rollout: Rollout, noise: Noise) -> Tensor:
        """How much each V_h counts in a start's target, as [H, N]. They need not sum to 1."""
        config, shape = self.config, rollout.weight[1:].shape
        if config.method == "mve_li":
            return tf.one_hot([config.horizon - 1] * shape[1], config.horizon, axis=0)
        if config.selection == "random":
            return select_horizons(noise.uniform("selection", shape), config.top_k)
        if config.selection == "shortest":
            return select_horizons(tf.zeros(shape), config.top_k)
        return select_horizons(self.gaps(rollout, noise), config.top_k)

    def gaps(self, rollout: Rollout, noise: Noise) -> Tensor:
        """How far each V_h moves when a start is swapped for its twin."""
        belief, starts = rollout.belief, rollout.starts
        states = self.imagine(self.twins(belief, starts, noise), noise.fork("twin imagination"))
        twin = self.rollout(belief, starts, states)._replace(weight=rollout.weight)
        return stop_gradient(tf.abs(self.expansions(rollout) - self.expansions(twin)))

    def twins(self, belief: Belief, starts: np.ndarray, noise: Noise) -> State:
        """Each start, as inferred from its reconstruction in place of its observation."""
        config, encoder, rssm = self.config, self.nets.encoder, self.nets.rssm
        if config.selection == "noise":
            return belief.state.at(starts)
        actions = belief.rows["action"]
        actions = tf.reshape(actions, [-1, config.batch_length, actions.shape[-1]])
        draws = noise.normal("reconstruction", [*actions.shape[:2], config.stoch_size])
        if config.recon_state == "refilter":  # As the authors' code does.
            embedding = encoder(belief.reconstruction)
            return rssm.observe(embedding, actions, draws, belief.before)[0].at(starts)
        # As line 8 of the paper's Algorithm 1 does: keep the real h, and infer only z anew.
        seen = {name: take(x, starts) for name, x in belief.reconstruction.items()}
        deter = belief.state.at(starts).deter
        return rssm.infer(deter, encoder(seen), take(merge_time(draws), starts))

    # Acting

    def policy(
        self, observation: Tensors, memory: Tensors, amount: Tensor, noise: Noise, training: bool
    ) -> Tensors:
        """One decision per environment. `memory` is the last result, or zeros after a reset."""
        before = State(memory["stoch"], memory["deter"])
        draws = noise.normal("posterior", before.stoch.shape)
        state = self.infer(before, memory["action"], observation, draws)
        actions, legal = self.spaces.actions, observation[MASK] > 0 if self.spaces.mask else None
        if self.config.method == "planet":
            action = planner.plan(self.config, actions, self.nets, state, legal, noise)
        elif training:
            action = self.act(state.features, legal).sample(noise)
        else:
            action = self.act(state.features, legal).mode(noise)
        if training or self.config.eval_noise:
            action = self.explore(action, amount, noise.fork("exploration"))
            action = nearest_action(actions, action, legal)
        return {"stoch": state.stoch, "deter": state.deter, "action": action}

    def infer(self, before: State, action: Tensor, observation: Tensors, draws: Tensor) -> State:
        embedding = self.nets.encoder(self.preprocess(self.downsample(observation)))
        return self.nets.rssm.infer(self.nets.rssm.advance(before, action), embedding, draws)

    def explore(self, action: Tensor, amount: Tensor, noise: Noise) -> Tensor:
        if self.config.expl == "additive_gaussian":
            return action + amount * noise.normal("shift", action.shape)
        random = 2 * noise.uniform("action", action.shape) - 1
        if self.config.expl == "completely_random":
            return random
        return tf.where(noise.uniform("coin", [action.shape[0], 1]) < amount, random, action)

    def predict(self, batch: Tensors, noise: Noise, context: int = 5) -> Tensor:
        """The images of [B, T] sequences, foreseen from `context` rows and the actions alone."""
        count, length = batch["mask"].shape
        context = min(context, length - 1)
        known = self.observe({name: x[:, :context] for name, x in batch.items()}, noise).state
        known = State(*(tf.reshape(x, [count, context, -1]) for x in known))
        draws = noise.normal("z", [length - context, count, self.config.stoch_size])
        future = tf.scan(
            lambda state, inputs: self.nets.rssm.imagine_step(state, *inputs),
            [swap_time(batch["action"][:, context:]), draws],
            State(*(x[:, -1] for x in known)),
        )
        features = tf.concat([known.features, swap_time(future.features)], 1)
        pixels = 255 * (self.nets.decoder(merge_time(features))["image"] + 0.5)
        for axis in (1, 2):
            pixels = tf.repeat(pixels, self.spaces.side // self.config.image_size, axis)
        pixels = tf.cast(tf.clip_by_value(pixels, 0, 255), tf.uint8)
        return tf.reshape(pixels, [count, length, *pixels.shape[1:]])
