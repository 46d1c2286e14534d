"""Timings of the curation steps, compared with the library that is commonly used for each."""

import io
import random
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import numpy as np
from harness import Case

from asr_atlas.api.datasets import load_clips
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.sources import AudioFile
from asr_atlas.corpora.clip import Clip
from asr_atlas.curation.entities import count_entities
from asr_atlas.curation.folds import split_into_folds
from asr_atlas.curation.review.decisions import Review
from asr_atlas.curation.segmentation.segmenter import segment_recordings
from asr_atlas.curation.statistics import compute_statistics

TINY = "openai/whisper-tiny"


def run_pipeline_with_timestamps(waveform: np.ndarray) -> object:
    """Transcribe `waveform` with word times, using the transformers pipeline."""
    from transformers import pipeline

    recognizer = pipeline("automatic-speech-recognition", TINY)
    return recognizer(waveform, return_timestamps="word", generate_kwargs={"language": "es", "num_beams": 1})


def run_praat_loop(clips: list[Clip]) -> object:
    """Measure the pitch and intensity of `clips` in a plain Parselmouth loop."""
    import parselmouth
    import soundfile

    measurements = []
    for clip in clips:
        signal = parselmouth.Sound(*soundfile.read(io.BytesIO(clip.audio.fetch().read_bytes())))
        pitch = signal.to_pitch().selected_array["frequency"]
        measurements.append((pitch[pitch > 0].mean(), signal.to_intensity().values.mean()))
    return measurements


def split_with_sklearn(clips: list[Clip]) -> object:
    """Divide `clips` into 20 stratified folds of whole recordings with scikit-learn."""
    from sklearn.model_selection import StratifiedGroupKFold

    sources, groups = [clip.domain for clip in clips], [clip.recording for clip in clips]
    return list(StratifiedGroupKFold(20).split(clips, sources, groups))


def build_cases(work: Path) -> Iterator[Case]:
    """Yield the timing cases, whose files are written under `work`."""
    demo = load_clips("demo")
    pause = np.zeros(12_000, np.float32)
    sentences = [np.concatenate([clip.load_waveform(), pause]) for clip in demo if clip.language == "es"]
    directories = (work / f"segments-{n}" for n in count())

    def segment(path: Path) -> object:
        return segment_recordings([path], next(directories), TINY, "es")

    for size, repeats in ((6, 3), (36, 1)):
        waveform = np.concatenate(random.Random(0).choices(sentences, k=size))
        (work / "long.wav").write_bytes(encode(waveform))
        call, peer = partial(segment, work / "long.wav"), partial(run_pipeline_with_timestamps, waveform)
        label = f"{len(waveform) / 16000:.0f} s, whisper-tiny"
        yield Case("Segment", "Python", label, call, "greedy pipeline(), word times only", peer, repeats)

    for clip in demo:
        (work / f"{clip.id}.wav").write_bytes(encode(clip.load_waveform()))
    wavs = [replace(clip, audio=AudioFile(work / f"{clip.id}.wav")) for clip in demo] * 15
    call = partial(compute_statistics, {"demo": wavs}, skip=["entities"])
    yield Case("Prosody", "Python", "300 clips", call, "a Parselmouth loop", partial(run_praat_loop, wavs))

    if find_spec("ro_core_news_md"):
        import spacy

        words = " ".join(clip.text for clip in demo if clip.language == "ro").split()
        texts = [" ".join(random.Random(n).choices(words, k=10)) for n in range(2000)]
        pipeline = spacy.load("ro_core_news_md")
        call = partial(count_entities, texts, "ro_core_news_md")
        yield Case(
            "Entities", "Python", "2,000 sentences", call, "nlp.pipe", lambda: list(pipeline.pipe(texts))
        )

    for size in (39_000, 390_000):
        clips = [
            replace(
                demo[0], id=str(n), recording=str(n // 25), domain="ab"[n // 25 % 2], duration=2.0 + n % 8
            )
            for n in range(size)
        ]
        call = partial(split_into_folds, clips, fields=["recording"])
        peer = partial(split_with_sklearn, clips) if size < 100_000 else None
        yield Case(
            "Folds", "Python", f"{size:,} clips", call, "StratifiedGroupKFold" if peer else "", peer, 1
        )
    review = Review(clips, work / "review")
    yield Case(
        "Saving an edit", "Python", f"{size:,} clips", partial(review.record, 7, "review", "ana", "da")
    )
