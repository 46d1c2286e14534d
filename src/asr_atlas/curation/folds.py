"""Seeded folds that are stratified by source and balanced by duration, and the splits made of them."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import xxhash
from numpy.typing import NDArray

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.group_keys import GROUP_FIELDS, GroupField, get_group_key, get_group_name
from asr_atlas.curation.columns import FLAGS, FOLD
from asr_atlas.curation.duplicates import (
    Link,
    find_components,
    find_duplicate_audio,
    find_name_links,
    group_by_key,
)
from asr_atlas.curation.measurement import fill_durations, sum_durations
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.errors import InputError, MessagePart, Option, format_values

logger = logging.getLogger(__name__)

_SPLITS = ("train", "validation", "test")
# Bins whose relative imbalance is below this are equally good as held-out folds, so the seed chooses.
_IMBALANCE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Layout:
    """The number of folds in each split. The default is RO-N3WS's 85/10/5."""

    train: int = 17
    validation: int = 2
    test: int = 1

    def __post_init__(self) -> None:
        if min(self.train, self.test) < 1 or self.validation < 0:
            raise InputError(Option("folds"), " needs at least one train and one test fold, as in 8/1/1.")

    @property
    def splits(self) -> list[str]:
        """The split of each fold."""
        return [split for split in _SPLITS for _ in range(getattr(self, split))]


def split_into_folds(
    clips: Sequence[Clip],
    layout: Layout | None = None,
    seed: int = 0,
    fields: Collection[GroupField] = GROUP_FIELDS,
) -> list[Clip]:
    """Return `clips` in order, each with its `split`, its `duration` and its fold in `extra["fold"]`.

    Args:
        clips: The clips to divide. Their order does not affect the result.
        layout: The number of folds in each split; by default 17, 2 and 1.
        seed: Selects one of the balanced assignments.
        fields: Clips that share one of these fields, directly or through other clips, get the same fold.

    Raises:
        InputError: There are fewer groups of clips than folds.
    """
    layout = layout or Layout()
    splits = layout.splits
    audio_links = list(find_duplicate_audio(clips)) if "audio" in fields else []
    components = find_components(len(clips), chain(find_name_links(clips, fields), audio_links))
    groups = list(group_by_key(components).values())
    if len(groups) < len(splits):
        raise _build_group_count_error(clips, fields, audio_links, len(groups), len(splits))

    clips = fill_durations(clips)
    sources = [_get_source(clip) for clip in clips]
    # Whole milliseconds add up to the same total in any order.
    milliseconds: list[Counter[str]] = [Counter() for _ in groups]
    for by_source, group in zip(milliseconds, groups, strict=True):
        for index in group:
            by_source[sources[index]] += max(1, round(1000 * (clips[index].duration or 0)))
    jitter = np.array([hash_to_fraction(seed, *min(clips[index].key for index in group)) for group in groups])
    bins, shares = _pack_groups(milliseconds, jitter, len(splits))
    bin_folds = _assign_folds(shares, layout, seed)
    folds = {index: bin_folds[bins[number]] for number, group in enumerate(groups) for index in group}

    for split in dict.fromkeys(splits):
        missing = set(sources) - {sources[index] for index, fold in folds.items() if splits[fold] == split}
        if missing:
            message = "The %s split has no clips of %s: too few groups for %s folds. Use fewer %s."
            logger.warning(message, split, format_values(sorted(missing)), len(splits), Option("folds"))
    return [
        replace(clip, split=splits[folds[index]], extra={**clip.extra, FOLD: str(folds[index] + 1)})
        for index, clip in enumerate(clips)
    ]


def split_dataset(
    clips: Sequence[Clip], layout: Layout, seed: int, fields: Sequence[GroupField], leave_out: str | None
) -> tuple[list[Clip], list[str]]:
    """Return the result of `split_into_folds`, and the notes for its dataset card.

    `leave_out` first removes machine drafts: the "flagged" ones, or all that are "unreviewed".
    """
    folds = f"{layout.train}/{layout.validation}/{layout.test}"
    # The notes are part of a dataset's fingerprint, so rewording them would make a rerun reject its output.
    notes = [f"Folds {folds} with seed {seed}, never parting: {', '.join(fields)}."]
    if leave_out:
        input_count, keep_unflagged = len(clips), leave_out == "flagged"
        clips = [
            clip
            for clip in clips
            if clip.text_origin == "human" or (keep_unflagged and not clip.extra.get(FLAGS))
        ]
        notes.append(f"{input_count - len(clips):,} {leave_out} drafts were left out.")
    name_fields = [field for field in fields if field != "audio"]
    if count := sum(not any(get_group_name(clip, field) for field in name_fields) for clip in clips):
        notes.append(f"{count:,} clips name no {' or '.join(name_fields)}, so each was placed on its own.")
    clips = split_into_folds(clips, layout, seed, fields)
    if count := sum(clip.split == "test" and clip.text_origin == "machine" for clip in clips):
        message = "%s test clips have only a machine draft, which `eval` rejects. Review them, or add %s."
        logger.warning(message, f"{count:,}", Option("leave_out", "unreviewed"))
    return clips, notes


