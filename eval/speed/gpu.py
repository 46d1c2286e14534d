"""Time the optimized route and batched `generate` on a GPU, each at its best batch size.

Nothing is downloaded: the models have the shapes of Whisper large-v3 and Parakeet 0.6B with random weights,
and the audio is synthetic. Both times include feature extraction. `--small` runs the same steps with small
models, also on a CPU.
"""

import argparse
import gc
import time
import warnings
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from itertools import batched
from statistics import mean

import torch
from random_models import (
    build_random_parakeet,
    build_random_whisper,
    generate_stock_tokens,
    make_random_waveforms,
    remove_control_tokens,
)

from asr_atlas.inference.parakeet import OptimizedParakeet
from asr_atlas.inference.whisper import OptimizedWhisper

# Takes a batch of waveforms and returns their tokens.
type Route = Callable[[list], list[list[int]]]


def build_routes(model, extractor) -> tuple[Route, Route]:
    """Return the stock route of `model`, and the optimized route of a copy of it."""
    if model.config.model_type == "whisper":
        generate = partial(OptimizedWhisper(deepcopy(model), extractor).generate, language_code="es")
    else:
        generate = OptimizedParakeet(deepcopy(model), extractor).generate
    stock = partial(generate_stock_tokens, model, extractor)
    return stock, lambda waveforms: remove_control_tokens(model, generate(waveforms))


def time_route(route: Route, waveforms: list, batch_size: int) -> float:
    """Return the seconds that `route` takes for `waveforms` in batches of `batch_size`."""
    started = time.perf_counter()
    for batch in batched(waveforms, batch_size):
        route(list(batch))
    return time.perf_counter() - started


def find_best_time(route: Route, waveforms: list, batch_sizes: list[int]) -> tuple[float, int]:
    """Return the shortest time of `route` over the `batch_sizes` that fit in memory, and that batch size."""
    times = []
    for batch_size in batch_sizes:
        try:
            # Two batches of warm-up.
            time_route(route, waveforms[: 2 * batch_size], batch_size)
            times.append((time_route(route, waveforms, batch_size), batch_size))
        except torch.OutOfMemoryError:
            break
    return min(times)


@torch.inference_mode()
def main() -> None:
    """Print a Markdown table with one row per architecture."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    is_small = parser.parse_args().small
    if not (is_small or torch.cuda.is_available()):
        parser.error("there is no CUDA device; add --small to try the steps on the CPU")
    warnings.filterwarnings("ignore", "Using the model-agnostic default")
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    waveforms = make_random_waveforms(8 if is_small else 512)
    batch_sizes = [4, 8] if is_small else [32, 64, 128, 256, 512]
    print(torch.cuda.get_device_name() if device == "cuda" else "CPU", dtype, f"{len(waveforms)} clips\n")
    print("| Shape | Tokens: mean, max | Same in float32 | Stock s (batch) | Optimized s (batch) | Speedup |")
    print("|---|--:|--:|--:|--:|--:|")
    # TF32 convolutions would round the two routes differently.
    torch.backends.cudnn.allow_tf32 = False
    for name, build_model in (("Whisper", build_random_whisper), ("Parakeet", build_random_parakeet)):
        with torch.device(device):
            model, _ = build_model(128, 2) if is_small else build_model()
        _, extractor = build_model(64, 1)
        expected, actual = (route(waveforms[:16]) for route in build_routes(model, extractor))
        equal_count, lengths = sum(map(list.__eq__, expected, actual)), list(map(len, expected))
        stock, optimized = build_routes(model.to(dtype), extractor)
        stock_seconds, stock_batch_size = find_best_time(stock, waveforms, batch_sizes)
        gc.collect()
        # The runner sorts by length, whereas the stock loop takes clips in corpus order.
        seconds, batch_size = find_best_time(optimized, sorted(waveforms, key=len, reverse=True), batch_sizes)
        del stock, optimized
        print(
            f"| {name} | {mean(lengths):.0f}, {max(lengths)} | {equal_count} of {len(expected)} "
            f"| {stock_seconds:.2f} ({stock_batch_size}) | {seconds:.2f} ({batch_size}) "
            f"| {stock_seconds / seconds:.2f} |"
        )


if __name__ == "__main__":
    main()
