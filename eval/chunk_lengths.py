"""Measure WER on concatenated clips for several maximum chunk lengths.

python eval/chunk_lengths.py MODEL DATASET... --seconds 10 20 30 [--half first|second] [--speaker ID]

The clips of each DATASET are concatenated in their order, split at pauses and transcribed. Errors are
pooled over the datasets. A length of 0 transcribes the original clips separately.
"""

import argparse
import time
from collections.abc import Sequence

import numpy as np

from asr_atlas import score
from asr_atlas.audio.vad import split_at_pauses
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.options import ReadOptions
from asr_atlas.corpora.sources.local import LocalSource
from asr_atlas.scoring.score import Score
from asr_atlas.systems.base import System
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system


def load_clips(source: str, half: str | None, speaker: str | None) -> list[Clip]:
    """Return the clips of `source` by `speaker` (all if None), or only the first or second `half` of them."""
    clips = [clip for clip in LocalSource(source, ReadOptions()).load() if speaker in (None, clip.speaker)]
    middle = len(clips) // 2
    return {None: clips, "first": clips[:middle], "second": clips[middle:]}[half]


def score_concatenation(system: System, clips: Sequence[Clip], max_seconds: float) -> Score:
    """Score `system` on `clips` as one recording, in chunks of at most `max_seconds`."""
    waveforms, language = [clip.load_waveform() for clip in clips], clips[0].language
    chunks = split_at_pauses(np.concatenate(waveforms), max_seconds) if max_seconds else waveforms
    code = system.resolve_language(language).code
    prediction = " ".join(system.transcribe([chunk], code)[0] for chunk in chunks)
    return score([" ".join(clip.text for clip in clips)], [prediction], language=language)


def main() -> None:
    """Print the pooled WER for each chunk length on the command line."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--seconds", type=float, nargs="+", required=True)
    parser.add_argument("--half", choices=["first", "second"])
    parser.add_argument("--speaker")
    arguments = parser.parse_args()

    system = plan_system(arguments.model, ModelOptions(device="cpu")).load()
    recordings = [load_clips(source, arguments.half, arguments.speaker) for source in arguments.datasets]
    print(arguments.model, *arguments.datasets, f"half={arguments.half} speaker={arguments.speaker}")
    for max_seconds in arguments.seconds:
        start_time = time.process_time()
        scores = [score_concatenation(system, clips, max_seconds) for clips in recordings]
        error_count = sum(result.errors for result in scores)
        word_count = sum(result.reference_length for result in scores)
        print(
            f"{max_seconds:g} s: WER {100 * error_count / word_count:.1f} ({error_count} of {word_count}, "
            f"{sum(result.deletions for result in scores)} deletions), "
            f"{time.process_time() - start_time:.0f} CPU s",
            flush=True,
        )


if __name__ == "__main__":
    main()