def select_first_folds(clips: Sequence[Clip], count: int) -> list[Clip]:
    """Return the clips of the first `count` folds. The results are nested, as a learning curve needs."""
    folds = [clip.extra.get(FOLD, "") for clip in clips]
    if not all(map(str.isdecimal, folds)):
        raise InputError(f"These clips have no {FOLD!r} column. Make one with `asr-atlas dataset split`.")
    last_fold = max(map(int, folds), default=0)
    if not 1 <= count <= last_fold:
        raise InputError(f"{count} chunks are requested, and the data has {last_fold}.")
    return [clip for clip, fold in zip(clips, folds, strict=True) if int(fold) <= count]


def build_split_table(clips: Sequence[Clip]) -> Grid:
    """Return the size of each split of each source of `clips`."""
    rows = []
    for source, indices in sorted(group_by_key(map(_get_source, clips)).items()):
        source_seconds = sum_durations(clips[index] for index in indices)
        for split in _SPLITS:
            members = [clips[index] for index in indices if clips[index].split == split]
            recordings = {get_group_key(clip, "recording") for clip in members} - {None}
            speakers = {get_group_key(clip, "speaker") for clip in members} - {None}
            counts = [len(recordings), len(speakers), sum(clip.text_origin == "machine" for clip in members)]
            seconds = sum_durations(members)
            sizes = [f"{len(members):,}", f"{seconds / 3600:,.2f}", f"{seconds / source_seconds:.1%}"]
            rows.append([source, split, *sizes, *(f"{count:,}" for count in counts)])
    header = ["Source", "Split", "Clips", "Hours", "Share", "Recordings", "Speakers", "Drafts"]
    return Grid(header, rows, key_columns=2)


def hash_to_fraction(seed: int, *names: str) -> float:
    """Hash `seed` and `names` to a uniform number in [0, 1). Unlike a random draw, it ignores row order."""
    return xxhash.xxh3_64_intdigest("\0".join([str(seed), *names]).encode(errors="replace")) / 2**64


def _get_source(clip: Clip) -> str:
    return " / ".join(filter(None, [clip.corpus, clip.domain, clip.language]))


def _build_group_count_error(
    clips: Sequence[Clip],
    fields: Collection[GroupField],
    audio_links: Sequence[Link],
    group_count: int,
    fold_count: int,
) -> InputError:
    """Return the error for too few groups, with each remedy that would give `fold_count` of them."""
    parts: list[MessagePart] = [
        f"{fold_count} folds need as many groups of clips, and there are {group_count}: clips stay together "
        f"when they share one of: {', '.join(fields)}. To continue, add recordings"
    ]
    if group_count >= 2:
        layout = f"{group_count - 2}/1/1" if group_count > 2 else "1/0/1"
        parts += [", or use fewer folds (", Option("folds", layout), ")"]
    for field in GROUP_FIELDS[1:]:
        if field in fields and any(get_group_name(clip, field) for clip in clips):
            components = find_components(len(clips), chain(find_name_links(clips, [field]), audio_links))
            if len(set(components)) >= fold_count:
                parts += [f", or keep only each {field} together (", Option("together", field), ")"]
    components = find_components(len(clips), find_name_links(clips, fields))
    if len(set(components)) >= fold_count:
        ids = [clips[second].id for first, second in audio_links if components[first] != components[second]]
        parts.append(f", or reject the clips whose audio occurs twice ({format_values(ids, 3)})")
    return InputError(*parts, ".")


def _pack_groups(
    groups: Sequence[Mapping[str, int]], jitter: NDArray[np.float64], bin_count: int
) -> tuple[list[int], NDArray[np.float64]]:
    """Return each group's bin, and each bin's share of each source. A group maps sources to durations.

    Large groups are packed first, so that small ones can restore the balance. `jitter` varies that order.
    """
    totals: Counter[str] = Counter()
    for group in groups:
        totals.update(group)
    sizes = np.array([sum(group.values()) for group in groups])
    bin_shares, bin_sizes = {source: np.zeros(bin_count) for source in sorted(totals)}, np.zeros(bin_count)
    bins = [0] * len(groups)
    for index in np.lexsort((jitter, -sizes * (1 + jitter))).tolist():
        shares = {source: duration / totals[source] for source, duration in sorted(groups[index].items())}
        # A bin costs more the more it already has of this group's sources.
        costs = sum((bin_shares[source] * share for source, share in shares.items()), np.zeros(bin_count))
        # Breaking ties by size leaves no bin empty.
        bins[index] = best_bin = int(np.lexsort((bin_sizes, costs))[0])
        for source, share in shares.items():
            bin_shares[source][best_bin] += share
        bin_sizes[best_bin] += sizes[index]
    return bins, np.array(list(bin_shares.values())).T


def _assign_folds(shares: NDArray[np.float64], layout: Layout, seed: int) -> list[int]:
    """Return each bin's fold. The bins nearest to an even share of every source are held out."""
    imbalance = np.maximum(np.abs(shares * len(shares) - 1).mean(axis=1), _IMBALANCE_TOLERANCE)
    shuffled = sorted(range(len(shares)), key=lambda index: hash_to_fraction(seed, "fold", str(index)))
    held_out = sorted(shuffled, key=lambda index: imbalance[index])[: layout.validation + layout.test]
    # The last folds are the test split, which thus gets the best-balanced bins.
    order = [*(index for index in shuffled if index not in held_out), *reversed(held_out)]
    return [order.index(index) for index in range(len(shares))]
