"""The device, dtype and route on which a model runs, and the batch size that fits there."""

from dataclasses import dataclass
from importlib.metadata import version

from asr_atlas.systems.base import Capacity
from asr_atlas.systems.options import ModelOptions
from asr_atlas.utils.errors import InputError, Option

# The value of `route` that selects the code in `asr_atlas.inference`. The other value is "stock".
_OPTIMIZED_ROUTE = "tuned"

_CPU_BATCH_SIZE, _CPU_PADDED_SECONDS = 16, 160.0
# An estimate for encoders of about a billion parameters. The runner halves it when memory runs out.
_GPU_BATCH_SIZE, _GPU_PADDED_SECONDS_PER_GIB = 128, 60.0
# A model with a fixed window may fill this many times the budget of padded seconds.
_FIXED_WINDOW_BUDGET_FACTOR = 3
# CPUs and MPS report exhausted memory as a plain RuntimeError.
_OUT_OF_MEMORY_TEXTS = ("out of memory", "can't allocate memory", "bad_alloc", "alloc_failed", "memoryerror")


@dataclass(frozen=True)
class Placement:
    """Where and how a model runs. `route` is None for an engine other than transformers."""

    device: str
    dtype: str
    route: str | None = None

    @property
    def is_cuda(self) -> bool:
        """Whether `device` is a CUDA device."""
        return self.device.startswith("cuda")

    @property
    def is_optimized(self) -> bool:
        """Whether the model runs on the optimized route."""
        return self.route == _OPTIMIZED_ROUTE


def choose_placement(options: ModelOptions) -> Placement:
    """Return the placement in `options`. The default is CUDA in 16 bits, or else MPS or CPU in float32."""
    # Importing torch takes seconds, so it is avoided where the device is known to be the CPU.
    if options.device == "cpu" or (options.device is None and version("torch").endswith("+cpu")):
        return Placement("cpu", options.dtype or "float32", options.route or get_default_route("cpu"))
    import torch

    default = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    device, dtype = options.device or default, "float32"
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:200]
        raise InputError(Option("device", device), f" cannot be used ({reason}). Try cpu.") from error
    if device.startswith("cuda"):
        # Before Ampere, bfloat16 is emulated and slow.
        dtype = "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float16"
    return Placement(device, options.dtype or dtype, options.route or get_default_route(device))


def get_default_route(device: str) -> str:
    """Return the optimized route for a CPU, where it is verified with real weights, and otherwise "stock"."""
    return _OPTIMIZED_ROUTE if device == "cpu" else "stock"


def is_out_of_memory(message: str) -> bool:
    """Return whether `message`, an exception's type name and text, reports exhausted memory."""
    return any(text in message.lower() for text in _OUT_OF_MEMORY_TEXTS)


def compute_capacity(
    placement: Placement, options: ModelOptions, max_seconds: float, window_seconds: float | None = None
) -> Capacity:
    """Return the batch limits on `placement`. `window_seconds` is for a model that pads to a fixed length."""
    batch_size, padded_seconds = _CPU_BATCH_SIZE, _CPU_PADDED_SECONDS
    if placement.is_cuda:
        import torch

        free_bytes, _ = torch.cuda.mem_get_info(placement.device)
        batch_size, padded_seconds = _GPU_BATCH_SIZE, free_bytes / 2**30 * _GPU_PADDED_SECONDS_PER_GIB
        if window_seconds:
            window_count = int(_FIXED_WINDOW_BUDGET_FACTOR * padded_seconds / window_seconds)
            batch_size = max(1, min(batch_size, window_count))
    if options.batch_size or window_seconds:
        return Capacity(options.batch_size or batch_size, max_seconds=max_seconds)
    return Capacity(batch_size, padded_seconds, max_seconds)
