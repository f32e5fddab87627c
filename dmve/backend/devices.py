"""Chooses the device, the precision and the compiler."""

import contextlib
import dataclasses

from dmve.backend.cpu import cores, cpu_has_bfloat16
from dmve.backend.nvidia import ON_THE_CPU
from dmve.backend.runtime import load_tensorflow
from dmve.config.settings import Config
from dmve.errors import DmveError

# The LLVM in TensorFlow 2.22 aborts the process on these, and even `--jit False` compiles kernels.
UNSUPPORTED_CAPABILITIES = {(10, 0), (10, 3), (12, 1)}


@dataclasses.dataclass(frozen=True)
class Hardware:
    device: str
    dtype: str
    xla: bool
    emulated: bool = False  # The device lacks `dtype`, so layers round their float32 results to it.

    @property
    def is_cpu(self) -> bool:
        return self.device.startswith("CPU")

    def __str__(self) -> str:
        return f"{self.device}, {self.dtype}, {'XLA' if self.xla else 'no XLA'}"


def choose_dtype(precision: str, gpu_capability: tuple[int, int] | None, cpu_bf16: bool) -> str:
    if precision in ("32", "bf16", "fp16"):
        return {"32": "float32", "bf16": "bfloat16", "fp16": "float16"}[precision]
    if gpu_capability:
        return "bfloat16" if gpu_capability >= (8, 0) else "float16"
    return "bfloat16" if cpu_bf16 or precision == "16" else "float32"


def detect(config: Config) -> Hardware:
    tf = load_tensorflow()
    gpus = tf.config.get_visible_devices("GPU")
    device, capability = f"CPU x {len(cores())}", None
    if gpus:
        # This fails once a program has used the GPU, and then that program's choices stand.
        with contextlib.suppress(RuntimeError):
            tf.config.set_visible_devices(gpus[0], "GPU")
            tf.config.experimental.set_memory_growth(gpus[0], config.gpu_growth)
        details = tf.config.experimental.get_device_details(gpus[0])
        device, capability = details.get("device_name", "GPU"), details.get("compute_capability")
        if capability in UNSUPPORTED_CAPABILITIES:
            raise DmveError(
                f"TensorFlow {tf.__version__} cannot compile for the {device}, whose compute "
                f"capability is {capability[0]}.{capability[1]}. Use another GPU. {ON_THE_CPU}"
            )
    dtype = choose_dtype(config.precision, capability, cpu_has_bfloat16())
    if gpus and dtype == "float32":  # Products would otherwise keep 10 bits of the 23.
        tf.config.experimental.enable_tensor_float_32_execution(False)
    xla = bool(gpus) if config.jit == "auto" else bool(config.jit)
    has_dtype = gpus or dtype in ("float32", choose_dtype("auto", None, cpu_has_bfloat16()))
    return Hardware(device, dtype, xla, emulated=not (has_dtype or xla))  # XLA has its own way.
