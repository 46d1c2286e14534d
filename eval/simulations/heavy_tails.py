"""Coverage of the 95% intervals on real per-clip counts, with rare loops, empty references and small groups.

python eval/simulations/heavy_tails.py COUNTS.npz [--table rates|gaps|systems|pairs] [--trials N]

COUNTS.npz comes from transcript_counts.py. Each trial samples clips with replacement from one system's
counts, so the true rate is that of all its clips plus the expected errors of the added loops.
"""

import argparse
from collections.abc import Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asr_atlas.scoring.averages import Averaging
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.comparison import SIGNIFICANCE
from asr_atlas.scoring.counts import CountRows, Unit
from asr_atlas.scoring.error_rate import Scorer
from asr_atlas.scoring.intervals import compute_difference_interval
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.significance import compute_paired_differences, run_t_tests

# The bootstrap caches its resampling matrices by seed, so trials share a few seeds.
_BOOTSTRAP_SEEDS = 8
# Female speakers, male speakers and clips per speaker.
GAP_DESIGNS = ((75, 75, 1), (20, 130, 1), (5, 70, 1), (5, 25, 5))


class Population(NamedTuple):
    """Per-clip counts to sample from. A clip loops with `loop_probability`, adding `loop_errors`."""

    counts: CountRows
    loop_probability: float = 0.0
    loop_errors: tuple[int, int] = (100, 220)  # the bounds of a uniform distribution
    unit: Unit = "word"

    @property
    def rate(self) -> float:
        """The expected pooled error rate, including loops."""
        mean_errors = self.counts[:, :3].sum(axis=1).mean()
        return (mean_errors + self.loop_probability * np.mean(self.loop_errors)) / self.counts[:, 3].mean()

    def sample(self, clip_count: int, rng: np.random.Generator) -> CountRows:
        """Return the counts of `clip_count` clips drawn with replacement."""
        return self._add_loops(self.counts[rng.integers(len(self.counts), size=clip_count)], rng)

    def sample_paired(self, lengths: np.ndarray, rng: np.random.Generator) -> CountRows:
        """Return the counts of an equally accurate system on references of the given `lengths`."""
        by_length = self.counts[np.argsort(self.counts[:, 3], kind="stable")]
        starts, ends = (np.searchsorted(by_length[:, 3], lengths, side) for side in ("left", "right"))
        return self._add_loops(by_length[rng.integers(starts, ends)], rng)

    def _add_loops(self, counts: CountRows, rng: np.random.Generator) -> CountRows:
        is_loop = rng.random(len(counts)) < self.loop_probability
        counts[is_loop, 2] += rng.integers(*self.loop_errors, size=is_loop.sum(), endpoint=True)
        return counts


class RateCoverage(NamedTuple):
    """Fractions of the trials, except for `median_width`, which is a difference of rates."""

    covered: float
    with_outlier: float  # the sample has a clip whose errors exceed its length by the mean clip length
    covered_given_outlier: float | None
    covered_or_assumption_stated: float
    false_positive_rate: float  # of the paired test against an equally accurate system
    median_width: float


def build_clips(counts: CountRows, **columns: Sequence[str]) -> ScoredClips:
    """Return clips of one language with `counts` in both units, and the label `columns`."""
    columns = {"language": ["de"] * len(counts), **columns}
    return ScoredClips(columns, counts, counts, np.zeros(len(counts), bool), {"de": "none"})


def simulate_rate(population: Population, clip_count: int, trials: int, seed: int = 0) -> RateCoverage:
    """Measure the interval of a pooled rate over `clip_count` clips without speaker labels."""
    rng, true_rate = np.random.default_rng([seed, clip_count]), population.rate
    clips = build_clips(population.counts[np.zeros(clip_count, int)])
    averaging = Averaging(clips, np.arange(clip_count), ())
    outlier_excess = population.counts[:, 3].mean()
    results, differences = [], []
    for trial in range(trials):
        counts = population.sample(clip_count, rng)
        first, second = map(averaging.estimate, (counts, population.sample_paired(counts[:, 3], rng)))
        error_rate = Scorer(clips, Protocol(unit=population.unit), trial % _BOOTSTRAP_SEEDS).build_error_rate(
            first
        )
        low, high = error_rate["interval"]
        has_outlier = (counts[:, :3].sum(axis=1) - counts[:, 3]).max() > outlier_excess
        results.append(
            (low <= true_rate <= high, has_outlier, bool(error_rate.get("assumption")), high - low)
        )
        differences.append(compute_paired_differences({"a": first, "b": second}, [("a", "b")]))
    covered, has_outlier, has_assumption, widths = map(np.array, zip(*results, strict=True))
    return RateCoverage(
        covered.mean(),
        has_outlier.mean(),
        covered[has_outlier].mean() if has_outlier.any() else None,
        (covered | has_assumption).mean(),
        np.mean(run_t_tests(np.concatenate(differences))[:, 2] < SIGNIFICANCE),
        np.median(widths),
    )


