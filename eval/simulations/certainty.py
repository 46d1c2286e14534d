"""The coverage of the 95% intervals, and the false positive rate of the paired tests.

python eval/simulations/certainty.py [--trials N] [--seed N] [--spread X]

The counts are synthetic. Speakers differ in difficulty and in how much they say, and errors come in bursts.
"""

import argparse
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from asr_atlas.scoring.averages import Averaging
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.comparison import SIGNIFICANCE
from asr_atlas.scoring.error_rate import Scorer
from asr_atlas.scoring.intervals import compute_interval
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.scoring.sex_gap import compute_sex_scores
from asr_atlas.scoring.significance import apply_holm_correction, compute_paired_differences, run_t_tests

# The standard deviation of the logarithm of a speaker's error rate. With 36 speakers and a WER of 13%, this
# makes an interval by speaker between three and four times as wide as one by clip.
SPREAD = 0.3
_CLIPS_PER_HOUR = 700
# Each trial draws the speakers' difficulty and the errors anew. How much each says changes only this often.
_TRIALS_PER_TEST_SET = 20


class Corpus(NamedTuple):
    """The design of one synthetic corpus."""

    language: str
    clips: int
    speakers: int  # 0 when the corpus has no speaker ids; its clips are then independent
    rate: float
    name: str = ""
    domain: str = ""
    loops: float = 0.0  # the share of clips that add 100 to 220 errors to those of `rate`
    has_labels: bool = True  # False withholds the speaker ids, so that dependent clips count as independent


def _build_camoes_domain(domain: str, rate: float, **corpora: tuple[float, int]) -> list[Corpus]:
    return [
        Corpus("pt-PT", round(hours * _CLIPS_PER_HOUR), speakers, rate, name, domain)
        for name, (hours, speakers) in corpora.items()
    ]


# The sizes are the published ones. The rates are only plausible.
IBERIAN = [
    Corpus("ca", 4_240, 36, 0.13),
    Corpus("eu", 7_136, 29, 0.35),
    Corpus("gl", 5_587, 34, 0.15),
    Corpus("es", 2_507, 0, 0.14),
    Corpus("tr", 2_513, 0, 0.2),
    Corpus("pt-BR", 871, 10, 0.08),
    Corpus("de", 16_202, 5_054, 0.06),
]
CAMOES = [
    *_build_camoes_domain(
        "RS", 0.15, bd=(2, 10), cv=(1.8, 42), mls=(1, 10), adults=(1.6, 17), children=(2.1, 52)
    ),
    *_build_camoes_domain("RS", 0.25, elderly=(1.3, 172), speechdat=(9.7, 604)),
    *_build_camoes_domain("BN", 0.08, alert=(6.6, 175)),
    *_build_camoes_domain("T/L", 0.17, lectra=(2.6, 7), muavic=(0.4, 2)),
    *_build_camoes_domain("CS", 0.2, postport=(3.9, 30), voxceleb=(2.9, 13)),
    *_build_camoes_domain("SI", 0.4, bracarense=(6.1, 8), fundamental=(4.2, 169)),
]
DESIGNS = {
    "5 speakers": ([Corpus("ca", 400, 5, 0.13)], ()),
    "10 speakers": ([Corpus("ca", 871, 10, 0.13)], ()),
    "30 speakers": ([Corpus("ca", 3_000, 30, 0.13)], ()),
    "75 clips, no speakers": ([Corpus("ca", 75, 0, 0.13)], ()),
    "300 clips of 10 speakers, unlabelled": ([Corpus("ca", 300, 10, 0.13, has_labels=False)], ()),
    "10 speakers, 1 clip in 850 loops": ([Corpus("ca", 871, 10, 0.13, loops=1 / 850)], ()),
    "30 speakers, 1 clip in 850 loops": ([Corpus("ca", 3_000, 30, 0.13, loops=1 / 850)], ()),
    "300 clips, no speakers, 1 in 50 loops": ([Corpus("ca", 300, 0, 0.13, loops=1 / 50)], ()),
    "Iberian average": (IBERIAN, ("language",)),
    "CAMÕES average": (CAMOES, ("domain", "corpus")),
}


