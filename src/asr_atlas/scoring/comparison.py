"""Paired tests with Holm's correction, and the ranks that follow from them.

A pair of systems is tested on the clips that both completed. The pair is undecided if the remaining clips
could reverse the result. A system is excluded from all tests if it transcribed different audio, or if its
output language is not that of the references.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Literal, NamedTuple, TypedDict, cast

import numpy as np

from ..text.languages import canonicalize_language
from .averages import NOT_ENOUGH_DATA, Averaging, Estimate
from .clips import ClipFlag, ScoredClips, has_flag
from .counts import ERRORS, LENGTH, Unit
from .error_rate import ErrorRate, Macro, Scorer, select_headline
from .grouping import Floats, Indices, Mask
from .paired_counts import PairedCounts
from .protocol import Protocol
from .significance import apply_holm_correction, compute_paired_differences, run_t_tests

SIGNIFICANCE = 0.05
_MAX_MISSING_SHARE_IN_TIE = 0.05

type Exclusion = Literal["stale", "other language", "own drafts"]

EXCLUSION_NOTES: dict[Exclusion, str] = {
    "stale": "the systems transcribed different audio",
    "other language": "the output is in another language than the references",
    "own drafts": "the references are one system's own drafts",
}


class SystemRank(TypedDict):
    """A system's rank. `figure` is its error rate on all its clips, as in its summary."""

    name: str
    rank: int | None  # 1 + the number of systems that are significantly better; None when it is not ranked
    tied_with: list[str]  # the systems that it was tested against with no significant difference
    missing: list[str]  # corpora or languages that only other systems have; any makes it unranked
    excluded: Exclusion | None  # the reason why the system is excluded from all tests
    clips: int
    figure: ErrorRate | None
    completed_rate: float | None  # the rate without its missing clips and its own drafts
    missing_clips: int  # failed, or absent although another system has them
    own_drafts: int  # clips whose reference is its own unreviewed output
    stale_clips: int
    empty_outputs: int | None  # None where only counts are known
    looping_outputs: int | None


class PairedTest(TypedDict):
    """A test on the clips that both systems completed. `first` is listed above `second`."""

    first: str
    second: str
    clips: int
    missing_clips: int  # the clips omitted because either system failed, lacks or drafted them
    difference: float | None  # first minus second: below 0, `first` makes fewer errors
    difference_bounds: list[float] | None  # its lowest and highest value with the missing clips included
    interval: list[float] | None  # 95%, for this pair alone
    p_value: float | None
    p_holm: float | None  # corrected for the number of pairs
    different: bool | None  # None when the pair is undecided
    note: str | None  # the reason why the pair is undecided


class Comparison(TypedDict):
    """The ranks and paired tests of several systems."""

    unit: Unit
    signature: str
    macro: Macro
    systems: list[SystemRank]  # lowest rate first, then those whose data is not comparable
    pairs: list[PairedTest]


def compare_systems(
    systems: Mapping[str, ScoredClips] | PairedCounts,
    protocol: Protocol,
    *,
    where: Mapping[str, Collection[str]] | None = None,
    seed: int = 0,
) -> Comparison:
    """Rank `systems` by the protocol's average, and test every pair.

    Args:
        systems: Each system's counts, by name, or counts that are already matched.
        protocol: Supplies the ranking unit and the averaging levels.
        where: The accepted values of some columns. Other clips are excluded.
        seed: The bootstrap's seed.
    """
    paired = systems if isinstance(systems, PairedCounts) else PairedCounts(systems)
    scorer = Scorer(paired.clips, protocol, seed)
    selected = _select_rows(paired, where or {})
    headline = select_headline(scorer, selected)
    averaged_rows = scorer.select_rows(headline.unit, headline.rows)
    tester = _PairTester(paired, protocol, headline.unit, averaged_rows, selected)
    ranks = sorted((tester.build_rank(name, scorer) for name in paired.systems), key=_get_sort_key)
    pairs = tester.test_pairs([system["name"] for system in ranks])
    _assign_ranks(ranks, pairs)
    # A system whose result depends on its missing clips has no meaningful rate, so it is listed lower.
    undecided = {name for pair in pairs if depends_on_missing_clips(pair) for name in _get_names(pair)}
    ranks.sort(key=lambda system: _get_tier(system, undecided))
    return {
        "unit": headline.unit,
        "signature": headline.signature,
        "macro": headline.macro,
        "systems": ranks,
        "pairs": _order_pairs(pairs, [system["name"] for system in ranks]),
    }


def is_comparable(system: SystemRank) -> bool:
    """Return whether `system` has a rate on the same data as the others, even if its tests are undecided."""
    return system["figure"] is not None and not system["missing"] and not system["excluded"]


