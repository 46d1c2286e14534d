"""`compare`: the results of several systems from lists of transcripts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from asr_atlas.results.model import Results
from asr_atlas.results.transcripts import Origin, score_transcripts
from asr_atlas.scoring.counts import Unit
from asr_atlas.scoring.inputs import to_column, to_list, to_pairs, validate_indexes
from asr_atlas.scoring.options import ScoringOptions
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.tables.cells import parse_language_cells
from asr_atlas.tables.columns import LABEL_ROLES, find_role_column
from asr_atlas.tables.transcripts import Transcripts
from asr_atlas.text.languages import canonicalize_language
from asr_atlas.text.normalizers import NormalizerChoice
from asr_atlas.utils.errors import InputError, Option, format_values
from asr_atlas.utils.options import OneOrMany, StrPath

if TYPE_CHECKING:
    import pandas as pd

type Columns = Mapping[str, Iterable[Any]] | pd.DataFrame


def compare(
    references: Iterable[str | Sequence[str]],
    predictions: Columns,
    *,
    language: str | Iterable[str] | None = None,
    speakers: Iterable[object] | None = None,
    columns: Columns | None = None,
    output_language: str | Mapping[str, str] | None = None,
    sclite_braces: bool = False,
    normalizer: NormalizerChoice = "fair",
    equivalences: StrPath | None = None,
    unit: Unit | None = None,
    average_by: OneOrMany[str] | None = None,
    by: OneOrMany[str] = (),
    seed: int = 0,
) -> Results:
    """Score several systems on the same clips, rank them and test every pair.

    Args:
        references: Per clip, a string or a list of valid strings.
        predictions: Each system's transcripts by name, in the order of `references`: a dict or a DataFrame.
        language: A BCP 47 tag for the clips that `columns` gives none, or one tag per clip.
        speakers: One label per clip. Intervals and tests then resample speakers instead of clips.
        columns: Further per-clip labels, as a dict or a DataFrame. Names such as `id`, `speaker`, `sex`,
            `corpus` and `recording` have the same meaning as in a transcript file.
        output_language: The language that all systems write, or each by name. By default it is detected.
        sclite_braces: Read `{ a / b / @ }` in references as alternatives.
        normalizer: A normalizer's name, or a function from text to text.
        equivalences: A file of further spellings that count as equal.
        unit: The unit that ranks systems. The default is `char` for languages written without spaces.
        average_by: `language` (the default), `pooled`, `per-clip`, or columns, outermost first.
        by: Columns whose values are each scored too.
        seed: The bootstrap's seed.

    Raises:
        InputError: The texts and labels cannot be paired, or an argument is invalid.
    """
    if not isinstance(by, str | list | tuple | None):
        raise InputError(Option("by"), " takes column names. Give the values in ", Option("columns"), ".")
    scoring = ScoringOptions(
        normalizer=normalizer, equivalences=equivalences, unit=unit, average_by=average_by, by=by, seed=seed
    )
    systems = _to_dict("predictions", predictions)
    labels = {} if columns is None else _to_dict("columns", columns)
    if not systems:
        raise InputError("`predictions` is empty. Give the transcripts of at least one system.")
    if isinstance(output_language, str):
        output_language = dict.fromkeys(systems, output_language)
    if unknown := sorted((output_language or {}).keys() - systems.keys()):
        raise InputError(Option("output_language"), f": no system is named {format_values(unknown)}.")
    default_language = language if isinstance(language, str) else None
    for role, values in {"speaker": speakers, "language": None if default_language else language}.items():
        if values is not None and (name := find_role_column(labels, role)):
            raise InputError(f"Each clip's {role} is given twice: as an argument and as the column {name!r}.")
        if values is not None:
            labels[role] = values
    arguments = {f"predictions[{name!r}]": texts for name, texts in systems.items()}
    validate_indexes(
        references=references, **arguments, **{f"columns[{name!r}]": labels[name] for name in labels}
    )

    reference_list = to_list("references", references)
    if not reference_list:
        raise InputError("`references` is empty. Give at least one clip.")
    typed_columns = {name: _copy_column(name, values) for name, values in labels.items()}
    role_columns = _name_roles(typed_columns)
    text_columns = _build_text_columns(role_columns, len(reference_list), default_language)
    typed_columns |= role_columns
    typed_columns.pop("language", None)
    transcripts = {}
    for name, texts in systems.items():
        try:
            transcripts[name] = Transcripts(*to_pairs(reference_list, texts), text_columns)
        except InputError as error:
            raise InputError(f"System {name!r}: ", error) from None
    return score_transcripts(
        transcripts,
        scoring.build_protocol(Protocol(sclite_braces=sclite_braces)),
        origins={
            name: Origin(output_language=canonicalize_language(tag))
            for name, tag in (output_language or {}).items()
        },
        typed_columns=typed_columns,
        by=scoring.by,
        seed=scoring.seed,
    )


def _to_dict(name: str, table: Any) -> dict[str, Any]:
    """Return the columns of a mapping or a DataFrame by name."""
    if not (isinstance(table, Mapping) or hasattr(table, "columns")) or not hasattr(table, "items"):
        raise InputError(
            f"`{name}` is {type(table).__name__}. Give a dict of names and lists, or a DataFrame."
        )
    columns = {str(key): values for key, values in table.items()}
    if len(columns) < len(table.keys()):
        raise InputError(f"`{name}` has duplicate names. Make them unique.")
    return columns


def _copy_column(name: str, values: Any) -> Any:
    """Return a pandas Series or Index as an array of its dtype, and any other `values` as a list."""
    return values.array.copy() if hasattr(values, "array") else to_list(name, values)


def _name_roles(columns: Mapping[str, Any]) -> dict[str, Any]:
    """Return `columns`, with each that has a role, such as `gender`, named after that role."""
    roles = {find_role_column(columns, role): role for role in ("id", *LABEL_ROLES)}
    return {roles.get(name, name): values for name, values in columns.items()}


def _build_text_columns(columns: Mapping[str, Any], size: int, language: str | None) -> dict[str, list[str]]:
    labels = {name: to_column(name, values, size) for name, values in columns.items()}
    if language is None and "language" not in labels:
        raise InputError("The clips have no language. Set ", Option("language", "eu"), " or another tag.")
    cells, defaults = labels.get("language", [""] * size), [language] if language else []
    tags = parse_language_cells(cells, defaults, "The input", lambda row: f"Clip {row}")
    return {"id": list(map(str, range(size))), **labels, "language": tags}
