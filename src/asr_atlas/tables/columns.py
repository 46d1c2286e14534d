"""The column vocabulary: which names denote each role, in audio manifests and transcript files alike."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from asr_atlas.utils.errors import InputError, Option, format_values

type TimeField = Literal["start", "end", "duration"]

# Names that can only denote a reference.
REFERENCE_NAMES = "reference references ref reference_text ground_truth truth gold target".split()
# Names of a transcript that may be the reference or the prediction. Here and below, the translations are
# in Basque, Catalan, Galician, Spanish, Portuguese, German, Turkish and Romanian.
TEXT_NAMES = (
    "text sentence raw_transcription transcription transcript normalized_text raw_text txt transcripción "
    "transcripció transcrición transcrição transkripzioa transkript transkription transcriere texto testua "
    "metin frase".split()
)
# The roles that label a clip. `score` and `compare` have an option ROLE_column for each.
LABEL_ROLES = ("language", "corpus", "domain", "speaker", "recording", "sex", "age")
# The names of each role, in order of precedence. `list_candidates` adds those that follow a pattern.
COLUMN_NAMES: Mapping[str, Sequence[str]] = {
    "audio": "audio audio_filepath audio_path audio_file file_name file_path path file wav_filename wav "
    "archivo fichero arxiu fitxer arquivo ficheiro fitxategia datei dosya fișier audio_filename wav_path "
    "wav_file".split(),
    "reference": [*REFERENCE_NAMES, *TEXT_NAMES, "ref_text"],
    "prediction": "prediction hypothesis pred_text hyp predictions hypotheses pred predicted predicted_text "
    "prediction_text hypothesis_text output asr hyp_text".split(),
    "id": "id utterance_id utt_id clip_id segment_id sample_id audio_id key utt".split(),
    "language": "language locale lang language_code source_lang idioma lengua llengua lingua hizkuntza "
    "sprache dil limba".split(),
    "speaker": "speaker speaker_id client_id spk spk_id hablante locutor parlant falante hizlaria hiztuna "
    "sprecher konuşmacı vorbitor".split(),
    "sex": "sex gender sexo sexe sexua género gènere geschlecht cinsiyet".split(),
    "start": ["start", "offset", "start_time"],
    "end": ["end", "end_time"],
    "channel": "channel channel_id channel_index channel_idx channel_number channel_num channel_selector "
    "channel_tag audio_channel chan ch canal kanal".split(),
    "recording": ["recording", "recording_id"],
    "corpus": ["corpus", "dataset"],
    "license": ["license", "licence"],
    **{role: [role] for role in "duration domain split age alternatives synthetic".split()},
    **{role: [role] for role in ("text_language", "text_origin")},
}
# The names that identify a row as the header.
KNOWN_COLUMNS = frozenset(name for names in COLUMN_NAMES.values() for name in names)
_IGNORED_CHARACTERS = re.compile(r"[\s_\-\ufeff\u0300-\u036f]+")
_NUMBERED_REFERENCE = re.compile(r"(reference|ref)\d+")

SAMPLES = "samples"
# SAMPLES is absent, because the sample rate differs between audio files.
UNITS_PER_SECOND = {"s": 1, "cs": 100, "ms": 1_000, "us": 1_000_000, "100ns": 10_000_000}
TIME_UNITS = (*UNITS_PER_SECOND, SAMPLES)
# ELAN exports "Begin Time - ss.msec" and "Begin Time - hh:mm:ss.ms". A frame has no fixed length.
_UNIT_PATTERNS = {
    "s": "s|secs?|seconds?|segundos|segons|ssmsec|hhmmss(?:ms)?",
    "cs": "cs|centiseconds?",
    "ms": "ms|msecs?|millis|millisecs?|milliseconds?",
    "us": "us|usecs?|micros|microseconds?",
    "100ns": "100ns|ticks",
    SAMPLES: "samples?|samps?",
    None: "frames?",
}
_FIELD_PATTERNS: dict[TimeField, str] = {
    "start": "start(?:ing)?|begin(?:ning)?|beg|onset|offset|from|stime|btime|tmin|xmin|t0"
    "|inicio|inici|hasiera|anfang|beginn|baslangic|inceput",
    "end": "end(?:ing)?|stop|finish|to|until|etime|tmax|xmax|t1|fin|final|fim|fi|amaiera|ende|bitis|sfarsit",
    "duration": "duration|dur|length|len|duracion|durada|duracao|iraupena|dauer|durata",
}
# The optional words around a field, as in "segment_start_time". "recording" is deliberately absent: built
# datasets use `recording_start` for audio that is already cut.
_SUBJECT = "seg|segment|utt|utterance|clip|chunk|span|speech|turn|sentence|audio|wav"
_QUANTITY = "time|timestamp|timecode|ts|t|at|pos|position|point|offset|index|idx|tiempo|temps|tempo|zeit"
_SAMPLE_COUNT_KEY = re.compile(r"(?:n|num)(samples|frames)")
# Words that the patterns would split into a field and a unit or quantity, such as "fi" + "t".
_UNRELATED_KEYS = ("tos", "tot", "lens", "fit", "fits")
# Names that often denote something else, such as the caller's telephone number or a text's length.
_GENERIC_KEY = re.compile(
    rf"from|to|until|final|t0|t1|len|length|(?:audio|wav|sentence)(?:dur|len).*|{_SAMPLE_COUNT_KEY.pattern}"
)


class TimeColumn(NamedTuple):
    """A column of times. `unit` is one of TIME_UNITS, or None if the name states none."""

    name: str
    field: TimeField
    unit: str | None


def get_column_key(name: str) -> str:
    """Return `name` without its case, accents, spaces, underscores and hyphens."""
    # Turkish keyboards and locales turn "id" into "İD", and "ID" into "ıd".
    return _IGNORED_CHARACTERS.sub("", unicodedata.normalize("NFD", name)).replace("ı", "i").lower()


def get_role_keys(*roles: str) -> frozenset[str]:
    """Return the keys of the names in COLUMN_NAMES for `roles`."""
    return frozenset(get_column_key(name) for role in roles for name in COLUMN_NAMES[role])


def find_columns(names: Collection[str], candidates: Iterable[str]) -> list[str]:
    """Return the columns among `names` that match `candidates` by key, in the order of `candidates`."""
    names_by_key = {get_column_key(name): name for name in reversed(list(names))}
    matches = (name if name in names else names_by_key.get(get_column_key(name)) for name in candidates)
    return list(dict.fromkeys(filter(None, matches)))


def find_column(names: Collection[str], candidates: Iterable[str]) -> str | None:
    """Return the first result of `find_columns`, or None."""
    return next(iter(find_columns(names, candidates)), None)


def require_column(
    names: Collection[str], candidates: Sequence[str], *, source: object, option: Option
) -> str:
    """Return the result of `find_column`, or raise InputError, naming `source` and suggesting `option`."""
    if column := find_column(names, candidates):
        return column
    raise InputError(
        f"{source} has no column named {' or '.join(map(repr, candidates[:4]))}. "
        f"Its columns are {format_values(names, 20)}. Name the right one with ",
        option,
        ".",
    )


def list_candidates(names: Collection[str], role: str) -> list[str]:
    """Return the column names for `role`, in order of precedence, given the table's column `names`."""
    candidates = list(COLUMN_NAMES[role])
    if role == "reference":
        return [*REFERENCE_NAMES, *_list_numbered_references(names), *candidates[len(REFERENCE_NAMES) :]]
    if role in _FIELD_PATTERNS:
        candidates += [column.name for column in list_time_columns(names) if column.field == role]
    # Together with `onset`, `offset` is the end of the span and not its start.
    if role in ("start", "end") and "onset" in map(get_column_key, names):
        candidates = [name for name in candidates if get_column_key(name) != "offset"]
        return [*candidates, "offset"] if role == "end" else candidates
    return candidates