def _select_rows(paired: PairedCounts, where: Mapping[str, Collection[str]]) -> Indices:
    is_selected = paired.present
    for column, values in where.items():
        requested = set(map(canonicalize_language, values) if column == "language" else values)
        is_selected &= paired.clips.get_coded_column(column).is_in(requested)
    return np.flatnonzero(is_selected)


class _BestCase(NamedTuple):
    rate: float  # A system's rate if its missing clips had no errors.
    missing_rows: Indices
    weights: Floats  # The increase in the rate from one error in each of `missing_rows`.


class _PairTester:
    """Computes the rates and tests of the systems in `paired`, each on the clips that it has.

    `rows` are the clips that the protocol averages, a subset of `selected`. Every mask is over `rows`.
    """

    def __init__(
        self, paired: PairedCounts, protocol: Protocol, unit: Unit, rows: Indices, selected: Indices
    ) -> None:
        self.paired, self.levels, self.unit, self.rows = paired, protocol.levels, unit, rows
        self.selected = selected
        self.flags = {name: system.flags[rows] for name, system in paired.systems.items()}
        self.present = {name: system.present[rows] for name, system in paired.systems.items()}
        self.completed = {
            name: self.present[name] & ~has_flag(flags, ClipFlag.MISSING | ClipFlag.SELF_DRAFTED)
            for name, flags in self.flags.items()
        }
        self.expected = {name: self._find_expected(name) for name in paired.systems}
        self.exclusions = {name: self._find_exclusion(name) for name in paired.systems}
        # Only the masks of single systems are cached: with n systems, their pairs can have n² distinct ones.
        self._cached_keys = {
            _to_cache_key(mask) for masks in (self.present, self.completed) for mask in masks.values()
        }
        self._averagings: dict[bytes, Averaging] = {}
        self._estimates: dict[tuple[bytes, str], Estimate | None] = {}
        self._best_cases: dict[tuple[bytes, str], _BestCase] = {}

    @cached_property
    def _corpora(self) -> Averaging:
        """A grouping of `rows` with one cell for each language and corpus."""
        clips = self.paired.clips
        return Averaging(clips, self.rows, ["language", *(["corpus"] if "corpus" in clips.columns else [])])

    def _find_expected(self, name: str) -> Mask:
        """Return a mask of the clips that a system should have: its whole corpora, or only its sample."""
        present = self.present[name]
        if present.all() or self.paired.systems[name].is_sample:
            return present
        return np.isin(self._corpora.cells, self._corpora.cells[present])

    def _count_stale_clips(self, name: str) -> int:
        """Return the count among all the system's clips, since one stale clip excludes it in every view."""
        return int(has_flag(self.paired.systems[name].flags, ClipFlag.STALE).sum())

    def _find_exclusion(self, name: str) -> Exclusion | None:
        if self._count_stale_clips(name):
            return "stale"
        # Clips that are selected but not averaged, such as unspaced ones in a WER, still exclude a system.
        if has_flag(self.paired.systems[name].flags[self.selected], ClipFlag.OTHER_LANGUAGE).any():
            return "other language"
        if has_flag(self.flags[name], ClipFlag.SELF_DRAFTED).any() and not self.completed[name].any():
            return "own drafts"
        return None

    def _find_missing_corpora(self, name: str) -> list[str]:
        if self.present[name].all():
            return []
        cells = self._corpora.cells
        return list(map(self._corpora.get_cell_name, np.setdiff1d(cells, cells[self.present[name]]).tolist()))

    def _get_averaging(self, mask: Mask) -> Averaging:
        key = _to_cache_key(mask)
        averaging = self._averagings.get(key) or Averaging(self.paired.clips, self.rows[mask], self.levels)
        if key in self._cached_keys:
            self._averagings[key] = averaging
        return averaging

    def _get_estimates(self, mask: Mask, names: Collection[str]) -> dict[str, Estimate | None]:
        key, averaging = _to_cache_key(mask), self._get_averaging(mask)
        cache = self._estimates if key in self._cached_keys else {}
        for name in names:
            if (key, name) not in cache:
                cache[key, name] = averaging.estimate(self.paired.systems[name].counts[self.unit])
        return {name: cache[key, name] for name in names}

    def build_rank(self, name: str, scorer: Scorer) -> SystemRank:
        """Return a system's error rate and its counts of flagged clips, with no rank yet."""
        estimate = self._get_estimates(self.present[name], [name])[name]
        completed = self._get_estimates(self.completed[name], [name])[name]
        absent_count = int((self.expected[name] & ~self.present[name]).sum())
        counts = {flag: int(has_flag(self.flags[name], flag).sum()) for flag in ClipFlag}
        is_checked = not counts[ClipFlag.UNCHECKED]
        return {
            "name": name,
            "rank": None,
            "tied_with": [],
            "missing": self._find_missing_corpora(name),
            "excluded": self.exclusions[name],
            "clips": int(self.present[name].sum()),
            "figure": estimate and scorer.build_error_rate(estimate, self.unit),
            "completed_rate": completed and completed.rate,
            "missing_clips": counts[ClipFlag.MISSING] + absent_count,
            "own_drafts": counts[ClipFlag.SELF_DRAFTED],
            "stale_clips": self._count_stale_clips(name),
            "empty_outputs": counts[ClipFlag.EMPTY] if is_checked else None,
            "looping_outputs": counts[ClipFlag.LOOPING] if is_checked else None,
        }

    def test_pairs(self, names: Sequence[str]) -> list[PairedTest]:
        """Return the test of each pair of `names`, with Holm's correction over the testable pairs."""
        pairs = [_build_pair(first, second) for first, second in combinations(names, 2)]
        by_shared_clips: dict[bytes, list[PairedTest]] = defaultdict(list)
        for pair in pairs:
            if exclusion := self.exclusions[pair["first"]] or self.exclusions[pair["second"]]:
                pair["note"] = EXCLUSION_NOTES[exclusion]
            else:
                by_shared_clips[_to_cache_key(self._find_shared(pair))].append(pair)
        groups = [self._compute_differences(group) for group in by_shared_clips.values()]
        tested = [pair for testable, _ in groups for pair in testable]
        if not tested:
            return pairs
        lows, highs, p_values = run_t_tests(np.concatenate([differences for _, differences in groups])).T
        results = np.column_stack([lows, highs, p_values, apply_holm_correction(p_values)]).tolist()
        for pair, (low, high, p_value, p_holm) in zip(tested, results, strict=True):
            pair["interval"], pair["p_value"], pair["p_holm"] = [low, high], p_value, p_holm
            if all(self.paired.systems[name].is_missing_unknown_clips for name in _get_names(pair)):
                pair["note"] = "both runs are unfinished"
            else:
                _decide_pair(pair, p_holm < SIGNIFICANCE)
        return pairs

    def _find_shared(self, pair: PairedTest) -> Mask:
        return self.completed[pair["first"]] & self.completed[pair["second"]]

    def _compute_differences(self, pairs: Sequence[PairedTest]) -> tuple[list[PairedTest], Floats]:
        """Set the clip counts and the difference of `pairs`, which all have the same shared clips.

        Return the pairs with enough data for a test, and their rows from `compute_paired_differences`.
        """
        shared = self._find_shared(pairs[0])
        estimates = self._get_estimates(shared, sorted({name for pair in pairs for name in _get_names(pair)}))
        clip_count = int(shared.sum())
        for pair in pairs:
            first, second = estimates[pair["first"]], estimates[pair["second"]]
            expected = self.expected[pair["first"]] & self.expected[pair["second"]]
            pair["clips"], pair["missing_clips"] = clip_count, int(np.count_nonzero(expected)) - clip_count
            if first and second:
                pair["difference"] = first.rate - second.rate
                pair["note"] = first.insufficient_data_note or second.insufficient_data_note
                if pair["missing_clips"]:
                    pair["difference_bounds"] = self._compute_bounds(pair, expected)
            else:
                pair["note"] = f"{NOT_ENOUGH_DATA}: no clips in common"
        testable = [pair for pair in pairs if pair["note"] is None]
        if not testable:
            return [], np.zeros((0, 3))
        usable = {name: estimate for name, estimate in estimates.items() if estimate}
        return testable, compute_paired_differences(usable, list(map(_get_names, testable)))

    def _compute_bounds(self, pair: PairedTest, expected: Mask) -> list[float]:
        """Return the differences if one system's missing clips were perfect and the other's all wrong."""
        first, second = _get_names(pair)
        best = {name: self._get_best_case(name, expected) for name in (first, second)}

        def compute_worst_rate(name: str, other: str) -> float:
            """Return the rate if each missing clip were entirely wrong, and no better than `other`'s."""
            rate, rows, weights = best[name]
            other_errors = self.paired.systems[other].counts[self.unit][rows, ERRORS].sum(axis=1)
            lengths = self.paired.clips.get_counts(self.unit)[rows, LENGTH]
            return rate + float(weights @ np.maximum(lengths, other_errors))

        return [
            best[first].rate - compute_worst_rate(second, first),
            compute_worst_rate(first, second) - best[second].rate,
        ]

    def _get_best_case(self, name: str, expected: Mask) -> _BestCase:
        if (key := (_to_cache_key(expected), name)) not in self._best_cases:
            averaging, is_missing = self._get_averaging(expected), ~self.completed[name][expected]
            counts, rows = self.paired.systems[name].counts[self.unit].copy(), averaging.rows[is_missing]
            counts[rows, ERRORS] = 0
            counts[rows, LENGTH] = self.paired.clips.get_counts(self.unit)[rows, LENGTH]
            estimate = averaging.estimate(counts)
            assert estimate is not None  # The shared clips, which are among these, have reference text.
            self._best_cases[key] = _BestCase(estimate.rate, rows, estimate.clip_weights[is_missing])
        return self._best_cases[key]


