"""What a trained world model expects of the next ten steps, beside what happens.

python train.py --task gym_Pendulum-v1 --configs cpu
python examples/foresee.py logdir/gym_Pendulum-v1/dmve-cpu/0
"""

import sys

import gymnasium

import dmve

policy, env = dmve.load(sys.argv[1]), gymnasium.make("Pendulum-v1")
observations, actions, rewards = [env.reset(seed=0)[0]], [], []
for _ in range(20):
    actions.append(policy.act(observations[-1]))
    observation, reward, *_ = env.step(actions[-1])
    observations.append(observation)
    rewards.append(reward)

past = policy.world_model.observe(observations[:11], actions[:10])
future = policy.world_model.imagine(past, actions[10:])  # Or steps=10, under the policy.
for step in range(10):
    print(
        f"speed {future.observations[step][2]:6.2f} (really {observations[11 + step][2]:6.2f})  "
        f"reward {future.rewards[step]:6.2f} (really {rewards[10 + step]:6.2f})  "
        f"value {future.values[step]:7.1f}"
    )