def find_role_column(names: Collection[str], role: str) -> str | None:
    """Return the column among `names` with the highest precedence for `role`, or None."""
    return find_column(names, list_candidates(names, role))


def find_alternative_columns(names: Collection[str], reference_column: str, *, is_chosen: bool) -> list[str]:
    """Return the columns among `names` that hold valid references in addition to `reference_column`.

    These are `alternatives` and, unless the user chose the reference column (`is_chosen`), `ref1`, `ref2` ...
    """
    candidates = ["alternatives"] if is_chosen else [*_list_numbered_references(names), "alternatives"]
    return [name for name in find_columns(names, candidates) if name != reference_column]


def _list_numbered_references(names: Collection[str]) -> list[str]:
    return [name for name in names if _NUMBERED_REFERENCE.fullmatch(get_column_key(name))]


@lru_cache(1024)
def parse_time_column_name(name: str) -> TimeColumn | None:
    """Return the field and unit that `name` denotes, as in "begin_time" or "End (ms)", or None."""
    key = re.sub(r"[()\[\].:/]", "", get_column_key(name))
    if match := _SAMPLE_COUNT_KEY.fullmatch(key):
        return TimeColumn(name, "duration", _parse_unit(match[1]))
    for field, field_pattern in _FIELD_PATTERNS.items():
        match = re.fullmatch(
            rf"(?:{_SUBJECT})?(?:{_QUANTITY})?(?P<prefix>samples?|frames?|ms|sec)?(?:{field_pattern})"
            rf"(?:{_QUANTITY})?(?:in)?(?P<suffix>{'|'.join(_UNIT_PATTERNS.values())})?(?:index|idx)?",
            key,
        )
        if match and key not in _UNRELATED_KEYS:
            return TimeColumn(name, field, _parse_unit(match["suffix"] or match["prefix"] or ""))
    return None


def _parse_unit(text: str) -> str | None:
    return next((unit for unit, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, text)), None)


def list_time_columns(names: Iterable[str], *, generic: bool = False) -> list[TimeColumn]:
    """Return the time columns among `names`. `generic` selects those named like `from`, or the others."""
    names = (name for name in names if bool(_GENERIC_KEY.fullmatch(get_column_key(name))) == generic)
    return list(filter(None, map(parse_time_column_name, names)))