def _to_cache_key(mask: Mask) -> bytes:
    return np.packbits(mask).tobytes()


def _get_names(pair: PairedTest) -> tuple[str, str]:
    return pair["first"], pair["second"]


def _build_pair(first: str, second: str) -> PairedTest:
    """Return the test of two systems with no clips, and with None for each result."""
    fields = dict.fromkeys(PairedTest.__annotations__)
    return cast(PairedTest, fields | {"first": first, "second": second, "clips": 0, "missing_clips": 0})


def _decide_pair(pair: PairedTest, is_significant: bool) -> None:
    """Set `pair["different"]`, unless the pair's missing clips could change the conclusion.

    A significant difference must keep its sign whatever errors those clips have. A tie may omit only a few
    clips. Otherwise a system that completed very few would tie with every other system.
    """
    tolerance = 0 if is_significant else _MAX_MISSING_SHARE_IN_TIE * (pair["clips"] + pair["missing_clips"])
    if pair["missing_clips"] > tolerance and not _keeps_sign(pair):
        pair["note"] = "clips that a system failed, lacks or drafted could reverse the difference"
    else:
        pair["different"] = is_significant


def _keeps_sign(pair: PairedTest) -> bool:
    """Return whether both bounds of the difference of `pair` have the sign of that difference."""
    difference, bounds = pair["difference"], pair["difference_bounds"]
    return difference is not None and bounds is not None and all(bound * difference > 0 for bound in bounds)


