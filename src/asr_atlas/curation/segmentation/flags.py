"""Quality flags for draft clips. They guide the reviewer; no clip is removed because of one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean, mode
from zlib import crc32

import langcodes
from rapidfuzz import fuzz

from asr_atlas.corpora.group_keys import compute_text_key
from asr_atlas.curation.segmentation.boundaries import Segment
from asr_atlas.curation.segmentation.timeline import AudioProfile, join_words
from asr_atlas.scoring.diagnostics import find_loops

# A kind and its evidence.
type Flag = tuple[str, str]

_SILENCE_DBFS = -50.0
_SILENCE_DB_BELOW_SPEECH = 20.0
# Speech falls silent between syllables, and background music does not.
_MIN_DYNAMIC_RANGE_DB = 14.0
_MIN_SPEECH_SHARE = 0.25
# The threshold below which OpenAI's decoder retries a window.
_MIN_LOG_PROBABILITY = -1.0
_MAX_LETTERS_PER_SECOND = 30
# During music, Whisper often outputs the credits of the subtitles on which it was trained.
_SUBTITLE_CREDITS = [
    compute_text_key(credit)
    for credit in (
        "amara.org|thanks for watching|thank you for watching|gracias por ver el video|suscríbete al canal|"
        "subtítulos realizados por|legendas pela comunidade|untertitel im auftrag|untertitelung des zdf|"
        "altyazı m.k|izlediğiniz için teşekkür|mulțumim pentru vizionare|nu uitați să dați like|"
        "字幕由|請不吝點贊|请不吝点赞"
    ).split("|")
]

# Shorter texts, such as greetings, recur by chance. UTF-8 bytes measure speech similarly across scripts.
_MIN_REPEAT_BYTES = 30
_SHINGLE_BYTES = 10
_SHINGLE_SAMPLING_PERIOD = 3
# Bounding the texts that each shingle indexes keeps the search linear in the number of texts.
_MAX_TEXTS_PER_SHINGLE = 4
_MAX_CANDIDATES = 3
# Drafts of one promotion differ, since each has different cuts and recognition errors.
_MIN_SIMILARITY_PERCENT = 82


def find_flags(audio: AudioProfile, segment: Segment) -> list[Flag]:
    """Return the flags that apply to `segment` of `audio`, except "repeated"."""
    if not segment.words:
        return [_classify_untranscribed(audio, segment.start, segment.end)]
    flags = []
    peak, floor = (audio.measure_level(segment.start, segment.end, percentile) for percentile in (90, 10))
    if peak - floor < _MIN_DYNAMIC_RANGE_DB:
        flags.append(("music", f"music or noise only {peak - floor:.0f} dB below the speech"))
    if foreign_codes := [word.foreign for word in segment.words if word.foreign]:
        code = mode(foreign_codes)
        flags.append(("language", f"a sentence sounds like {langcodes.standardize_tag(code)!r}"))
    if evidence := _detect_hallucination(audio, segment):
        flags.append(("hallucination", evidence))
    bad_cuts = [
        f"{edge} in the middle of {'a sentence' if boundary.is_clean else 'speech'}"
        for edge, boundary in zip(("starts", "ends"), segment.boundaries, strict=True)
        if not (boundary.is_clean and boundary.ends_sentence)
    ]
    if bad_cuts:
        flags.append(("cut", " and ".join(bad_cuts)))
    return flags


def _classify_untranscribed(audio: AudioProfile, start: float, end: float) -> Flag:
    if audio.measure_speech(start, end) >= _MIN_SPEECH_SHARE * (end - start):
        return "untranscribed", "there seems to be speech, but the model wrote nothing"
    level = audio.measure_level(start, end, 60)
    if level < max(_SILENCE_DBFS, audio.speech_level - _SILENCE_DB_BELOW_SPEECH):
        return "silence", f"no speech, and a level of {level:.0f} dB"
    return "music", f"no speech, but music or noise at {level:.0f} dB"


def _detect_hallucination(audio: AudioProfile, segment: Segment) -> str | None:
    """Return the evidence that the words of `segment` are hallucinated, or None."""
    text = join_words(segment.words)
    letters, speech_seconds = compute_text_key(text), audio.measure_speech(segment.start, segment.end)
    log_probability = fmean(word.confidence for word in segment.words)
    if any(word.looping for word in segment.words) or len(find_loops([""], [text])):
        return "the model repeats itself"
    if any(credit in letters for credit in _SUBTITLE_CREDITS):
        return "the draft reads like a subtitle credit"
    if len(letters) > _MAX_LETTERS_PER_SECOND * (speech_seconds + 0.5):
        return f"{len(letters)} letters in {speech_seconds:.1f} s of speech"
    if log_probability < _MIN_LOG_PROBABILITY:
        return f"the model is unsure (mean log-probability {log_probability:.2f})"
    return None


def find_repeated_texts(texts: Sequence[str]) -> dict[int, int]:
    """Map the index of each text that largely recurs in another, as promotions do, to that other's index."""
    keys = [compute_text_key(text).encode() for text in texts]
    shingle_index: dict[int, list[int]] = defaultdict(list)
    repeats: dict[int, int] = {}
    for index, key in enumerate(keys):
        if len(key) < _MIN_REPEAT_BYTES:
            continue
        shingles = {crc32(key[i : i + _SHINGLE_BYTES]) for i in range(len(key) - _SHINGLE_BYTES + 1)}
        votes: Counter[int] = Counter()
        for shingle in shingles:
            if shingle % _SHINGLE_SAMPLING_PERIOD == 0:
                votes.update(shingle_index[shingle])
                shingle_index[shingle] = [*shingle_index[shingle], index][-_MAX_TEXTS_PER_SHINGLE:]
        for candidate, _ in votes.most_common(_MAX_CANDIDATES):
            if _is_partial_match(key, keys[candidate]):
                repeats.setdefault(index, candidate)
                repeats.setdefault(candidate, index)
    return repeats


def _is_partial_match(first: bytes, second: bytes) -> bool:
    """Return whether either half of the shorter text occurs approximately in the longer one."""
    shorter, longer = sorted((first, second), key=len)
    size = max(_MIN_REPEAT_BYTES, len(shorter) // 2)
    halves = shorter[:size], shorter[-size:]
    return any(fuzz.partial_ratio(half, longer, score_cutoff=_MIN_SIMILARITY_PERCENT) for half in halves)