class TestSet:
    """A test set's speakers and sentence lengths, for which equally good systems can be drawn."""

    def __init__(self, corpora: Sequence[Corpus], spread: float, rng: np.random.Generator) -> None:
        self.spread, self.rng = spread, rng
        sizes = [corpus.clips for corpus in corpora]
        speakers = [self._draw_speakers(corpus) for corpus in corpora]
        self.speakers = np.concatenate([codes + sum(sizes[:index]) for index, codes in enumerate(speakers)])
        self.rates = np.repeat([corpus.rate for corpus in corpora], sizes)
        self.loops = np.repeat([corpus.loops for corpus in corpora], sizes)
        self.lengths = 1 + rng.poisson(9, sum(sizes))
        is_labelled = np.repeat([corpus.speakers > 0 and corpus.has_labels for corpus in corpora], sizes)
        self.columns = {
            column: [getattr(corpus, field) for corpus in corpora for _ in range(corpus.clips)]
            for column, field in (("language", "language"), ("corpus", "name"), ("domain", "domain"))
        }
        self.signatures = {corpus.language: "none" for corpus in corpora}
        self.columns["speaker"] = np.where(is_labelled, self.speakers.astype(str), "").tolist()
        self.columns["sex"] = np.where(self.speakers % 2, "female", "male").tolist()

    def _draw_speakers(self, corpus: Corpus) -> np.ndarray:
        if not corpus.speakers:
            return np.arange(corpus.clips)
        weights = self.rng.lognormal(0, 0.7, corpus.speakers)
        extra_counts = self.rng.multinomial(corpus.clips - corpus.speakers, weights / weights.sum())
        return np.repeat(np.arange(corpus.speakers), 1 + extra_counts)

    def _draw_effects(self, spread: float) -> np.ndarray:
        return self.rng.lognormal(-(spread**2) / 2, spread, len(self.speakers))[self.speakers]

    def draw_systems(self, system_count: int) -> list[ScoredClips]:
        """Return equally accurate systems, which share most but not all of each speaker's difficulty."""
        shared = self.rates * self.lengths * self._draw_effects(0.8 * self.spread)
        systems = []
        for _ in range(system_count):
            bursts = self.rng.gamma(2, 0.5, len(shared))
            counts = np.zeros((len(shared), 4), np.int32)
            counts[:, 0] = self.rng.poisson(shared * self._draw_effects(0.6 * self.spread) * bursts)
            counts[:, 3] = self.lengths
            if self.loops.any():
                is_loop = self.rng.random(len(shared)) < self.loops
                counts[is_loop, 2] = self.rng.integers(100, 221, is_loop.sum())
            systems.append(
                ScoredClips(self.columns, counts, counts, np.zeros(len(shared), bool), self.signatures)
            )
        return systems


def compute_true_rate(corpora: Sequence[Corpus], levels: Sequence[str]) -> float:
    """Return the expected average over `levels`, including the errors of loops."""
    groups = [corpus.domain if "domain" in levels else corpus.language for corpus in corpora]
    rates = np.array([corpus.rate + corpus.loops * 160 / 10 for corpus in corpora])
    return float(np.mean([rates[np.array(groups) == group].mean() for group in set(groups)]))


class Coverage(NamedTuple):
    """Fractions of the trials."""

    covered: float
    pair_false_positive_rate: float
    familywise_false_positive_rate: float
    sex_gap_covered: float | None


def simulate(design: str, trials: int, seed: int = 0, spread: float = SPREAD) -> Coverage:
    """Return the coverage and false positive rates of `design` over `trials` trials."""
    corpora, levels = DESIGNS[design]
    true_rate, rng = compute_true_rate(corpora, levels), np.random.default_rng(seed)
    covered, differences, gaps = [], [], []
    for trial in range(trials):
        if trial % _TRIALS_PER_TEST_SET == 0:
            test_set = TestSet(corpora, spread, rng)
            (clips,) = test_set.draw_systems(1)
            rows = np.arange(len(clips))
            averaging = Averaging(clips, rows, levels)
        systems = test_set.draw_systems(5)
        estimates = {
            name: averaging.estimate(system.word) for name, system in zip("abcde", systems, strict=True)
        }
        low, high = compute_interval(estimates["a"], seed=trial // _TRIALS_PER_TEST_SET)
        covered.append(low <= true_rate <= high)
        differences.append(compute_paired_differences(estimates, list(combinations(estimates, 2))))
        if not levels and corpora[0].speakers != 5:
            low, high = compute_sex_scores(Scorer(systems[0], Protocol()), rows)["pooled_gap"]["interval"]
            gaps.append(low <= 0 <= high)
    p_values = run_t_tests(np.concatenate(differences))[:, 2].reshape(trials, -1)
    any_different = [apply_holm_correction(row).min() < SIGNIFICANCE for row in p_values]
    return Coverage(
        np.mean(covered),
        np.mean(p_values < SIGNIFICANCE),
        np.mean(any_different),
        np.mean(gaps) if gaps else None,
    )


def main() -> None:
    """Print a Markdown table with a row for each design."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", metavar="DESIGN", help=f"default: all of {list(DESIGNS)}")
    parser.add_argument("--trials", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--spread", type=float, default=SPREAD, help="how much speakers differ")
    options = parser.parse_args()
    print(
        "| Design | Interval covers | Two called different | Any of five called different | Sex gap covers |"
    )
    print("|---|--:|--:|--:|--:|")
    for design in options.designs or DESIGNS:
        coverage = simulate(design, options.trials, options.seed, options.spread)
        cells = ["" if share is None else f"{share:.1%}" for share in coverage]
        print(f"| {design} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