def depends_on_missing_clips(pair: PairedTest) -> bool:
    """Return whether `pair` is undecided and its missing clips could change the sign of its difference."""
    return pair["different"] is None and pair["missing_clips"] > 0 and not _keeps_sign(pair)


def _count_incomplete(system: SystemRank) -> int:
    return system["missing_clips"] + system["own_drafts"]


def _get_sort_key(system: SystemRank) -> tuple[float, str]:
    return system["figure"]["rate"] if system["figure"] else np.inf, system["name"]


def _get_tier(system: SystemRank, undecided: Collection[str]) -> tuple[bool, bool, bool]:
    """Return a sort key that lists excluded systems last, after those that lack corpora or clips."""
    is_incomplete = system["rank"] is None and system["name"] in undecided and _count_incomplete(system)
    return system["excluded"] is not None, bool(system["missing"]), bool(is_incomplete)


def _order_pairs(pairs: Sequence[PairedTest], names: Sequence[str]) -> list[PairedTest]:
    """Return `pairs` in the order of `names`, each with its earlier system as `first`."""
    by_names = {_get_names(pair): pair for pair in pairs}
    return [
        by_names.get((first, second)) or _swap_sides(by_names[second, first])
        for first, second in combinations(names, 2)
    ]


def _swap_sides(pair: PairedTest) -> PairedTest:
    def negate(bounds: list[float] | None) -> list[float] | None:
        return bounds and [-bounds[1], -bounds[0]]

    return {
        **pair,
        "first": pair["second"],
        "second": pair["first"],
        "difference": pair["difference"] and -pair["difference"],
        "difference_bounds": negate(pair["difference_bounds"]),
        "interval": negate(pair["interval"]),
    }


def _assign_ranks(systems: Sequence[SystemRank], pairs: Sequence[PairedTest]) -> None:
    """Set the `rank` and `tied_with` of the comparable `systems`.

    In an undecided pair, the less complete system gets no rank. If they are equally complete, neither does.
    """
    candidates = {system["name"]: system for system in systems if is_comparable(system)}
    loss_counts = dict.fromkeys(candidates, 0)
    # A system needs one decided test for a rank, unless there is no other system.
    ranked = set(candidates) if len(candidates) == 1 else set()
    unranked = set()
    for pair in pairs:
        first, second = _get_names(pair)
        if first not in candidates or second not in candidates:
            continue
        if pair["different"] is None:
            completeness = {name: _measure_completeness(candidates[name]) for name in (first, second)}
            unranked |= {name for name, value in completeness.items() if value == min(completeness.values())}
            continue
        ranked |= {first, second}
        if pair["different"]:
            loss_counts[second if (pair["difference"] or 0) < 0 else first] += 1
        else:
            candidates[first]["tied_with"].append(second)
            candidates[second]["tied_with"].append(first)
    for name in ranked - unranked:
        candidates[name]["rank"] = 1 + loss_counts[name]


def _measure_completeness(system: SystemRank) -> tuple[int, int]:
    """Return a key that is larger for more completed clips, and then for fewer incomplete ones."""
    return system["clips"] - _count_incomplete(system), -_count_incomplete(system)
