"""Writing a synthetic dataset and its training mixes. Each sentence is cached, so none is paid for twice."""

import logging
import math
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from tqdm import tqdm

from asr_atlas.audio.decoding import decode
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.sources import AudioFile
from asr_atlas.audio.waveform import AudioError, get_duration
from asr_atlas.corpora.build_output import BuildOutput
from asr_atlas.corpora.card import CardFields
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.group_keys import compute_text_key
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation.columns import FOLD, ORIGINAL_ID
from asr_atlas.curation.folds import hash_to_fraction
from asr_atlas.curation.measurement import fill_durations, sum_durations
from asr_atlas.curation.synthesis.engines import SpeechEngine
from asr_atlas.curation.synthesis.mixes import (
    MIXES,
    build_training_mix,
    shuffle_by_sentence,
    split_natural_clips,
    take_hours,
)
from asr_atlas.systems.services.client import RequestError
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.readers import read_text
from asr_atlas.text.languages import canonicalize_language
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.files import atomic_write
from asr_atlas.utils.hashing import compute_json_digest

logger = logging.getLogger(__name__)

type Splits = Mapping[str, Sequence[Clip]]

_CACHE_DIRECTORY = ".speech"
_TRAINING_SPLITS = {"train": "train", "validation": "validation", "valid": "validation", "dev": "validation"}
_MAX_CHARACTERS = 2500
# Synthesis stops if this many sentences fail before the first one succeeds.
_MAX_INITIAL_FAILURES = 8
# An upper estimate, from which the number of sentences that are still needed is computed.
_MAX_SENTENCE_SECONDS = 15
_MAX_BATCH_SIZE = 256


def read_sentences(path: Path, language: str, encoding: str | None = None) -> list[Clip]:
    """Return a clip for each non-blank line of the text file `path`. The clips have no decodable audio."""
    language = canonicalize_language(language)
    lines = read_text(path, encoding=encoding, language=language).splitlines()
    audio, corpus = AudioFile(path), path.stem
    clips = [
        Clip(id=f"{corpus}-{number}", audio=audio, text=text, language=language, corpus=corpus)
        for number, line in enumerate(lines, 1)
        if (text := " ".join(line.split()))
    ]
    if not clips:
        raise InputError(f"{path} is empty. Write a sentence on each line.")
    return clips


def select_training_splits(splits: Splits) -> dict[str, list[Clip]]:
    """Return the natural clips with words in train and validation. A dataset's only split counts as train."""
    roles = {name: "train" if len(splits) == 1 else _TRAINING_SPLITS.get(name.lower()) for name in splits}
    if "train" not in roles.values():
        raise InputError(
            f"None of the splits {format_values(splits)} is train. Choose a ", Option("split"), "."
        )
    selected: dict[str, list[Clip]] = {}
    for name, role in roles.items():
        if role is None:
            logger.info("The %s split is not synthesized.", name)
            continue
        clips = [clip for clip in splits[name] if compute_text_key(clip.text) and not clip.synthetic]
        if skipped_count := len(splits[name]) - len(clips):
            logger.warning("%s clips of %s have no words or are already synthetic.", skipped_count, name)
        selected.setdefault(role, []).extend(replace(clip, split=role) for clip in clips)
    return selected


def write_synthetic_datasets(
    splits: Splits,
    engine: SpeechEngine,
    directory: Path,
    hours: Mapping[str, float],
    *,
    mixes: bool,
    seed: int = 0,
    overwrite: bool = False,
    sources: Sequence[object] = (),
) -> tuple[Grid, list[str]]:
    """Synthesize the transcripts of `splits` with `engine`, and write the dataset to `directory`.

    Args:
        splits: The natural clips of each split.
        engine: The text-to-speech engine.
        directory: Receives the dataset and the cache.
        hours: The duration to synthesize for each split that it names. Other splits are synthesized whole.
        mixes: Also write the natural, synthetic and mixed sets of `hours`, each in a subdirectory.
        seed: Determines the order of the sentences and their voices.
        overwrite: As for `write_dataset`.
        sources: As for `write_dataset`.

    Returns:
        A table of the datasets written, and an error message for each sentence that failed.
    """
    if missing := hours.keys() - splits.keys():
        raise InputError(f"The dataset has no {min(missing)} split. Make one with `asr-atlas dataset split`.")
    shares = {directory / name: share for name, share in MIXES.items()} if mixes else {}
    for path in (directory, *shares):
        BuildOutput(path, sources, overwrite=overwrite).prepare_replacement()
    if mixes:
        # Detect a shortage before any speech is paid for.
        splits = {split: fill_durations(splits[split]) for split in hours}
        for split in hours:
            take_hours(splits[split], hours[split], f"natural speech in {split}")

    synthesizer = _Synthesizer(engine, directory / _CACHE_DIRECTORY, seed)
    synthetic = {name: synthesizer.synthesize_split(splits[name], hours.get(name), mixes) for name in splits}
    failures = list(dict.fromkeys(synthesizer.failures))
    datasets = {directory: [clip for clips in synthetic.values() for clip in clips]}
    if not datasets[directory]:
        raise InputError(f"No sentence was synthesized. {' '.join(failures[:1])}")
    for split in hours:
        take_hours(synthetic[split], hours[split], f"synthetic speech in {split}")  # Raises if too short.
        # Audio in Parquet is slow to read out of its original order.
        order = {clip.key: index for index, clip in enumerate(splits[split])}
        for path, share in shares.items():
            mix = build_training_mix(splits[split], synthetic[split], hours[split], share, seed)
            datasets.setdefault(path, []).extend(sorted(mix, key=lambda clip: order.get(clip.key, math.inf)))

    note = f"The synthetic speech is by `{engine.name}`."
    for path, clips in datasets.items():
        notes = [note] if any(clip.synthetic for clip in clips) else []
        card = CardFields(title=path.resolve().name, notes=notes)
        write_dataset(clips, path, card, overwrite=overwrite, sources=sources)
    return _build_table(datasets), failures


