"""A dataset's clips and card without speakers' names, local paths and credentials, for `publish dataset`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePath
from typing import Any

from asr_atlas.audio.probing import detect_portable_format
from asr_atlas.audio.sources import UNNAMED_FILE, AudioFile, AudioSource, MissingAudio
from asr_atlas.audio.tags import erase_private_tags
from asr_atlas.corpora.anonymizer import Anonymizer, NameIndex, select_names
from asr_atlas.corpora.card import CardFields
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.sharing import (
    CLOSED,
    find_clip_terms,
    is_closed,
    is_declared_public,
    may_rehost,
    record_sharing,
    set_sharing,
)
from asr_atlas.hub.pseudonym_store import PseudonymStore
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.hashing import compute_digest, compute_sha256
from asr_atlas.utils.nested import map_strings

logger = logging.getLogger(__name__)

_SIGNATURE_BYTES = 64
# Values in `CardFields` and its benchmark that code looks up, and that a speaker's name could equal.
_LOOKUP_KEYS = ("address", "language", "text_language", "normalizer", "unit", "levels", "measure")
_LABEL_FIELDS = ("corpus", "domain", "split", "license", "age")


@dataclass(frozen=True, slots=True)
class _FilteredAudio:
    """An audio source whose bytes pass through `filter_content`. `filter_digest` identifies that filter."""

    source: AudioSource
    filter_content: Callable[[bytes], bytes]
    filter_digest: str

    def fetch(self) -> Path | bytes:
        content = self.source.fetch()
        if isinstance(content, bytes):
            return self.filter_content(content)
        with content.open("rb") as file:
            # Any other format, such as a long video, is decoded from its file and encoded again without tags.
            if not detect_portable_format(signature := file.read(_SIGNATURE_BYTES)):
                return content
            return self.filter_content(signature + file.read())

    def get_cache_key(self) -> str:
        return f"{self.source.get_cache_key()}-{self.filter_digest}"

    def __str__(self) -> str:
        return str(self.source)


class DatasetAnonymizer:
    """A `transform` for `run_build`. With `keep_speaker_names`, it replaces only paths and credentials."""

    def __init__(self, repo_id: str, *, keep_speaker_names: bool) -> None:
        self._repo_id, self._keep_speaker_names = repo_id, keep_speaker_names
        self._store = PseudonymStore()
        self._anonymizer = Anonymizer(NameIndex(()), self._store.get_pseudonym)
        self._changed_id_count = self._erased_tag_count = 0

    def __call__(self, clips: list[Clip], card_fields: CardFields) -> tuple[list[Clip], CardFields]:
        """Return `clips` and `card_fields` as they may be published."""
        names = set() if self._keep_speaker_names else _collect_names(clips)
        self._anonymizer = anonymizer = Anonymizer(NameIndex(names), self._store.get_pseudonym)
        if anonymizer.has_full_name(self._repo_id.partition("/")[2]):
            problem = f"The repository name {self._repo_id!r} holds a speaker's name. Choose another "
            raise InputError(problem, Option("name"), ", or add ", Option("keep_speaker_names", True), ".")
        card_fields = map_strings(card_fields, partial(anonymizer.replace_label, "the card"), _LOOKUP_KEYS)
        digest = compute_digest("\n".join(sorted(names)).encode(errors="replace"))
        return self._hide_file_names([self._anonymize_clip(clip, digest) for clip in clips]), card_fields

    def report_changes(self) -> None:
        """Log what the build replaced, and save the mapping from pseudonyms to the original values."""
        for change in self._anonymizer.describe_changes():
            logger.info("%s", change)
        if file_count := self._erased_tag_count:
            logger.info("Erased the tags of %s audio files, which held private data.", f"{file_count:,}")
        if self._changed_id_count or self._erased_tag_count:
            logger.warning(
                "The published clips differ from your files in their ids or checksums. To pair your runs "
                "with other people's, evaluate with %s.",
                Option("dataset", self._repo_id),
            )
        if path := self._store.save_mapping():
            logger.info("%s maps the pseudonyms to the original values. Keep it private.", path)

    def _anonymize_clip(self, clip: Clip, names_digest: str) -> Clip:
        anonymizer, terms = self._anonymizer, find_clip_terms(clip)
        if is_closed(terms):
            # Only the corpus name of a closed clip is published. Under a new name, the clip must stay closed.
            name = anonymizer.replace_label("corpus", clip.corpus)
            return clip if name == clip.corpus else replace(clip, corpus=name, extra=set_sharing({}, CLOSED))
        extra = anonymizer.replace_extras(record_sharing(clip) if terms else clip.extra)
        if _is_public(clip):
            return replace(clip, extra=extra, recording=anonymizer.replace_cell("recording", clip.recording))
        clip_id = anonymizer.replace_identifier("id", "clip", clip.id)
        self._changed_id_count += clip_id != clip.id
        changes: dict[str, Any] = {
            field: anonymizer.replace_label(field, getattr(clip, field)) for field in _LABEL_FIELDS
        }
        # Spans are encoded again, without tags. A listed file's checksum must stay that of the user's copy.
        if not clip.has_span and may_rehost(terms) and not isinstance(clip.audio, MissingAudio):
            changes["audio"] = _FilteredAudio(clip.audio, self._erase_tags, names_digest)
        replace_speaker = anonymizer.replace_cell if self._keep_speaker_names else anonymizer.replace_speaker
        return replace(
            clip,
            id=clip_id,
            text=anonymizer.replace_transcript("text", clip.text),
            alternatives=tuple(anonymizer.replace_transcript("text", text) for text in clip.alternatives),
            speaker=replace_speaker("speaker", clip.speaker),
            recording=anonymizer.replace_identifier("recording", "recording", clip.recording),
            extra=extra,
            **changes,
        )

    def _erase_tags(self, content: bytes) -> bytes:
        erased = erase_private_tags(content, self._anonymizer.is_private)
        self._erased_tag_count += erased is not content
        return erased

    def _hide_file_names(self, clips: list[Clip]) -> list[Clip]:
        """Replace the private file names that a manifest would list. Those files are restored by checksum."""
        indices = [index for index, clip in enumerate(clips) if self._lists_private_file_name(clip)]
        if not indices:
            return clips
        from asr_atlas.curation.measurement import fill_durations

        listings: dict[AudioSource, MissingAudio] = {}
        for index, clip in zip(indices, fill_durations([clips[index] for index in indices]), strict=True):
            if (audio := clip.audio) not in listings:
                sha256 = audio.sha256 if isinstance(audio, MissingAudio) else compute_sha256(audio.fetch())
                listings[audio] = MissingAudio(UNNAMED_FILE + PurePath(str(audio)).suffix, sha256)
            clips[index] = replace(clip, audio=listings[audio])
        logger.info("Replaced the private file names of %s listed clips.", f"{len(indices):,}")
        return clips

    def _lists_private_file_name(self, clip: Clip) -> bool:
        if not isinstance(clip.audio, AudioFile | MissingAudio) or _is_public(clip):
            return False
        terms = find_clip_terms(clip)
        is_listed = not is_closed(terms) and (isinstance(clip.audio, MissingAudio) or not may_rehost(terms))
        return is_listed and self._anonymizer.is_private(PurePath(str(clip.audio)).name)


def _collect_names(clips: list[Clip]) -> set[str]:
    """Return the speaker labels and people's names in those `clips` that are not public already."""
    names = set[str]()
    for clip in clips:
        if not _is_public(clip):
            for column, cell in [("speaker", clip.speaker), *clip.extra.items()]:
                names.update(select_names(column, [cell]))
    return names


def _is_public(clip: Clip) -> bool:
    return is_declared_public(clip.corpus, clip.license, clip.domain)
