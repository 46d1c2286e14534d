"""The schema of a benchmark's TOML file: its parts, its protocol and its published tables."""

from collections import Counter
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from asr_atlas.corpora.declarations import Corpus, Declaration, get_corpora
from asr_atlas.scoring.counts import Unit
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.text.languages import canonicalize_language
from asr_atlas.text.normalizers import NORMALIZER_NAMES
from asr_atlas.utils.errors import format_values

Measure = Literal["wer", "cer", "substitutions", "deletions", "insertions", "median_rtf", "median_rtfx"]
Name = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class PublishedColumn(Declaration):
    """A column of a `PublishedTable`, and the quantity of a run that corresponds to it."""

    label: str
    # None for a descriptive column.
    measure: Measure | None = None
    # The group that it is measured on, such as domain RS. Both are empty for the headline average.
    level: str = ""
    group: str = ""


class PublishedRow(Declaration):
    """One system's row of a `PublishedTable`."""

    label: str
    # The model's id, if the paper identifies it unambiguously.
    model: str | None = None
    # As printed: rates are percentages, "-" is a missing value, and "6.0 ± 0.2" is a mean with its spread.
    cells: tuple[int | float | str, ...]


class PublishedTable(Declaration):
    """A table as its paper prints it. Its values must always be labelled as published, not measured."""

    name: str
    title: str
    note: str = ""
    heading: str = "Model"
    columns: tuple[PublishedColumn, ...]
    rows: tuple[PublishedRow, ...]

    @model_validator(mode="after")
    def _validate_row_lengths(self) -> Self:
        for row in self.rows:
            if len(row.cells) != len(self.columns):
                raise ValueError(f"{row.label!r} has {len(row.cells)} cells for {len(self.columns)} columns")
        return self

    def get_value(self, row: PublishedRow, column: PublishedColumn) -> float | None:
        """Return a cell in the units of scores.json, where rates are fractions, or None if it is blank."""
        printed = str(row.cells[self.columns.index(column)]).partition("±")[0].strip()
        if column.measure is None or not printed.replace(".", "", 1).isdecimal():
            return None
        return float(printed) / (1 if column.measure.startswith("median") else 100)


class Part(Declaration):
    """One corpus in one language: a declared corpus, or a user's corpus with its `source`."""

    corpus: Name
    language: Annotated[str, AfterValidator(lambda tag: tag and canonicalize_language(tag))] = ""
    domain: str = ""
    split: str | None = None
    # Reported, but not averaged.
    apart: bool = False
    # The sizes that the paper states.
    clips: int | None = None
    hours: float | None = None
    speakers: int | None = None

    # A path relative to the benchmark's file, or a Hub id. It is "" if only a built dataset has the clips.
    source: str | None = None
    config: str | None = None
    revision: str | None = None
    license: str = ""
    closed: bool = False
    text_language: str = ""

    @model_validator(mode="after")
    def _resolve_corpus(self) -> Self:
        declared = get_corpora().get(self.corpus)
        if self.source is None and declared is None:
            raise ValueError(f"no corpus is named {self.corpus!r}; give your own data a `source`")
        if self.source is not None and declared is not None:
            raise ValueError(f"{self.corpus!r} is the name of {declared.title}; give your own data another")
        if not self.language:
            if declared is None or len(declared.languages) != 1:
                raise ValueError(f"{self.corpus!r} needs a `language`")
            object.__setattr__(self, "language", next(iter(declared.languages)))
        object.__setattr__(self, "domain", self.domain or self.declaration.domain)
        return self

    @property
    def declaration(self) -> Corpus:
        """The declared corpus, or one made from the part's fields."""
        if self.source is None:
            return get_corpora()[self.corpus]
        return Corpus(
            name=self.corpus,
            title=self.corpus,
            license=self.license,
            closed=self.closed,
            text_language=self.text_language,
            origin="the benchmark's author",
        )


class Benchmark(Declaration):
    """A set of corpora with a scoring protocol. docs/benchmarks.md describes each key."""

    format_version: Literal[1] = 1
    name: Name
    title: str = ""
    description: str = ""
    limits: tuple[str, ...] = ()
    citation: str = ""
    repository: str = ""
    normalizer: str = "fair"
    unit: Unit | None = None
    levels: tuple[str, ...] = ("language",)
    headline: str = ""
    by: tuple[str, ...] = ()
    parts: tuple[Part, ...] = Field(min_length=1)
    published: tuple[PublishedTable, ...] = ()

    @field_validator("normalizer")
    @classmethod
    def _validate_normalizer(cls, name: str) -> str:
        # A benchmark may come from the Hub, and must not be able to name code to run.
        if name not in NORMALIZER_NAMES:
            raise ValueError(f"{name!r} is not one of {format_values(NORMALIZER_NAMES, 20)}")
        return name

    @model_validator(mode="after")
    def _validate_parts(self) -> Self:
        pairs = Counter(f"{part.corpus} in {part.language}" for part in self.parts)
        if repeated := [pair for pair, count in pairs.items() if count > 1]:
            raise ValueError(f"{format_values(repeated)} is listed twice")
        if excluded := {self.get_group(part) for part in self.parts if part.apart}:
            averaged = self.protocol.expected
            if not averaged or None in excluded or not excluded.isdisjoint(averaged):
                raise ValueError(
                    "a part that is `apart` must be a group of the last level, beside others that are not"
                )
        object.__setattr__(self, "title", self.title or self.name)
        object.__setattr__(self, "repository", self.repository or self.name)
        return self

    def get_group(self, part: Part) -> str | None:
        """Return the innermost group of the average that contains `part`, or None if no field names it."""
        level = self.levels[-1] if self.levels else ""
        return {"language": part.language, "corpus": part.corpus, "domain": part.domain}.get(level) or None

    @property
    def protocol(self) -> Protocol:
        """The normalizer, the unit and the averaging."""
        groups = (self.get_group(part) for part in self.parts if not part.apart)
        return Protocol(self.normalizer, None, self.unit, self.levels, tuple(filter(None, groups)))

    @property
    def corpora(self) -> list[Corpus]:
        """The distinct corpora of the parts."""
        return list({part.corpus: part.declaration for part in self.parts}.values())

    @property
    def languages(self) -> list[str]:
        """The distinct languages of the parts that are averaged."""
        return list(dict.fromkeys(part.language for part in self.parts if not part.apart))
