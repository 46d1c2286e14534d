"""The dataset source of a benchmark: those of its parts that are requested and available."""

import logging
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import override

from asr_atlas.benchmarks.ages import AGE_BAND, find_age_band
from asr_atlas.benchmarks.declarations import Benchmark, Part
from asr_atlas.corpora.clip import UNSPLIT, Clip
from asr_atlas.corpora.declarations import Corpus
from asr_atlas.corpora.hub_files import is_hub_id
from asr_atlas.corpora.metadata import ALL_LANGUAGES
from asr_atlas.corpora.options import DEFAULT_SPLIT, ReadOptions
from asr_atlas.corpora.sources.base import DatasetSource, LoadedSplit, filter_available, validate_choice
from asr_atlas.corpora.sources.built import BuiltSource
from asr_atlas.corpora.sources.declared import DeclaredSource, apply_declaration, describe_missing_corpus
from asr_atlas.corpora.sources.hub import HubSource
from asr_atlas.corpora.sources.local import LocalSource
from asr_atlas.utils.errors import InputError, MessagePart, format_values

logger = logging.getLogger(__name__)


class BenchmarkSource(DatasetSource):
    """The test set of `benchmark`, from its corpora or from the dataset `built` that was built from them."""

    def __init__(
        self, name: str, options: ReadOptions, benchmark: Benchmark, built: BuiltSource | None = None
    ) -> None:
        super().__init__(name, options)
        self.benchmark, self._built = benchmark, built
        self.metadata = built.metadata if built else None

    @override
    def list_splits(self) -> list[str]:
        return self._built.list_splits() if self._built else []

    @override
    def list_languages(self) -> list[str]:
        return self.benchmark.languages

    @override
    def list_corpora(self) -> list[Corpus]:
        return self.benchmark.corpora

    @override
    def load(self, split: str | None = None) -> list[Clip]:
        return self.select(split, ()).clips

    @override
    def select(self, split: str | None, corpus_names: Sequence[str]) -> LoadedSplit:
        """Load only the parts of `corpus_names`, which may also name domains."""
        benchmark, built = self.benchmark, self._built
        if not built and (self.options.config or (split or DEFAULT_SPLIT) != DEFAULT_SPLIT):
            corpora = format_values([corpus.name for corpus in benchmark.corpora])
            raise InputError(
                f"{benchmark.name} has only its test set; select within it by language or corpus. For "
                f"another split, load a corpus: {corpora}."
            )
        parts = self._select_parts(corpus_names)
        if built and self.options.config not in (None, ALL_LANGUAGES):
            languages = {section.language for section in built.select_sections(split)}
            parts = [part for part in parts if part.language in languages]
        clips = self._load_built_parts(built, split, parts) if built else self._load_parts(parts)
        available = find_parts(benchmark, filter_available(clips))
        missing = [part for part in parts if part not in available]
        # Parts that are excluded from the average are optional, unless the request would then be empty.
        if available or not all(part.apart for part in missing):
            missing = [part for part in missing if not part.apart]
        is_corpus_missing = bool(_find_unmatched_names(corpus_names, available))
        error = _describe_missing_parts(missing) if missing else None
        return LoadedSplit(self, clips, error, is_corpus_missing)

    def _select_parts(self, names: Sequence[str]) -> list[Part]:
        """Return the parts in the requested languages and of the corpora or domains `names`, if any."""
        benchmark, options = self.benchmark, self.options
        unknown = options.find_missing_languages([part.language for part in benchmark.parts])
        validate_choice(benchmark.name, "language", unknown, self.list_languages())
        selected = [part for part in benchmark.parts if options.accepts_language(part.language)]
        unknown = _find_unmatched_names(names, selected)
        validate_choice(benchmark.name, "corpus", unknown, dict.fromkeys(part.corpus for part in selected))
        return [part for part in selected if not names or any(_has_name(part, name) for name in names)]

    def _load_built_parts(self, built: BuiltSource, split: str | None, parts: Sequence[Part]) -> list[Clip]:
        """Return the clips of `parts`. One that `built` lacks is never downloaded, but a copy may add it."""
        built.locations = self.locations
        clips = built.load_subsets(split, {(part.corpus, part.language) for part in parts})
        stored = find_parts(self.benchmark, clips)
        copied = [part for part in parts if part not in stored and self.locations.get(part.corpus)]
        return clips + self._load_parts(copied)

    def _load_parts(self, parts: Sequence[Part]) -> list[Clip]:
        # The user's copies are loaded first, so that an invalid one fails before any download.
        load_order = sorted(parts, key=lambda part: not self.locations.get(part.corpus))
        clips_by_part = {part: self._load_part(part) for part in load_order}
        return [clip for part in parts for clip in clips_by_part[part]]

    def _load_part(self, part: Part) -> list[Clip]:
        """Return the clips of `part`, or [] if it is not available."""
        corpus, locations = part.declaration, self.locations.get(part.corpus, ())
        options = replace(
            self.options, languages=(part.language,), config=part.config, revision=part.revision
        )
        if part.source and not locations:
            source_class = HubSource if is_hub_id(part.source) else LocalSource
            clips = apply_declaration(source_class(part.source, options).load(part.split), corpus)
        else:
            source = DeclaredSource(corpus, options, locations)
            clips = source.load_subset(source.list_subsets(part.split)[0])
        if not clips:
            return []
        _validate_clips(part, clips)

        def label_clip(clip: Clip) -> Clip:
            extra = clip.extra
            if AGE_BAND in self.benchmark.by:
                extra = {**extra, AGE_BAND: find_age_band(clip.age, corpus.ages)}
            # An unsplit corpus is the benchmark's test set, and is stored as one.
            split = DEFAULT_SPLIT if clip.split == UNSPLIT else clip.split
            domain = part.domain or clip.domain
            return replace(clip, language=part.language, domain=domain, split=split, extra=extra)

        return list(map(label_clip, clips))