def simulate_gap(
    population: Population, design: tuple[int, int, int], trials: int, seed: int = 0
) -> tuple[float, float]:
    """Return the coverage and the median width of the female-male gap's interval. The true gap is 0."""
    female_count, male_count, clips_per_speaker = design
    rng = np.random.default_rng([seed, *design])
    speakers = np.repeat(np.arange(female_count + male_count), clips_per_speaker)
    is_female = speakers < female_count
    clips = build_clips(
        population.sample(len(speakers), rng),
        speaker=speakers.astype(str).tolist(),
        sex=np.where(is_female, "female", "male").tolist(),
    )
    averaging = Averaging(clips, np.arange(len(speakers)), ["sex"])
    bounds = []
    for trial in range(trials):
        estimate = averaging.estimate(population.sample(len(speakers), rng), np.where(is_female, 2.0, -2.0))
        # Five female speakers are too few for an interval if one of them has only empty references.
        if interval := compute_difference_interval(estimate, seed=trial % _BOOTSTRAP_SEEDS):
            bounds.append(interval)
    low, high = np.transpose(bounds)
    return np.mean((low <= 0) & (high >= 0)), np.median(high - low)


def print_row(*cells: str | float | None) -> None:
    """Print a Markdown table row, with numbers as percentages."""
    texts = (cell if isinstance(cell, str) else "" if cell is None else f"{cell:.1%}" for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def print_rates(counts: Mapping[str, CountRows], options: argparse.Namespace) -> None:
    """Print the coverage of a rate's interval for each population and sample size."""
    clean, with_empty = counts[options.clean], counts[options.empty]
    populations = {
        "No loops": Population(clean),
        "1 in 850 loops": Population(clean, 1 / 850),
        "1 in 200 loops, 150 errors": Population(clean, 1 / 200, (150, 150)),
        "Empty references": Population(with_empty),
        "Empty references removed": Population(with_empty[with_empty[:, 3] > 0]),
    }
    print_row("Design", "True rate", "Clips", *RateCoverage._fields)
    for name, population in populations.items():
        for clip_count in (20, 50, 100, 300, 871, 3_000):
            coverage = simulate_rate(population, clip_count, options.trials, options.seed)
            print_row(name, population.rate, str(clip_count), *coverage)


def print_gaps(counts: Mapping[str, CountRows], options: argparse.Namespace) -> None:
    """Print the coverage of the female-male gap's interval for each of `GAP_DESIGNS`."""
    print_row("Counts", "Female, male, clips each", "covered", "median_width")
    for key in (options.clean, options.empty):
        for design in GAP_DESIGNS:
            print_row(
                key, str(design), *simulate_gap(Population(counts[key]), design, options.trials, options.seed)
            )


def print_systems(counts: Mapping[str, CountRows], options: argparse.Namespace) -> None:
    """Print the coverage for every system in `counts`, with no loops added."""
    clip_counts = (20, 100, 500)
    headings = [
        f"{size} clips{condition}" for condition in ("", ", given an outlier") for size in clip_counts
    ]
    print_row("Counts", "True rate", *headings, "Gap, 20 and 130 speakers", "Highest false positive rate")
    for key in counts:
        if key.endswith(options.unit):
            population = Population(counts[key], unit=options.unit)
            rates = [simulate_rate(population, size, options.trials, options.seed) for size in clip_counts]
            gap_covered, _ = simulate_gap(population, GAP_DESIGNS[1], options.trials, options.seed)
            print_row(
                key,
                population.rate,
                *(rate.covered for rate in rates),
                *(rate.covered_given_outlier for rate in rates),
                gap_covered,
                max(rate.false_positive_rate for rate in rates),
            )


def print_pairs(counts: Mapping[str, CountRows], options: argparse.Namespace) -> None:
    """Print the coverage of the differences between systems, and how often the worse one tests as better."""
    print_row(
        "Language",
        "Pairs",
        "Clips",
        "Mean coverage",
        "Lowest coverage",
        "Highest sign error rate",
        "Its pair",
    )
    rng = np.random.default_rng(options.seed)
    for language in dict.fromkeys(key.split("/")[0] for key in counts):
        keys = [key for key in counts if key.startswith(f"{language}/") and key.endswith(options.unit)]
        pairs = list(combinations(keys, 2))
        truth = np.array([Population(counts[a]).rate - Population(counts[b]).rate for a, b in pairs])
        for clip_count in (20, 100, 500) if pairs else ():
            averaging = Averaging(build_clips(np.zeros((clip_count, 4), np.int32)), np.arange(clip_count), ())
            differences = []
            for rows in rng.integers(len(counts[keys[0]]), size=(options.trials, clip_count)):
                estimates = {key: averaging.estimate(counts[key][rows]) for key in keys}
                differences.append(compute_paired_differences(estimates, pairs))
            low, high, _ = run_t_tests(np.concatenate(differences)).T.reshape(3, options.trials, -1)
            covered = np.mean((low <= truth) & (truth <= high), axis=0)
            sign_errors = np.mean(np.where(truth > 0, high < 0, low > 0), axis=0)
            worst_pair = " and ".join(pairs[sign_errors.argmax()])
            print_row(
                language,
                str(len(pairs)),
                str(clip_count),
                covered.mean(),
                covered.min(),
                sign_errors.max(),
                worst_pair,
            )


def main() -> None:
    """Print the table that the command line selects."""
    tables = {"rates": print_rates, "gaps": print_gaps, "systems": print_systems, "pairs": print_pairs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=Path)
    parser.add_argument("--table", choices=tables, default="rates")
    parser.add_argument("--clean", default="de/whisper-large-v2/word", help="the key of counts without loops")
    parser.add_argument(
        "--empty", default="en/whisper-tiny.en/word", help="that of counts with empty references"
    )
    parser.add_argument(
        "--unit", choices=("word", "char"), default="word", help="for --table systems and pairs"
    )
    parser.add_argument("--trials", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    tables[options.table](dict(np.load(options.counts)), options)


if __name__ == "__main__":
    main()
