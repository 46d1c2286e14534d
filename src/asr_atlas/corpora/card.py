"""The README.md of a built dataset: the configs that `load_dataset` reads, its statistics and its terms."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from asr_atlas.corpora.declarations import find_corpus
from asr_atlas.corpora.metadata import ALL_LANGUAGES, DATA_DIRECTORY, DatasetMetadata
from asr_atlas.tables.export import to_markdown
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.terminal import to_text
from asr_atlas.text.languages import get_base_language

# The card while shards are moved. It names a missing file, so that `load_dataset` cannot load part of them.
PLACEHOLDER_CARD = (
    "---\nconfigs:\n- config_name: default\n  data_files: unfinished-build.parquet\n---\n\n"
    "This build has not finished. Repeat its command.\n"
)
# The Hub rejects a card whose licence is not on its list.
_HUB_LICENSES = frozenset(
    "apache-2.0 mit cc0-1.0 cc-by-3.0 cc-by-4.0 cc-by-sa-3.0 cc-by-sa-4.0 cc-by-nc-4.0 cc-by-nd-4.0 "
    "cc-by-nc-sa-4.0 cc-by-nc-nd-4.0".split()
)


@dataclass(frozen=True, kw_only=True)
class CardFields:
    """The parts of a card that do not come from the clips. `description` and `notes` are Markdown."""

    title: str
    description: str = ""
    # The dataset's name in the usage examples: a Hub id, or a placeholder for its directory.
    # The default is part of the fingerprints of stored builds.
    address: str = "path/to/this/folder"
    notes: Sequence[str] = ()
    citation: str = ""
    # Closed corpora for a shareable dataset's card to mention, even if no clip belongs to them.
    closed: Sequence[str] = ()
    benchmark: dict[str, Any] | None = None


def render_card(metadata: DatasetMetadata, address: str) -> str:
    """Return the README.md of the dataset that `metadata` describes, and that users load as `address`."""
    front_matter = yaml.safe_dump(_build_front_matter(metadata), sort_keys=False, allow_unicode=True)
    corpora = list(filter(None, (find_corpus(counts.corpus) for _, counts in metadata.corpus_counts)))
    blocks = [f"---\n{front_matter}---", f"# {_escape_markdown(metadata.title)}", metadata.description]
    blocks += _render_usage(metadata, address)
    if metadata.sections:
        blocks += ["## Contents", to_markdown(_build_statistics(metadata)).strip()]
    blocks += _render_terms(metadata, address)
    lists = {
        "Notes": [*metadata.notes, *metadata.benchmark_differences, *_describe_provenance(metadata)],
        "Sources": [f"{corpus.title}: {corpus.homepage}" for corpus in corpora if corpus.homepage],
        "Citations": list(filter(None, [metadata.citation, *(corpus.citation for corpus in corpora)])),
    }
    for heading, entries in lists.items():
        if entries:
            blocks += [f"## {heading}", "\n".join(f"- {entry}" for entry in dict.fromkeys(entries))]
    return "\n\n".join(filter(None, blocks)) + "\n"


def format_build_summary(metadata: DatasetMetadata, directory: Path) -> str:
    """Return the text that a command prints after it has built a dataset in `directory`."""
    lines = [to_text(_build_statistics(metadata))] if metadata.sections else []
    lines += [*metadata.benchmark_differences, f"{metadata.clip_count:,} clips are in {directory}."]
    if not metadata.shareable:
        lines.append(
            "Do not redistribute this directory: the terms of its corpora forbid it. "
            "--shareable builds one that you may redistribute."
        )
    return "\n".join(lines)


def _escape_markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]|<>&!#])", r"\\\1", " ".join(text.split()))


def _build_front_matter(metadata: DatasetMetadata) -> dict[str, Any]:
    patterns: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for split in sorted(metadata.sections, key=lambda split: not split.has_audio):
        for config in [ALL_LANGUAGES, split.config] if split.has_audio else [split.config]:
            patterns[config][split.split].append(f"{DATA_DIRECTORY}/{split.config}/{split.split}-*.parquet")
    licenses = {name.lower() for _, counts in metadata.corpus_counts for name in counts.license.split(", ")}
    languages = list(dict.fromkeys(split.language for split in metadata.sections))
    has_synthetic = any(counts.synthetic for _, counts in metadata.corpus_counts)
    fields = {
        "pretty_name": metadata.title,
        "language": list(dict.fromkeys(map(get_base_language, languages))),
        "language_bcp47": [language for language in languages if "-" in language],
        "license": sorted(set(map(_get_hub_license, licenses))),
        "task_categories": ["automatic-speech-recognition"],
        "tags": ["asr-atlas", "synthetic"] if has_synthetic else ["asr-atlas"],
        "configs": [
            {
                "config_name": config,
                **({"default": True} if config == ALL_LANGUAGES else {}),
                "data_files": [{"split": split, "path": paths} for split, paths in splits.items()],
            }
            for config, splits in patterns.items()
        ],
    }
    return {key: value for key, value in fields.items() if value}


def _get_hub_license(name: str) -> str:
    if not name:
        return "unknown"
    return name if name in _HUB_LICENSES else "other"


def _render_usage(metadata: DatasetMetadata, address: str) -> Iterator[str]:
    if splits := [split for split in metadata.sections if split.has_audio]:
        example = next((split for split in splits if split.split == "test"), splits[0])
        yield (
            "```python\nfrom datasets import load_dataset\n\n"
            f'everything = load_dataset("{address}", split="{example.split}")\n'
            f'one_language = load_dataset("{address}", "{example.config}", split="{example.split}")\n```'
        )
    yield f"```sh\nasr-atlas eval --model openai/whisper-base --dataset {address} --out results\n```"


def _build_statistics(metadata: DatasetMetadata) -> Grid:
    header = ["Config", "Split", "Corpus", "Clips", "Hours", "Speakers", "Female", "Male", "Licence", "Audio"]
    rows = []
    for split, counts in metadata.corpus_counts:
        row = [split.config, split.split, counts.corpus, f"{counts.clips:,}", f"{counts.seconds / 3600:,.2f}"]
        row += [f"{count:,}" if count else "-" for count in (counts.speakers, counts.female, counts.male)]
        rows.append([*row, counts.license or "not stated", "yes" if split.has_audio else "listed"])
    return Grid(header, rows, key_columns=3, text_columns=["Licence", "Audio"])


def _render_terms(metadata: DatasetMetadata, address: str) -> Iterator[str]:
    if not metadata.shareable:
        yield (
            "## Do not upload this folder\n\n"
            "It holds audio or text whose terms forbid passing it on. `asr-atlas publish dataset` and "
            "`asr-atlas dataset build --shareable` leave that out."
        )
    if listed := [counts.corpus for split, counts in metadata.corpus_counts if not split.has_audio]:
        names = ", ".join(map(_escape_markdown, dict.fromkeys(listed)))
        yield (
            f"## Restoring the audio\n\nThe audio of {names} may not be re-hosted. Its rows give each file's "
            "name and SHA-256, and are not in the default config. An average leaves them out, and says so, "
            "until you restore them from your own copy:\n\n"
            f"```sh\nasr-atlas dataset restore {address} --copy YOUR_COPY --out restored\n```"
        )
    if metadata.withheld:
        yield "## Closed corpora"
        yield "Neither their audio nor their text is here. If you have one, add `--copy CORPUS=PATH`."
        for name in metadata.withheld:
            origin = f", from {corpus.origin}" if (corpus := find_corpus(name)) else ""
            yield f"- {_escape_markdown(name)}{origin}"


def _describe_provenance(metadata: DatasetMetadata) -> Iterator[str]:
    total = f"of the {metadata.clip_count:,}"
    if synthetic_count := sum(counts.synthetic for _, counts in metadata.corpus_counts):
        yield f"{synthetic_count:,} {total} clips are synthetic speech."
    if machine_count := sum(counts.machine_text for _, counts in metadata.corpus_counts):
        yield f"{machine_count:,} {total} transcripts were made by a model and are not corrected."
