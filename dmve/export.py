"""The export command: the policy step as a SavedModel that needs only TensorFlow."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dmve.errors import DmveError
from dmve.evaluation import run_parser

if TYPE_CHECKING:
    from dmve.learner import Learner
    from dmve.spaces import Actions


def main(argv: list[str]) -> None:
    parser = run_parser("export", "Write a trained policy as a TensorFlow SavedModel.")
    arguments = parser.parse_args(argv)

    from dmve import trained
    from dmve.progress import Console
    from dmve.rundir import RunDir

    Console.attach()
    outdir = arguments.outdir or RunDir(arguments.run).config().folder("exports")
    if outdir.exists() and any(outdir.iterdir()):
        raise DmveError(f"{outdir} is not empty. Remove it, or choose another --outdir.")
    learner = trained.load(arguments.run, arguments.checkpoint).learner
    outdir.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=outdir.parent) as scratch:
        save(learner, Path(scratch, "model"))
        Path(scratch, "model").replace(outdir)
    print(f"Wrote {outdir}. Its step takes {', '.join(learner.spaces.inputs)}.")


def save(learner: "Learner", folder: Path) -> None:
    """`reset(seed)` gives a memory; `step(observation, memory)`, an action and the next."""
    import tensorflow as tf

    programs: Any = learner.programs
    module = tf.Module()
    module.model = tf.nest.map_structure(tf.Variable, learner.model)

    def reset(seed: tf.Tensor = 0) -> dict[str, tf.Tensor]:
        return programs.put(learner.blank_memory(1)) | {"key": tf.stack([seed, 0])}

    def step(observation: dict, memory: dict) -> tuple[tf.Tensor, dict]:
        model = {
            part: {k: v.value() for k, v in module.model[part].items()} for part in module.model
        }
        inputs = {name: array[None] for name, array in observation.items()}
        key, amount = memory["key"], learner.config.eval_noise
        memory = programs.policy(False, model, inputs, memory, amount, key)
        action = decode(learner.spaces.actions, memory["action"][0])
        return action, memory | {"key": key + tf.constant([0, 1])}

    observation = {name: tf.TensorSpec(*field) for name, field in learner.spaces.inputs.items()}
    memory = tf.nest.map_structure(tf.TensorSpec.from_tensor, reset())
    module.reset = tf.function(reset, [tf.TensorSpec([], tf.int32)], autograph=False)
    module.step = tf.function(
        step, [observation, memory], autograph=False, jit_compile=programs.policy_xla
    )
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, str(folder), options=options)


def decode(actions: "Actions", action: Any) -> Any:
    """`Actions.decode` in operations that a SavedModel can hold."""
    import tensorflow as tf

    if actions.discrete:
        return actions.first + tf.argmax(action)
    value = actions.rescale(tf.cast(action, tf.float64))
    value = tf.clip_by_value(value, tf.constant(actions.low, tf.float64), actions.high)
    value = value if tf.as_dtype(actions.dtype).is_floating else tf.round(value)
    return tf.reshape(tf.cast(value, actions.dtype), actions.shape)