def _build_table(datasets: Mapping[Path, Sequence[Clip]]) -> Grid:
    rows = []
    for path, clips in datasets.items():
        for split in dict.fromkeys(clip.split for clip in clips):
            members = [clip for clip in clips if clip.split == split]
            natural = sum_durations(clip for clip in members if not clip.synthetic) / 3600
            synthetic = sum_durations(clip for clip in members if clip.synthetic) / 3600
            rows.append([str(path), split, f"{len(members):,}", f"{natural:,.3f}", f"{synthetic:,.3f}"])
    return Grid(["Dataset", "Split", "Clips", "Natural hours", "Synthetic hours"], rows, key_columns=2)


@dataclass
class _Synthesizer:
    engine: SpeechEngine
    cache_directory: Path
    seed: int
    failures: list[str] = field(default_factory=list)

    def synthesize_split(self, clips: Sequence[Clip], hours: float | None, mixes: bool) -> list[Clip]:
        """Return synthetic readings of all `clips`, or of those that training sets of `hours` need."""
        for language in {clip.language for clip in clips}:
            self.engine.list_voices(language)  # Raises for an unsupported language before any request.
        self.cache_directory.mkdir(parents=True, exist_ok=True)
        if not hours:
            return self._synthesize_until(clips, math.inf)
        readings = self._synthesize_until(shuffle_by_sentence(clips, self.seed), hours * 3600)
        if mixes:
            # A slow voice reaches `hours` with so few sentences that the mixed set needs additional ones.
            synthetic_hours = hours * MIXES["mixed"]
            _, remaining = split_natural_clips(clips, hours - synthetic_hours, self.seed)
            readings += self._synthesize_until(remaining, synthetic_hours * 3600)
        return list({clip.key: clip for clip in readings}.values())

    def _synthesize_until(self, clips: Sequence[Clip], target_seconds: float) -> list[Clip]:
        """Return readings of the first `clips`, until they last `target_seconds`. Failures are recorded."""
        readings: list[Clip] = []
        seconds, next_index, failure_count = 0.0, 0, 0
        pool = ThreadPoolExecutor(self.engine.concurrency)
        total = len(clips) if math.isinf(target_seconds) else None
        progress = tqdm(desc="Synthesizing", total=total, unit="clip", disable=None)
        try:
            while next_index < len(clips) and seconds < target_seconds:
                # Batches shrink near the target, so that little is synthesized beyond it.
                batch_size = int(min(_MAX_BATCH_SIZE, (target_seconds - seconds) / _MAX_SENTENCE_SECONDS))
                batch = clips[next_index : next_index + max(self.engine.concurrency, batch_size)]
                next_index += len(batch)
                for result in pool.map(self._synthesize_clip, batch):
                    progress.update()
                    if seconds >= target_seconds:
                        continue
                    if isinstance(result, Clip):
                        readings.append(result)
                        seconds += result.duration or 0.0
                        continue
                    self.failures.append(result)
                    failure_count += 1
                    if not readings and failure_count >= _MAX_INITIAL_FAILURES:
                        raise InputError(f"The first {failure_count} sentences all failed. {result}")
        except BaseException:
            self.engine.interrupt()
            raise
        finally:
            progress.close()
            pool.shutdown(cancel_futures=True)
        return readings

    def _synthesize_clip(self, clip: Clip) -> Clip | str:
        """Return the synthetic reading of `clip`, or an error message."""
        if len(clip.text) > _MAX_CHARACTERS:
            return f"{clip.id}: the text has over {_MAX_CHARACTERS:,} characters; divide it"
        voices = self.engine.list_voices(clip.language)
        voice = voices[int(hash_to_fraction(self.seed, "voice", clip.id) * len(voices))]
        cache_key = compute_json_digest([self.engine.name, voice, clip.language, clip.text])
        path = self.cache_directory / f"{cache_key}.flac"
        try:
            content = path if path.exists() else self.engine.synthesize(clip.text, clip.language, voice)
            waveform = decode(content)
        except (RequestError, AudioError) as error:
            return f"{clip.id}: {error}"
        if not path.exists():
            with atomic_write(path) as temporary:
                temporary.write_bytes(encode(waveform, "flac"))
        # `recording` is kept, so that a later split puts the reading in the same fold as its original.
        return replace(
            clip,
            id=f"{clip.id}-synthetic",
            audio=AudioFile(path),
            start=None,
            end=None,
            channel=None,
            duration=get_duration(waveform),
            speaker=f"{self.engine.name}/{voice}",
            sex="unknown",
            age="",
            synthetic=True,
            extra={ORIGINAL_ID: clip.id} | ({FOLD: clip.extra[FOLD]} if FOLD in clip.extra else {}),
        )