def find_parts(benchmark: Benchmark, clips: Sequence[Clip]) -> list[Part]:
    """Return the parts of `benchmark` that have any of `clips`."""
    subsets = {(clip.corpus, clip.language) for clip in clips}
    return [part for part in benchmark.parts if (part.corpus, part.language) in subsets]


def has_partial_group(benchmark: Benchmark, parts: Collection[Part]) -> bool:
    """Return whether `parts` include some, but not all, of the parts in a group of the average."""
    missing = [part for part in benchmark.parts if part not in parts and not part.apart]
    return not set(map(benchmark.get_group, missing)).isdisjoint(map(benchmark.get_group, parts))


def _has_name(part: Part, name: str) -> bool:
    return part.declaration.has_name(name) or part.domain.casefold() == name.casefold()


def _find_unmatched_names(names: Sequence[str], parts: Sequence[Part]) -> list[str]:
    return [name for name in names if not any(_has_name(part, name) for part in parts)]


def _validate_clips(part: Part, clips: Sequence[Clip]) -> None:
    """Reject another split than the test set and duplicate ids. Warn if the paper has another clip count."""
    title, must_be_test = part.declaration.title, part.source is None and part.split is None
    if must_be_test and clips[0].split.lower() not in (UNSPLIT, DEFAULT_SPLIT):
        raise InputError(f"The copy of {title} is its {clips[0].split} split. Give its test set.")
    id_counts = Counter(clip.id for clip in clips)
    if repeated := [clip_id for clip_id, count in id_counts.items() if count > 1]:
        raise InputError(f"{title} has the clips {format_values(repeated, 3)} twice. Give each copy once.")
    if part.clips is not None and part.clips != len(clips):
        counts = f"{len(clips):,} clips here and {part.clips:,} in the paper"
        logger.warning("%s (%s) has %s.", part.corpus, part.language, counts)


def _describe_missing_parts(parts: Sequence[Part]) -> InputError:
    """Return an error with one line for each group of `parts` that share an origin and a layout."""
    groups = defaultdict(list)
    for part in parts:
        groups[part.declaration.origin, part.declaration.layout].append(part)
    message: list[MessagePart] = []
    for group in groups.values():
        corpus, names = group[0].declaration, list(dict.fromkeys(part.corpus for part in group))
        line: MessagePart
        if corpus.is_downloadable:
            line = ", ".join(f"{part.corpus} ({part.language})" for part in group) + ": not in this dataset."
        elif len(names) == 1:
            languages = ", ".join(part.language for part in group)
            line = describe_missing_corpus(f"{corpus.title} ({languages})", corpus, corpus.name)
        else:
            line = describe_missing_corpus(f"{', '.join(names)}: each of these", corpus, "CORPUS")
        message += ["\n", line] if message else [line]
    return InputError(*message)
