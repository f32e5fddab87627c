# Every default, then the presets. `python train.py --help` explains each setting.
# A block such as `dmc` or `dmc_walker` applies to those tasks only, here and in your own files.

defaults:
  # Run
  logdir: ''
  seed: 0
  steps: 2e6
  eval_every: 1e4
  eval_episodes: 1
  log_every: 1e3
  log_scalars: True
  log_images: True
  wandb: ''
  checkpoint_every: 240
  precision: auto
  jit: auto
  gpu_growth: True
  # Environment
  task: dmc_walker_walk
  env_kwargs: {}
  obs: auto
  obs_keys: ''
  read_as: {}
  cameras: ''
  render: exact
  envs: 1
  parallel: none
  env_timeout: 120
  action_repeat: 2
  time_limit: 1000
  train_time_limit: 0
  prefill: 5000
  eval_noise: 0
  clip_rewards: none
  scale_rewards: auto
  # World model
  deter_size: 200
  stoch_size: 30
  num_units: 400
  dense_act: elu
  cnn_act: relu
  cnn_depth: 32
  image_size: 64
  state_layers: 2
  reward_layers: 2
  pcont: False
  free_nats: 3
  kl_scale: 1
  kl_share: 1
  reward_loss_scale: 1
  pcont_scale: 10
  # Training
  batch_size: 50
  batch_length: 50
  carry_state: 0
  train_every: 1000
  train_steps: 100
  pretrain: 100
  model_optimizer: adam
  model_lr: 6e-4
  value_lr: 8e-5
  actor_lr: 8e-5
  grad_clip: 100
  weight_decay: 0
  weight_decay_pattern: .*
  dataset_balance: False
  replay_capacity: 0
  dataset: ''
  init_from: ''
  init_part: all
  # Behaviour
  method: dmve
  agent: dmve:Agent
  agent_kwargs: {}
  imagine_every: 1
  horizon: 15
  top_k: 3
  recon_state: step
  selection: gap
  discount: 0.99
  disclam: 0.95
  value_layers: 3
  critic_norm: auto
  head_norm: False
  zero_heads: False
  value_gain: 1
  actor_layers: 4
  action_dist: auto
  action_init_std: 5
  action_spread: 0
  expl: auto
  expl_amount: 0.3
  expl_decay: 0
  expl_min: 0
  plan_horizon: 12
  plan_iterations: 10
  plan_candidates: 1000
  plan_elites: 100

  dmc:
    obs: image
    parallel: process  # Keeps Mesa's LLVM apart from TensorFlow's.
  gym:
    action_repeat: 1
    time_limit: 0
    pcont: True
  atari:  # The Dreamer paper's settings.
    obs: image
    action_repeat: 4
    time_limit: 108000
    horizon: 10
    kl_scale: 0.1
    clip_rewards: tanh
    pcont: True
    expl_amount: 0.4
    expl_decay: 1e6
    expl_min: 0.1

# Learns real tasks in minutes on a laptop, and is the same for all methods. See docs/algorithm.md.
cpu:
  steps: 2e5
  eval_every: 2.5e4
  eval_episodes: 10
  render: fast
  prefill: 2000
  deter_size: 128
  stoch_size: 16
  num_units: 128
  dense_act: relu
  cnn_act: elu
  cnn_depth: 16
  image_size: 32
  state_layers: 1
  free_nats: 5
  kl_scale: 0.5
  kl_share: 0.2
  reward_loss_scale: 5
  batch_size: 32
  batch_length: 8
  carry_state: 0.8
  train_steps: 80
  pretrain: 200
  model_optimizer: muon
  model_lr: 2e-3
  value_lr: 4e-4
  actor_lr: 6e-4
  imagine_every: 2
  horizon: 5
  discount: 0.97
  value_layers: 2
  critic_norm: True
  head_norm: True
  zero_heads: True
  value_gain: 10
  actor_layers: 2
  action_init_std: 1
  action_spread: 0.18
  dmc:
    action_repeat: 4
    scale_rewards: False
    expl_amount: 0
    action_spread: 0.35  # With less, the walker tends to settle for sliding on its back.
    method_planet: &planner  # The default planner makes a step cost nearly 50 times DMVE's.
      plan_candidates: 100
      plan_elites: 10
    obs_state:  # Nothing is rendered, which pays for finer control and more updates.
      action_repeat: 2
      discount: 0.98
      horizon: 8
      train_steps: 100
      action_spread: 0.18
      # These four add nothing here.
      reward_loss_scale: 1
      head_norm: False
      zero_heads: False
      value_gain: 1
  gym:  # A step is a decision here, and episodes are shorter.
    steps: 2e4
    prefill: 1000
    eval_every: 2000
    train_every: 100
    train_steps: 32
    discount: 0.99
    expl_amount: 0.1
    method_planet: *planner
  atari:
    steps: 4e5
    eval_every: 1e5
    train_steps: 40
    discount: 0.99
    expl_decay: 5e4
    method_planet: *planner

# A whole run in seconds. It learns nothing.
debug:
  steps: 400
  eval_every: 200
  log_every: 100
  render: fast
  time_limit: 50
  prefill: 100
  deter_size: 16
  stoch_size: 4
  num_units: 16
  cnn_depth: 2
  batch_size: 4
  batch_length: 6
  train_every: 100
  train_steps: 4
  pretrain: 4
  plan_horizon: 3
  plan_iterations: 2
  plan_candidates: 20
  plan_elites: 4

# The set-up of the code that DMVE's authors released.
release:
  recon_state: refilter
  reward_layers: 4
  value_layers: 4
  critic_norm: False
  pcont: True
  action_repeat: 1
  prefill: 2000
  time_limit: 0
