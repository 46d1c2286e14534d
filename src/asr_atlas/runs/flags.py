"""Setting the flags of a system's clips from its texts, for runs and for transcript files alike.

Errors against references in another language measure translation, not recognition, so such output is flagged.
A poor recognizer in the right language must stay ranked, so nearly all of the output must show the evidence.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath

import numpy as np

from asr_atlas.scoring.clips import ClipFlag, Flags, ScoredClips, has_flag, with_flag
from asr_atlas.scoring.counts import ERRORS, LENGTH, Counts
from asr_atlas.scoring.diagnostics import FAILURE_FLAGS, find_failures
from asr_atlas.scoring.grouping import Indices, Mask
from asr_atlas.text.languages import get_base_language, is_unspaced
from asr_atlas.utils.errors import InputError

# The column that names the model behind a machine-made reference.
DRAFTED_BY = "drafted_by"
# Another batch size or precision changes some of a model's transcripts, so equality cannot be required.
_MIN_DRAFT_MATCH_SHARE = 0.8

_MIN_WRONG_SCRIPT_SHARE = 0.8
# Fewer outputs in another script may be hallucinations.
_MIN_EXAMINED_CLIPS = 3
_MIN_IDENTIFIED_CLIPS, _MAX_IDENTIFIED_CLIPS = 5, 300
# Single sentences of related languages are often confused, so sentences are joined to this length.
_CHUNK_CHARACTERS = 200
_MIN_AGREEMENT = 0.8
# Even Spanish against Galician differs in more words than this. Below it the identifier is not loaded.
_MIN_WORD_ERROR_RATE = 0.4
# A translation is about as long as its source, and no single word makes up a large share of it.
_MAX_LENGTH_DEVIATION = 0.25
_MIN_LENGTH_CORRELATION = 0.5
_MAX_WORD_SHARE = 0.15

# Function words that are frequent in one written Chinese language and rare in the others, in both scripts.
_HAN_MARKERS = {
    "zh": "們们這这那沒没很嗎吗呢吧什麼么他她和把給给在了",
    "nan": "毋佇袂閣阁攏拢咧遮遐阮恁𪜶伊欲媠啥矣咱佮嘛予囡厝佗睏捌啉揣",
    "yue": "嘅咗喺哋佢冇嘢啲咁嚟睇唔㗎",
}
_MIN_HAN_MARKERS = 4
_MAX_HAN_CLIPS = 3_000

type _References = Sequence[str | Sequence[str]]


def flag_clips(
    clips: ScoredClips,
    references: _References,
    predictions: Sequence[str],
    *,
    model: str,
    missing_rows: Sequence[int],
    is_language_known: Callable[[str], bool] = lambda language: False,
) -> ScoredClips:
    """Return `clips`, the counts of `model`'s `predictions`, with their flags set.

    `missing_rows` are the clips without a prediction. The output's language is detected for each spoken
    language for which `is_language_known` is false.
    """
    flags = np.zeros(len(clips), np.uint8)
    for kind, rows in find_failures(references, predictions).items():
        flags = with_flag(flags, FAILURE_FLAGS[kind], rows)
    flags[list(missing_rows)] = ClipFlag.MISSING
    has_prediction = ~has_flag(flags, ClipFlag.MISSING)
    flags = with_flag(flags, ClipFlag.SELF_DRAFTED, _find_drafts_by_model(clips, model, has_prediction))
    has_text = ~has_flag(flags, ClipFlag.MISSING | ClipFlag.EMPTY | ClipFlag.LOOPING)
    has_text &= clips.char[:, LENGTH] > 0
    for language, members in clips.get_coded_column("language").split(np.arange(len(clips))):
        examined = members[has_text[members]]
        if is_language_known(language) or len(examined) < _MIN_EXAMINED_CLIPS:
            continue
        is_other_script = has_flag(flags[examined], ClipFlag.WRONG_SCRIPT).mean() >= _MIN_WRONG_SCRIPT_SHARE
        if is_other_script or _is_other_language(clips, references, predictions, examined, language):
            flags = with_flag(flags, ClipFlag.OTHER_LANGUAGE, members)
    return clips.with_flags(flags)


def flag_declared_language(
    clips: ScoredClips, get_output_language: Callable[[str], str], references: _References | None = None
) -> Flags:
    """Return the flags of `clips`, plus OTHER_LANGUAGE where the system declares another output language.

    `get_output_language` maps a spoken language to the one that the system writes. The references' language
    is the `text_language` column, else the Chinese language of `references`, else the spoken one.
    """
    flags = clips.flags
    for language, members in clips.get_coded_column("language").split(np.arange(len(clips))):
        default = language
        if references is not None and is_unspaced(language):
            default = _identify_han_language(_get_first_references(references, members)) or language
        expected = [default]
        if "text_language" in clips.columns:
            tags = clips.get_coded_column("text_language").find_labels(members)
            expected = [tag or default for tag in tags]
        if any(_get_writing_key(tag) != _get_writing_key(get_output_language(language)) for tag in expected):
            flags = with_flag(flags, ClipFlag.OTHER_LANGUAGE, members)
    return flags


def find_other_languages(clips: ScoredClips) -> list[str]:
    """Return the spoken languages for which `clips` are flagged as not in the references' language."""
    rows = np.flatnonzero(has_flag(clips.flags, ClipFlag.OTHER_LANGUAGE))
    return clips.get_coded_column("language").find_labels(rows)


