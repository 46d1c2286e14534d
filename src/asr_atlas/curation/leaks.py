"""Overlap between sets of clips, which would make a test score optimistic."""

import logging
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.group_keys import (
    GROUP_FIELDS,
    GroupField,
    compute_text_key,
    get_group_key,
    get_group_name,
)
from asr_atlas.curation.duplicates import find_components, find_duplicate_audio, group_by_key
from asr_atlas.tables.grid import Grid
from asr_atlas.utils.errors import InputError, MessagePart, format_values

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Overlap:
    """The clips of the set named `second` that share audio, a name or a text with the set named `first`."""

    first: str
    second: str
    leaks: Mapping[GroupField, Sequence[Clip]]
    # The same short speaker or recording name in a declared corpus and elsewhere, possibly by coincidence.
    name_collisions: Mapping[GroupField, Sequence[Clip]]
    # The same sentence in other audio. Read speech repeats its prompts, so this alone is not a leak.
    same_text: Sequence[Clip]

    @property
    def colliding_clips(self) -> list[Clip]:
        """The clips that have a name collision in any field."""
        return list({id(clip): clip for clips in self.name_collisions.values() for clip in clips}.values())

    def describe_leaks(self, fields: Collection[GroupField] = GROUP_FIELDS) -> list[str]:
        """Return a sentence for each of `fields` that leaks."""
        return [
            f"{len(clips):,} clips of {self.second} share their {field} with {self.first} "
            f"({_format_names(clips, field)})."
            for field, clips in self.leaks.items()
            if clips and field in fields
        ]

    def describe_name_collisions(self, fields: Collection[GroupField] = GROUP_FIELDS) -> list[str]:
        """Return a sentence for each of `fields` whose names collide, which may or may not be a leak."""
        return [
            f"{len(clips):,} clips of {self.second} have a {field} name that also occurs in {self.first}, in "
            f"another corpus or language ({_format_names(clips, field)}). If it is the same {field}, "
            "that is a leak."
            for field, clips in self.name_collisions.items()
            if clips and field in fields
        ]


def _format_names(clips: Sequence[Clip], field: GroupField) -> str:
    names = (clip.id if field == "audio" else get_group_name(clip, field) for clip in clips)
    return format_values(dict.fromkeys(names), 3)


def find_overlaps(sets: Mapping[str, Sequence[Clip]]) -> list[Overlap]:
    """Return the overlap of each pair of the named `sets`, in order. Reads every clip's audio once."""
    clips = [clip for members in sets.values() for clip in members]
    set_names = [name for name, members in sets.items() for _ in members]
    indices_by_set = group_by_key(set_names)
    # For each kind of overlap, a key for every clip. Clips with equal keys overlap, and None matches nothing.
    keys: dict[str, Sequence[Hashable | None]] = {
        "audio": find_components(len(clips), find_duplicate_audio(clips, set_names)),
        "text": [compute_text_key(clip.text) or None for clip in clips],
    }
    for field in GROUP_FIELDS[1:]:
        keys[field] = [get_group_key(clip, field) for clip in clips]
        keys[f"{field} name"] = [get_group_name(clip, field) or None for clip in clips]

    def compare_sets(first: str, second: str) -> Overlap:
        shared = {}
        for kind, values in keys.items():
            first_values = {values[index] for index in indices_by_set[first]} - {None}
            shared[kind] = {index for index in indices_by_set[second] if values[index] in first_values}

        def select_clips(kind: str, unless: str = "") -> list[Clip]:
            """Return the clips of `second` that overlap in `kind`, but not in the kind `unless`."""
            return [clips[index] for index in sorted(shared[kind].difference(shared.get(unless, ())))]

        leaks = {field: select_clips(field) for field in GROUP_FIELDS}
        collisions = {field: select_clips(f"{field} name", unless=field) for field in GROUP_FIELDS[1:]}
        return Overlap(first, second, leaks, collisions, select_clips("text", unless="audio"))

    return [compare_sets(first, second) for first, second in combinations(sets, 2)]


def refuse_leaks(
    sets: Mapping[str, Sequence[Clip]],
    fields: Collection[GroupField] = GROUP_FIELDS,
    remedy: MessagePart = "Divide the data with `asr-atlas dataset split`.",
) -> None:
    """Raise an InputError that ends in `remedy` if two of the named `sets` share one of `fields`.

    Overlap in the other fields, and name collisions, are logged as warnings.
    """
    overlaps = find_overlaps(sets)
    if leaks := [sentence for overlap in overlaps for sentence in overlap.describe_leaks(fields)]:
        raise InputError(" ".join(leaks), " ", remedy)
    for overlap in overlaps:
        for sentence in (*overlap.describe_leaks(), *overlap.describe_name_collisions()):
            logger.warning(sentence)


def build_leak_table(overlaps: Sequence[Overlap]) -> Grid:
    """Return the number of shared clips of each kind, with a row for each of `overlaps`."""
    rows = []
    for overlap in overlaps:
        shared = (*overlap.leaks.values(), overlap.colliding_clips, overlap.same_text)
        rows.append([overlap.second, overlap.first, *(f"{len(clips):,}" for clips in shared)])
    note = (
        "Name collision: a short speaker or recording name of a public corpus that also occurs in another "
        "corpus or language, which may be a leak. Text: the same sentence in other audio, which is not."
    )
    header = ["Clips of", "That share with", "Audio", "Recording", "Speaker", "Name collision", "Text"]
    return Grid(header, rows, notes=[note], key_columns=2)
