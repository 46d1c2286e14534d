"""Intervals, comparisons, diagnostics and the metric modules, on synthetic text and counts."""

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import evaluate
import jiwer
import kaldialign
import numpy as np
from harness import Case
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

from asr_atlas import score
from asr_atlas.bundled import bundled
from asr_atlas.scoring.clips import score_clips
from asr_atlas.scoring.comparison import compare_systems
from asr_atlas.scoring.diagnostics import common_confusions, find_failures
from asr_atlas.scoring.paired_counts import PairedCounts
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.summary import summarize


def _generate_pairs(size: int) -> tuple[list[str], list[str]]:
    """Return ten-word sentences with a tenth of the words wrong."""
    rng = np.random.default_rng(0)
    letters = list("abcdefgilmnoprstuáéñ")
    words = np.array(["".join(rng.choice(letters, length)) for length in rng.integers(2, 10, 5_000)])
    reference_words = rng.choice(words, (size, 10))
    prediction_words = np.where(
        rng.random(reference_words.shape) < 0.1, rng.choice(words, reference_words.shape), reference_words
    )
    return tuple(
        [" ".join(row).capitalize() + "." for row in side.tolist()]
        for side in (reference_words, prediction_words)
    )


def _build_interval_case(references: list[str], predictions: list[str]) -> Case:
    reference_words, prediction_words = (
        [text.split() for text in side] for side in (references, predictions)
    )
    seeds = iter(range(100))  # A new seed each time, so that no resample is reused.
    return Case(
        "Alignment and interval, 10,000 resamples",
        "Python",
        f"{len(reference_words):,} clips",
        lambda: score(references, predictions, language="es", normalizer="none").interval(
            seed=next(seeds), resamples=10_000
        ),
        "kaldialign",
        lambda: kaldialign.bootstrap_wer_ci(reference_words, prediction_words, replications=10_000),
    )


def _build_metric_cases(references: list[str], predictions: list[str]) -> Iterator[Case]:
    basic = BasicTextNormalizer()

    def score_with_jiwer(rate):
        return rate(list(map(basic, references)), list(map(basic, predictions)))

    for name, rate in (
        ("normalized_wer", jiwer.wer),
        ("normalized_cer", jiwer.cer),
        ("macro_wer", jiwer.wer),
    ):
        metric = evaluate.load(str(bundled("metrics") / name))
        compute = partial(metric.compute, predictions=predictions, references=references, language="es")
        size = f"{len(references):,} clips"
        repeats = 31 if len(references) <= 100 else 3  # A millisecond needs many to be steady.
        yield Case(
            name,
            "evaluate",
            size,
            compute,
            "Whisper's normalizer and jiwer",
            partial(score_with_jiwer, rate),
            repeats,
        )


def _build_ranking_cases() -> Iterator[Case]:
    simulation = runpy.run_path(str(bundled("eval") / "simulations" / "certainty.py"))
    systems = simulation["TestSet"](simulation["IBERIAN"], 0.3, np.random.default_rng(0)).draw_systems(30)
    paired, protocol = PairedCounts({str(index): clips for index, clips in enumerate(systems)}), Protocol()
    size = f"30 systems, {len(systems[0]):,} clips"
    yield Case("Ranking with 435 paired tests", "Python", size, partial(compare_systems, paired, protocol))
    selection = {"language": ["ca", "eu", "de"]}
    yield Case(
        "The same on three languages",
        "Python",
        size,
        partial(compare_systems, paired, protocol, where=selection),
    )
    yield Case("Summary of one system", "Python", "39,056 clips", partial(summarize, systems[0], protocol))


def build_cases(work_directory: Path) -> Iterator[Case]:
    """Yield the cases for intervals, metric modules, rankings and diagnostics."""
    references, predictions = _generate_pairs(40_000)
    for size in (1_000, 30_000):
        yield _build_interval_case(references[:size], predictions[:size])
    for size in (100, 30_000):
        yield from _build_metric_cases(references[:size], predictions[:size])
    yield from _build_ranking_cases()
    yield Case(
        "Empty, looping and wrong script",
        "Python",
        "40,000 clips",
        partial(find_failures, references, predictions),
    )
    clips = score_clips(references, predictions, {"language": ["es"] * len(references)}, Protocol())
    confusions = partial(common_confusions, references, predictions, clips, Protocol())
    yield Case("Most frequent confusions", "Python", "40,000 clips", confusions)