def _find_drafts_by_model(clips: ScoredClips, model: str, has_prediction: Mask) -> Mask:
    """Return a mask of the machine references drafted by `model`: all, if it reproduces nearly all."""
    is_draft = clips.has_machine_reference & has_prediction
    is_match = ~clips.char[is_draft, ERRORS].any(axis=1)
    if is_match.sum() >= _MIN_DRAFT_MATCH_SHARE * len(is_match):
        return is_draft
    if DRAFTED_BY not in clips.columns:
        return np.zeros(len(clips), bool)
    name, authors = _get_short_name(model), clips.get_coded_column(DRAFTED_BY)
    return is_draft & authors.match(lambda author: author and _get_short_name(author) == name)


def _get_short_name(model: str) -> str:
    """Return `model` without its engine, its owner or directory, and the hash of an absolute path."""
    return PurePosixPath(model.partition(" [")[0].rpartition(":")[2]).name.casefold()


def _get_first_references(references: _References, rows: Indices) -> list[str]:
    return [text if isinstance(text := references[row], str) else text[0] for row in rows.tolist()]


def _get_writing_key(language: str) -> tuple[str, bool]:
    """Return a key that is equal for language tags whose texts can be scored against each other.

    Normalizers reconcile regions and Han scripts, but not Han characters with a romanization.
    """
    try:
        return get_base_language(language), is_unspaced(language)
    except InputError:
        return language, False


def _is_other_language(
    clips: ScoredClips, references: _References, predictions: Sequence[str], rows: Indices, language: str
) -> bool:
    """Return whether the `predictions` of `rows` are in another language than their `references`."""
    if "text_language" in clips.columns:
        language = clips.columns["text_language"][rows[0]] or language
    reference_texts = _get_first_references(references, rows)
    predicted_texts = [predictions[row] for row in rows.tolist()]
    if is_unspaced(language):
        expected, actual = _identify_han_language(reference_texts), _identify_han_language(predicted_texts)
        return expected is not None and actual not in (None, expected)
    step = max(1, len(rows) // _MAX_IDENTIFIED_CLIPS)
    reference_texts, predicted_texts = reference_texts[::step], predicted_texts[::step]
    totals = Counts.from_rows(clips.word[rows])
    word_error_rate = totals.errors / max(totals.reference_length, 1)
    if word_error_rate < _MIN_WORD_ERROR_RATE or not _resembles_translation(reference_texts, predicted_texts):
        return False
    expected = get_base_language(language)
    if _identify_language(reference_texts) != expected:
        return False
    return _identify_language(predicted_texts) not in (None, expected)


def _resembles_translation(references: Sequence[str], predictions: Sequence[str]) -> bool:
    """Return False for constant, repetitive and unrelated output, which is an error in any language."""
    words = Counter(" ".join(predictions).casefold().split())
    is_repetitive = max(words.values(), default=1) > _MAX_WORD_SHARE * words.total()
    if is_repetitive or len(predictions) < _MIN_IDENTIFIED_CLIPS:
        return False
    reference_lengths = np.array(list(map(len, references)))
    lengths = np.array(list(map(len, predictions)))
    if np.median(np.abs(lengths / np.maximum(reference_lengths, 1) - 1)) < _MAX_LENGTH_DEVIATION:
        return True
    has_variance = reference_lengths.std() and lengths.std()
    return bool(has_variance and np.corrcoef(reference_lengths, lengths)[0, 1] >= _MIN_LENGTH_CORRELATION)


def _identify_han_language(texts: Sequence[str]) -> str | None:
    """Return `zh`, `nan` or `yue` if most function words of `texts` belong to that language, else None."""
    characters = Counter("".join(texts[:: max(1, len(texts) // _MAX_HAN_CLIPS)]))
    counts = Counter({tag: sum(characters[marker] for marker in _HAN_MARKERS[tag]) for tag in _HAN_MARKERS})
    tag, count = counts.most_common(1)[0]
    return tag if count >= max(_MIN_HAN_MARKERS, counts.total() * 2 / 3) else None


def _identify_language(texts: Sequence[str]) -> str | None:
    """Return the language of nearly all of `texts`, or None if there is no such language."""
    import py3langid

    words = " ".join(texts).split()
    chunk_count = min(max(sum(map(len, texts)) // _CHUNK_CHARACTERS, 1), _MAX_IDENTIFIED_CLIPS)
    chunks = [" ".join(chunk) for chunk in np.array_split(np.array(words, object), chunk_count)]
    tag, count = Counter(str(py3langid.classify(chunk)[0]) for chunk in chunks).most_common(1)[0]
    # zxx is the identifier's class for text in no language.
    return tag if count >= _MIN_AGREEMENT * chunk_count and tag != "zxx" else None
