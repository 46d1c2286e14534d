"""Overlap of test data with a model's training data: by clip for our fine-tunes, by corpus for others."""

import json
import re
import tomllib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from asr_atlas.corpora.clip import Clip, ClipKey
from asr_atlas.corpora.declarations import get_base_corpus_name, get_corpora
from asr_atlas.corpora.group_keys import (
    GROUP_FIELDS,
    compute_text_key,
    get_exact_group_key,
    get_group_name,
    strip_split_words,
)
from asr_atlas.systems.catalogue import get_declared_support
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.hashing import compute_json_digest

TRAINING_INDEX_FILE = "training/seen.json"
# What a clip may share with the training data, the most certain first. The last three are only hints.
_OVERLAP_KINDS = (*GROUP_FIELDS, "recording's name", "speaker's name", "sentence")
# A shorter sentence can occur in unrelated corpora by chance.
_MIN_SENTENCE_BYTES = 20


@dataclass(frozen=True)
class TrainingIndex:
    """Hashes of the audio, recordings, speakers and sentences on which a model was fine-tuned."""

    hashes: frozenset[str] = frozenset()
    # The corpora on the model's card whose training clips are all in `hashes`.
    corpora: frozenset[str] = frozenset()

    def find_overlap(self, clip: Clip, file_digest: str) -> list[str]:
        """Return the kinds of overlap of `clip`, whose audio file has `file_digest`, most certain first."""
        candidates = list(_hash_groups(clip, file_digest).items())
        if clip.channel is not None:
            # The mix of all channels contains this one.
            candidates += _hash_groups(replace(clip, channel=None), file_digest).items()
        # Within a training corpus, group keys are reliable, and another speaker may read the same sentence.
        is_training_corpus = _hash_key("corpus", strip_split_words(clip.corpus)) in self.hashes
        if not is_training_corpus:
            candidates += _hash_group_names(clip).items()
        if not (is_training_corpus and get_group_name(clip, "speaker")):
            candidates += _hash_sentence(clip).items()
        return [kind for kind, value in dict.fromkeys(candidates) if value in self.hashes]

    def to_json(self) -> dict[str, Any]:
        """Return the content of `TRAINING_INDEX_FILE`."""
        return {"format_version": 1, "corpora": sorted(self.corpora), "traces": sorted(self.hashes)}


def read_training_index(path: Path | None) -> TrainingIndex:
    """Return the index at `path`, or an empty one for None."""
    if path is None:
        return TrainingIndex()
    try:
        stored = json.loads(path.read_bytes())
        return TrainingIndex(frozenset(stored["traces"]), frozenset(stored.get("corpora", ())))
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged. Restore it, or delete it to skip the overlap check.") from error


def compute_clip_hashes(clips: Iterable[tuple[Clip, str]], cleared: Iterable[Clip]) -> set[str]:
    """Return the hashes of `clips`, each given with its file's digest.

    The sentences of `cleared` clips are omitted, since their audio is known to differ from that of `clips`.
    """
    hashes, corpora = set[str](), set[str]()
    for clip, file_digest in clips:
        by_kind = _hash_groups(clip, file_digest) | _hash_group_names(clip) | _hash_sentence(clip)
        hashes.update(by_kind.values())
        corpora.add(strip_split_words(clip.corpus))
    hashes -= {value for clip in cleared for value in _hash_sentence(clip).values()}
    return hashes | {_hash_key("corpus", name) for name in corpora}


def record_overlap(
    path: Path | None, subsets: Iterable[Any], clips: Iterable[Clip], file_digests: Mapping[ClipKey, str]
) -> None:
    """Count the `clips` that overlap the training index at `path`, and store that in each subset's "seen".

    `subsets` are those of a run's record. A clip is counted once, under its most certain kind of overlap.
    Audio is compared only for the clips in `file_digests`.
    """
    if path is None:
        return
    index = read_training_index(path)
    counts: defaultdict[object, Counter[str]] = defaultdict(Counter)
    for clip in clips:
        kinds = index.find_overlap(clip, file_digests.get(clip.key, ""))
        counts[clip.corpus, clip.language, clip.split, clip.synthetic].update(kinds[:1])
    for subset in subsets:
        key = subset["corpus"], subset["language"], subset["split"], subset["synthetic"]
        subset["seen"] = dict(counts[key])


def format_overlap(counts: Collection[Mapping[str, int]]) -> str:
    """Return the sum of `counts` as text, such as "3 share their audio, 1 shares its speaker"."""
    totals = {kind: sum(by_kind.get(kind, 0) for by_kind in counts) for kind in _OVERLAP_KINDS}
    return ", ".join(
        f"{count:,} {'shares its' if count == 1 else 'share their'} {kind}"
        for kind, count in totals.items()
        if count
    )


def is_likely_trained_on(metadata: Mapping[str, Any], corpus: str, language: str) -> bool:
    """Return whether a model's `metadata` lists `corpus` as training data and does not rule out `language`.

    The model may have been trained on another split only. The result is False if `metadata` lists no corpora.
    """
    mixtures = _read_declarations()["mixtures"]
    names = [part for name in metadata.get("training_corpora") or () for part in mixtures.get(name, [name])]
    is_listed = _canonicalize_corpus(corpus) in map(_canonicalize_corpus, names)
    return is_listed and get_declared_support(metadata, language) is not False


def _hash_groups(clip: Clip, file_digest: str) -> dict[str, str]:
    """Return the hashes of the audio, recording and speaker of `clip`, by kind."""
    # Audio without words is skipped, since many corpora contain the same file of silence.
    keys: dict[str, object] = {"audio": compute_text_key(clip.text) and f"{file_digest} {clip.selection_key}"}
    keys |= {field: get_exact_group_key(clip, field) for field in GROUP_FIELDS[1:]}
    return {kind: _hash_key(kind, key) for kind, key in keys.items() if key}


def _hash_group_names(clip: Clip) -> dict[str, str]:
    """Return the hashes of the recording's and the speaker's names, which do not depend on the corpus."""
    names = {f"{field}'s name": get_group_name(clip, field) for field in GROUP_FIELDS[1:]}
    return {kind: _hash_key(kind, [clip.language, name]) for kind, name in names.items() if name}


def _hash_sentence(clip: Clip) -> dict[str, str]:
    """Return the hash of a distinctive sentence, which still matches after the audio is re-encoded."""
    key = compute_text_key(clip.text)
    is_distinctive = len(key.encode(errors="replace")) >= _MIN_SENTENCE_BYTES
    return {"sentence": _hash_key("sentence", key)} if is_distinctive else {}


def _hash_key(kind: str, key: object) -> str:
    return compute_json_digest([kind, key])[:16]


@cache
def _read_declarations() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("training_corpora.toml").read_text(encoding="utf-8"))


@cache
def _canonicalize_corpus(name: str) -> str:
    """Return a key that is equal for all known spellings, versions and Hub ids of the corpus `name`."""
    name = get_base_corpus_name(name).rstrip("/").rpartition("/")[2]
    if declared := next((corpus for corpus in get_corpora().values() if corpus.has_name(name)), None):
        return declared.derived_from or declared.name
    words = " ".join(re.findall(r"[^\W_]+", name.lower()))
    if number := re.search(r"\b(?:open)?slr ?(\d+)", words):
        return f"slr{number[1]}"
    patterns: dict[str, str] = _read_declarations()["name_patterns"]
    return next((key for key in patterns if re.search(rf"\b({patterns[key]})(\b|\d)", words)), words)
