"""Replay `--margin` on corpora whose rate is known: the fraction of audio used, and the interval's coverage.

python eval/simulations/margin.py [--seeds N] [--margins POINTS ...] [--ctc] [--counts COUNTS.npz KEY ...]

Without --counts the corpora are synthetic. COUNTS.npz comes from transcript_counts.py: the clips of each
KEY are sampled with replacement to make corpora of several sizes, and loops are added to them. With
--unchanged they are replayed as they are. Reference length stands in for audio duration.
"""

import argparse
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from asr_atlas.scoring.sequential import StoppingRule

CLIPS = 8_000
# The numbers of clips and of loops in the corpora that are made from real counts.
REAL_DESIGNS = (
    (8_000, 0),
    (8_000, 3),
    (8_000, 9),
    (8_000, 16),
    (2_000, 0),
    (2_000, 3),
    (1_000, 0),
    (1_000, 2),
)


class Corpus(NamedTuple):
    """Per-clip counts and speakers."""

    counts: np.ndarray
    speakers: list[str]

    @property
    def rate(self) -> float:
        """The pooled error rate."""
        return self.counts[:, :3].sum() / self.counts[:, 3].sum()


def add_loops(counts: np.ndarray, loop_count: int, rng: np.random.Generator) -> None:
    """Add 100 to 220 insertions to each of `loop_count` random rows of `counts`."""
    rows = rng.choice(len(counts), loop_count, replace=False)
    counts[rows, 2] += rng.integers(100, 221, loop_count)


def generate_corpus(rate: float, *, loops: int = 0, words: int = 10, seed: int = 0) -> Corpus:
    """Return overdispersed counts of 40 unequal speakers. One clip in `loops` has 100 to 220 more errors."""
    rng = np.random.default_rng(seed)
    weights = rng.lognormal(0, 0.7, 40)
    speakers = rng.choice(40, CLIPS, p=weights / weights.sum())
    counts = np.zeros((CLIPS, 4), np.int32)
    counts[:, 3] = 1 + rng.negative_binomial(12, 12 / (11 + words), CLIPS)
    if loops:
        add_loops(counts, CLIPS // loops, rng)
    difficulties = counts[:, 3] * rng.lognormal(0, 0.3, 40)[speakers] * rng.gamma(1.5, size=CLIPS)
    counts[:, 0] = rng.poisson(
        difficulties / difficulties.sum() * (rate * counts[:, 3].sum() - counts[:, 2].sum())
    )
    return Corpus(counts, speakers.astype(str).tolist())


def resample_corpus(counts: np.ndarray, clip_count: int, loop_count: int, seed: int = 0) -> Corpus:
    """Return `clip_count` unlabelled clips sampled from `counts`, with `loop_count` loops added."""
    rng = np.random.default_rng([seed, clip_count, loop_count])
    sample = counts[rng.integers(len(counts), size=clip_count)]
    add_loops(sample, loop_count, rng)
    return Corpus(sample, [""] * clip_count)


class Replay(NamedTuple):
    """The fractions of the audio that the runs used, and the coverage of their intervals."""

    mean_used: float
    max_used: float
    covered: float


def replay(corpus: Corpus, seeds: int, margin: float = 0.01, **rule_options: int) -> Replay:
    """Run the stopping rule with `seeds` sampling orders. `rule_options` go to `StoppingRule`."""
    used, covered = [], []
    for seed in range(seeds):
        rule = StoppingRule(corpus.counts[:, 3], corpus.speakers, margin, seed, **rule_options)
        counts = corpus.counts[rule.order]
        analysis = rule.analyze(counts[:0])
        while not analysis.stop:
            analysis = rule.analyze(counts[: analysis.next_clip_count])
        used.append(counts[: analysis.next_clip_count, 3].sum() / counts[:, 3].sum())
        covered.append(analysis.low <= corpus.rate <= analysis.high)
    return Replay(np.mean(used), max(used), np.mean(covered))


def generate_corpora(options: argparse.Namespace) -> Iterator[tuple[str, Corpus]]:
    """Yield the name and the corpus of each design that `options` selects."""
    if options.counts:
        path, *keys = options.counts
        stored = np.load(path)
        for key in keys or [key for key in stored if key.endswith("word")]:
            if options.unchanged:
                yield key, Corpus(stored[key], [""] * len(stored[key]))
                continue
            for clip_count, loop_count in REAL_DESIGNS:
                if not (options.ctc and loop_count):
                    corpus = resample_corpus(stored[key], clip_count, loop_count, options.corpus_seed)
                    yield f"{key}, {clip_count:,} clips, {loop_count} loops", corpus
        return
    for rate, words in ((0.05, 10), (0.15, 10), (0.3, 10), (0.15, 25)):
        yield f"No loops, {words}-word clips", generate_corpus(rate, words=words, seed=options.corpus_seed)
    rates = {4_000: (0.1,), 2_000: (0.1,), 1_300: (0.1,), 850: (0.1, 0.15, 0.3), 400: (0.15,)}
    for loops in () if options.ctc else rates:
        for rate in rates[loops]:
            yield f"1 clip in {loops:,} loops", generate_corpus(rate, loops=loops, seed=options.corpus_seed)


def main() -> None:
    """Print a Markdown table of coverage and audio used, by corpus and margin."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--counts", nargs="+", metavar="COUNTS.npz [KEY ...]")
    parser.add_argument("--unchanged", action="store_true", help="do not resample --counts or add loops")
    parser.add_argument("--seeds", type=int, default=400, help="the number of sampling orders")
    parser.add_argument("--corpus-seed", type=int, default=0)
    parser.add_argument("--margins", nargs="+", type=float, default=[1, 1.5, 2, 3])
    parser.add_argument("--ctc", action="store_true", help="as for a system that cannot loop")
    options = parser.parse_args()
    rule_options = {"loop": 0} if options.ctc else {}
    print("Each cell gives the coverage, then the mean fraction of audio used.\n")
    print(f"| Corpus | WER | {' | '.join(f'Margin {margin:g}' for margin in options.margins)} |")
    print(f"|---|{'--:|' * (1 + len(options.margins))}")
    for name, corpus in generate_corpora(options):
        replays = [replay(corpus, options.seeds, margin / 100, **rule_options) for margin in options.margins]
        cells = (f"{result.covered:.1%} ({result.mean_used:.0%})" for result in replays)
        print(f"| {name} | {corpus.rate:.1%} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
