"""Time the runner and the stock loops on the same clips, and count the transcripts that are equal.

python eval/speed/transcription.py --model openai/whisper-base --dataset corpus/es --limit 200

Loading models and decoding audio are excluded for all routes. They alternate in rounds of clips, so that a
temporary slowdown of the machine affects them all.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import batched, groupby
from tempfile import TemporaryDirectory

import numpy as np
import torch
from stock_loops import Loop, load_stock_loop
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.corpora.clip import Clip
from asr_atlas.inference.onednn import PackedLinear
from asr_atlas.runs.batching import transcribe_clips
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.text.languages import get_base_language

# Takes clips of one language, and returns their texts and the seconds spent.
type Route = Callable[[Sequence[Clip]], tuple[list[str], float]]

RUNNER = "asr-atlas"
REFERENCE = "stock, one at a time"
ROUND_SIZE = 80
# The floor's arithmetic is counted on every tenth clip.
FLOOR_STEP = 10


def load_runner_route(model: str) -> Route:
    """Return the route that transcribes with `model` through the runner."""
    system = plan_system(model, ModelOptions(device="cpu")).load()

    def route(clips: Sequence[Clip]) -> tuple[list[str], float]:
        outcomes = transcribe_clips(system, clips)
        seconds = sum(outcome.seconds or 0 for outcome in outcomes)
        return [outcome.prediction for outcome in outcomes], seconds

    return route


def build_batched_route(loop: Loop, batch_size: int) -> Route:
    """Return the route that passes clips to `loop` in their order, `batch_size` at a time."""

    def route(clips: Sequence[Clip]) -> tuple[list[str], float]:
        waveforms, language = [clip.load_waveform() for clip in clips], get_base_language(clips[0].language)
        started = time.perf_counter()
        texts = [text for batch in batched(waveforms, batch_size) for text in loop(batch, language)]
        return texts, time.perf_counter() - started

    return route


def load_faster_whisper_loop(model: str) -> Loop:
    """Convert the Whisper checkpoint `model`, and return a greedy loop on faster-whisper."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import WhisperModel

    with TemporaryDirectory() as directory:
        copied = ["tokenizer.json", "preprocessor_config.json"]
        TransformersConverter(model, copy_files=copied).convert(directory, force=True)
        engine = WhisperModel(directory, "cpu", compute_type="float32", cpu_threads=torch.get_num_threads())

    def loop(clips: Sequence[np.ndarray], language: str) -> list[str]:
        segments, _ = engine.transcribe(
            clips[0], language, beam_size=1, temperature=0, without_timestamps=True
        )
        return ["".join(segment.text for segment in segments).strip()]

    return loop


def measure_floor(loop: Loop, clips: Sequence[Clip]) -> tuple[float, float]:
    """Return the seconds that the matrix products of `loop` need at the peak GFLOP/s, and that rate."""
    attention = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    mapping = {attention: lambda query, key, value, *_, **__: sdpa_flop_count(query, key, value)}
    sample = clips[::FLOOR_STEP]
    with FlopCounterMode(display=False, custom_mapping=mapping) as counter:
        for clip in sample:
            loop([clip.load_waveform()], get_base_language(clip.language))
    matrix = torch.randn(2048, 2048)
    product, times = PackedLinear(matrix, None), []
    for _ in range(10):
        started = time.perf_counter()
        product(matrix)
        times.append(time.perf_counter() - started)
    rate = 2 * 2048**3 / min(times)
    return counter.get_total_flops() * len(clips) / len(sample) / rate, rate / 1e9


def split_into_rounds(clips: Sequence[Clip]) -> Iterator[Sequence[Clip]]:
    """Yield `clips` in groups of at most `ROUND_SIZE`, each in one language."""
    for _, same_language in groupby(clips, lambda clip: clip.language):
        yield from batched(same_language, ROUND_SIZE)


def main() -> None:
    """Print a Markdown table of the routes, then each transcript that differs from the stock one."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--dataset", action="append", required=True)
    parser.add_argument("--language")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--faster-whisper", action="store_true", help="add faster-whisper, greedy in float32")
    arguments = parser.parse_args()
    selection, _ = select(arguments.dataset, DataOptions(language=arguments.language, limit=arguments.limit))
    clips = selection.clips
    stock = load_stock_loop(arguments.model)
    routes = {
        REFERENCE: build_batched_route(stock, 1),
        "stock, batches of 16 in corpus order": build_batched_route(stock, 16),
        RUNNER: load_runner_route(arguments.model),
    }
    if arguments.faster_whisper:
        routes["faster-whisper"] = build_batched_route(load_faster_whisper_loop(arguments.model), 1)

    texts, seconds = defaultdict(list), defaultdict(float)
    for route in routes.values():
        route(clips[:1])
    for round_clips in split_into_rounds(clips):
        for name, route in routes.items():
            round_texts, round_seconds = route(round_clips)
            texts[name] += round_texts
            seconds[name] += round_seconds

    duration = sum(len(clip.load_waveform()) for clip in clips) / 16_000
    print(f"{arguments.model}: {len(clips)} clips, {duration:.0f} s, {torch.get_num_threads()} threads\n")
    print("| Route | Seconds | Times as long as asr-atlas | Same transcripts |\n|---|--:|--:|--:|")
    for name in routes:
        equal_count = sum(map(str.__eq__, texts[name], texts[REFERENCE]))
        print(f"| {name} | {seconds[name]:.1f} | {seconds[name] / seconds[RUNNER]:.2f} | {equal_count} |")
    floor, rate = measure_floor(stock, clips)
    print(f"| stock arithmetic at {rate:.0f} GFLOP/s | {floor:.1f} | {floor / seconds[RUNNER]:.2f} | |")
    for clip, actual, expected in zip(clips, texts[RUNNER], texts[REFERENCE], strict=True):
        if actual != expected:
            print(f"\n{clip.id} differs:\n  {RUNNER}: {actual}\n  stock: {expected}")


if __name__ == "__main__":
    main()
