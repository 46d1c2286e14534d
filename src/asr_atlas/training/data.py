"""The splits of a fine-tune, and the checks that no validation or test data leaks into training."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.group_keys import GROUP_FIELDS, GroupField
from asr_atlas.curation.duplicates import find_components, find_name_links
from asr_atlas.curation.folds import Layout, split_into_folds
from asr_atlas.curation.leaks import refuse_leaks
from asr_atlas.curation.measurement import compute_audio_digest
from asr_atlas.systems.contamination import TrainingIndex, compute_clip_hashes, format_overlap
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.formatting import format_count
from asr_atlas.utils.hashing import compute_json_digest

logger = logging.getLogger(__name__)

_ALLOW_SHARED = (Option("allow_shared", "speaker"), " or ", Option("allow_shared", "recording"), ".")
_LEAK_REMEDY = (
    "Split the data with `asr-atlas dataset split`. If the overlap is intended, set ",
    *_ALLOW_SHARED,
)
_MIN_FOLDS, _MAX_FOLDS, _CLIPS_PER_FOLD = 10, 100, 1000


@dataclass(frozen=True, eq=False)
class TrainingData:
    """The splits, no two of which may share a value of `group_fields`. `test` is used only to check that."""

    train: Sequence[Clip]
    validation: Sequence[Clip]
    test: Sequence[Clip] = ()
    group_fields: Collection[GroupField] = GROUP_FIELDS

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the audio, texts and languages and of their order, but not of the files' paths."""
        audio_keys = [f"{digest} {clip.selection_key}" for clip, digest in self._clips_with_digests]
        texts = [(clip.text, clip.alternatives, clip.language) for clip, _ in self._clips_with_digests]
        return compute_json_digest([len(self.train), audio_keys, texts])

    def validate_no_leaks(self) -> None:
        """Raise InputError if two splits overlap."""
        splits = {"the training data": self.train, "the validation data": self.validation}
        if self.test:
            splits["the test set"] = self.test
        refuse_leaks(splits, self.group_fields, InputError(*_LEAK_REMEDY))
        if not self.test:
            logger.warning(
                "No test set is known, so overlap with one cannot be checked. Set %s.", Option("test")
            )
        if count := sum(clip.text_origin == "machine" for clip in self.validation):
            logger.warning("Validation uses %s.", format_count(count, "unreviewed machine-made reference"))

    def validate_no_earlier_leaks(self, index: TrainingIndex, model: str) -> None:
        """Raise InputError if the test set overlaps `index`, the data of the fine-tunes behind `model`."""
        if not index.hashes:
            return
        overlaps = (index.find_overlap(clip, compute_audio_digest(clip)) for clip in self.test)
        if counts := Counter(field for fields in overlaps for field in fields if field in self.group_fields):
            raise InputError(
                f"{model} was fine-tuned on data that overlaps the test set: "
                f"of its clips, {format_overlap([counts])}. ",
                *_LEAK_REMEDY,
            )

    def extend_index(self, index: TrainingIndex, unindexed_corpora: Collection[str]) -> TrainingIndex:
        """Return `index` with the training clips, and the validation clips since they select the checkpoint.

        `unindexed_corpora` are those that the base model was trained on, whose clips are not known.
        """
        corpora = index.corpora.union(clip.corpus for clip in self.train).difference(unindexed_corpora)
        return TrainingIndex(index.hashes | compute_clip_hashes(self._clips_with_digests, self.test), corpora)

    @cached_property
    def _clips_with_digests(self) -> list[tuple[Clip, str]]:
        return [(clip, compute_audio_digest(clip)) for clip in (*self.train, *self.validation)]


def select_group_fields(allow_shared: Collection[str]) -> tuple[GroupField, ...]:
    """Return the fields whose values the splits may not share: all but those in `allow_shared`."""
    return tuple(field for field in GROUP_FIELDS if field not in allow_shared)


def hold_out_validation(
    clips: Sequence[Clip], group_fields: Collection[GroupField]
) -> tuple[list[Clip], list[Clip]]:
    """Split `clips` into training and validation clips that share no value of `group_fields`.

    The split does not depend on the training seed, so that seeds can be compared.
    """
    group_count = len(set(find_components(len(clips), find_name_links(clips, group_fields))))
    if group_count < 2:
        message = "The training clips all share a speaker or a recording, so none can be held out. Set "
        raise InputError(message, Option("validation"), ", ", *_ALLOW_SHARED)
    fold_count = min(group_count, _MAX_FOLDS, max(_MIN_FOLDS, len(clips) // _CLIPS_PER_FOLD))
    layout = Layout(train=fold_count - 1, validation=0, test=1)
    assigned = split_into_folds(clips, layout, seed=0, fields=group_fields)
    train = [clip for clip, copy in zip(clips, assigned, strict=True) if copy.split == "train"]
    validation = [clip for clip, copy in zip(clips, assigned, strict=True) if copy.split != "train"]
    logger.info("With no validation split, %s of %s clips are held out.", len(validation), len(clips))
    return train, validation
