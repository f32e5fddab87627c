"""The settings of a run. Their defaults and the presets are in configs.yaml."""

import dataclasses
from typing import Annotated as A
from typing import Any

from dmve.config.options import Choice, ClassName, Count, Location, Mapping, Names, Number, Option

ACTIVATIONS = ("elu", "relu", "swish", "leaky_relu")
METHODS = ("dmve", "mve_li", "dreamer", "dmve_lambda", "planet")
EXPLORATIONS = ("auto", "additive_gaussian", "epsilon_greedy", "completely_random")
AUTO = ("auto", True, False)
FREE: dict[str, Any] = {"affects_results": False}


# fmt: off
@dataclasses.dataclass(frozen=True)
class Config:
    configs: tuple[str, ...]  # The presets that the settings below were stacked on.

    logdir: A[str, Option("Run folder; if empty, logdir/<task>/<method>/<seed>", **FREE)]
    seed: A[int, Count("Seeds weights, noise, replay and environments", 0, 2**32 - 1)]
    steps: A[int, Count("Simulator frames to train for; raise it to extend", 1, 1e10, **FREE)]
    eval_every: A[int, Count("Steps between evaluations", 1, 1e10)]
    eval_episodes: A[int, Count("Episodes per evaluation; 0 for none", 0, 1e4)]
    log_every: A[int, Count("Steps between rows of training metrics", 1, 1e10)]
    log_scalars: A[bool, Choice("Log losses and gradient norms", **FREE)]
    log_images: A[bool, Choice("Write videos at each evaluation", **FREE)]
    wandb: A[str, Option("A Weights & Biases project, or entity/project, to log to", **FREE)]
    checkpoint_every: A[float, Number("Seconds between checkpoints", 0.01, 1e7, **FREE)]
    precision: A[str, Choice("Arithmetic; auto is bf16 where the hardware has it, fp16 on older "
                             "GPUs, else 32", ("auto", "16", "32", "bf16", "fp16"))]
    jit: A[bool | str, Choice("Compile the update with XLA; auto does on a GPU", AUTO, **FREE)]
    gpu_growth: A[bool, Choice("Take GPU memory as needed, not all at once", **FREE)]

    task: A[str, Option("dmc_<domain>_<task>, gym_<id>, gym_<module>:<id> or atari_<game>")]
    env_kwargs: A[dict[str, Any], Mapping("Arguments for the environment's constructor")]
    obs: A[str, Choice("What the agent sees; auto is all that the environment gives",
                       ("auto", "image", "state", "both"))]
    obs_keys: A[str, Names("The observation's entries to use; empty for all", formerly="")]
    read_as: A[dict[str, Any], Mapping("For any entry: state, depth, channels_first or "
                                       "channels_last", formerly={})]
    cameras: A[str, Names("The Control Suite's, by number or name; empty for Dreamer's",
                          is_ordered=True, formerly="")]
    render: A[str, Choice("Control Suite pixels; fast drops shadows, reflections and "
                          "multisampling", ("exact", "fast"))]
    envs: A[int, Count("Environments that collect side by side; 0 trains offline", 0, 256)]
    parallel: A[str, Choice("Where each environment runs", ("none", "thread", "process"), **FREE)]
    env_timeout: A[float, Number("Seconds until a silent worker counts as hung", 1, 1e6, **FREE)]
    action_repeat: A[int, Count("Frames per decision", 1, 1000)]
    time_limit: A[int, Count("Frames per episode; 0 keeps the task's own limit", 0, 1e6)]
    train_time_limit: A[int, Count("Another limit for training episodes; 0 for none", 0, 1e6,
                                   formerly=0)]
    prefill: A[int, Count("Random steps before training", 0, 1e10)]
    eval_noise: A[float, Number("Exploration amount during evaluation", 0, 100)]
    clip_rewards: A[str, Choice("Squash the rewards that the model learns", ("none", "tanh"))]
    scale_rewards: A[bool | str, Choice("Divide rewards by their root mean square; auto does "
                                        "unless clipped or on Control Suite pixels", AUTO)]

    deter_size: A[int, Count("Size of the recurrent state h", 1, 8192)]
    stoch_size: A[int, Count("Size of the stochastic state z", 1, 2048)]
    num_units: A[int, Count("Width of the dense networks", 1, 8192)]
    dense_act: A[str, Choice("Activation of the dense networks", ACTIVATIONS)]
    cnn_act: A[str, Choice("Activation of the convolutions", ACTIVATIONS)]
    cnn_depth: A[int, Count("Channels of the first convolution", 1, 256)]
    image_size: A[int, Choice("Side of the images that the agent sees", (32, 64, 128), formerly=64)]
    state_layers: A[int, Count("Hidden layers that encode and decode vectors", 1, 16)]
    reward_layers: A[int, Count("Hidden layers of the reward head", 1, 16)]
    pcont: A[bool, Choice("Predict whether the episode continues")]
    free_nats: A[float, Number("Floor under the mean KL divergence", 0, 1e6)]
    kl_scale: A[float, Number("Weight of the KL divergence", 0, 1e6)]
    kl_share: A[float, Number("Share of the KL that is the papers'; the rest trains only the "
                              "prior, even below free_nats", 0, 1, formerly=1.0)]
    reward_loss_scale: A[float, Number("Weight of the reward's loss", 0, 1e6, formerly=1.0)]
    pcont_scale: A[float, Number("Weight of the continuation loss", 0, 1e6)]

    batch_size: A[int, Count("Sequences per update", 1, 4096)]
    batch_length: A[int, Count("Rows per sequence", 2, 512)]
    carry_state: A[float, Number("Chance that a sequence goes on from the last batch's, with its "
                                 "state, and not from zeros", 0, 0.99, formerly=0.0)]
    train_every: A[int, Count("Steps between blocks of updates", 1, 1e10)]
    train_steps: A[int, Count("Updates per block", 1, 1e6)]
    pretrain: A[int, Count("Updates in the first block", 0, 1e7)]
    model_optimizer: A[str, Choice("What moves the world model's matrices", ("adam", "muon"),
                                   formerly="adam")]
    model_lr: A[float, Number("Learning rate of the world model", 1e-12, 10)]
    value_lr: A[float, Number("Learning rate of the critic", 1e-12, 10)]
    actor_lr: A[float, Number("Learning rate of the actor", 1e-12, 10)]
    grad_clip: A[float, Number("Largest gradient norm; 0 does not clip", 0, 1e12)]
    weight_decay: A[float, Number("Share of each matching weight lost per update", 0, 1)]
    weight_decay_pattern: A[str, Option("Regular expression for the weights that decay")]
    dataset_balance: A[bool, Choice("Favour each episode's last window")]
    replay_capacity: A[int, Count("Latest steps kept in replay; 0 keeps all", 0, 1e10)]
    dataset: A[str, Location("Episodes that replay begins with: a run of ours, a folder of "
                             "upstream's .npz files, or a Minari dataset", formerly="")]
    init_from: A[str, Location("A run, or its best.npz, whose weights to begin with", formerly="")]
    init_part: A[str, Choice("Which of its weights", ("all", "model"), formerly="all")]

    method: A[str, Choice("How behaviour is learned", METHODS)]
    agent: A[str, ClassName("A subclass of dmve.Agent to train", formerly="dmve:Agent")]
    agent_kwargs: A[dict[str, Any], Mapping("Values for its class attributes", formerly={})]
    imagine_every: A[int, Count("Rows of a sequence for each start", 1, 512, formerly=1)]
    horizon: A[int, Count("H, the steps imagined", 1, 200)]
    top_k: A[int, Count("K, the horizons selected", 1, 200)]
    recon_state: A[str, Choice("Reconstruction-based state: the paper's single step, or the "
                               "authors' filtering anew", ("step", "refilter"))]
    selection: A[str, Choice("Eq. 10, or a control", ("gap", "random", "shortest", "noise"))]
    discount: A[float, Number("Discount per decision", 0, 1)]
    disclam: A[float, Number("Lambda of the lambda-return", 0, 1)]
    value_layers: A[int, Count("Hidden layers of the critic", 1, 16)]
    critic_norm: A[bool | str, Choice("Normalise the critic's last hidden layer, which keeps it "
                                      "from running away; auto does except on Control Suite "
                                      "pixels", AUTO, formerly=False)]
    head_norm: A[bool, Choice("The same for the actor and the reward head", formerly=False)]
    zero_heads: A[bool, Choice("Begin the heads' output layers at zero", formerly=False)]
    value_gain: A[float, Number("Multiplies the critic's output", 1e-3, 1e4, formerly=1.0)]
    actor_layers: A[int, Count("Hidden layers of the actor", 1, 16)]
    action_dist: A[str, Choice("Follows from the actions", ("auto", "tanh_normal", "onehot"))]
    action_init_std: A[float, Number("The actor's first standard deviation", 1e-3, 100)]
    action_spread: A[float, Number("Share of an action's range that a learned entropy bonus keeps "
                                   "the actor spread over; 0 for no bonus", 0, 0.9, formerly=0.0)]
    expl: A[str, Choice("Exploration; auto follows from the actions", EXPLORATIONS)]
    expl_amount: A[float, Number("Noise's standard deviation, or epsilon", 0, 100)]
    expl_decay: A[float, Number("Half-life of that amount in steps; 0 keeps it", 0, 1e12)]
    expl_min: A[float, Number("Floor under that amount", 0, 100)]
    plan_horizon: A[int, Count("PlaNet: steps planned", 1, 200)]
    plan_iterations: A[int, Count("PlaNet: refits per decision", 1, 100)]
    plan_candidates: A[int, Count("PlaNet: plans tried per refit", 1, 1e5)]
    plan_elites: A[int, Count("PlaNet: best plans refitted to", 1, 1e5)]
    # fmt: on

    @property
    def suite(self) -> str:
        return self.task.partition("_")[0]

    @property
    def selects_horizons(self) -> bool:
        return self.method in ("dmve", "dmve_lambda")

    @property
    def has_small_batches(self) -> bool:
        """Whether operations are too short to share between cores, and so run side by side."""
        return self.batch_size * self.batch_length <= 1024

    def for_collection(self) -> "Config":
        """As the training environments see it."""
        return dataclasses.replace(self, time_limit=self.train_time_limit or self.time_limit)

    def differences(self, other: "Config") -> list[str]:
        """The settings that differ and that affect results."""
        names = (name for name, option in OPTIONS.items() if option.affects_results)
        return [name for name in names if getattr(self, name) != getattr(other, name)]


OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0] for name, hint in Config.__annotations__.items() if name != "configs"
}
