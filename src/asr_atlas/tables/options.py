"""The options for reading transcript files, for `score`, `compare` and `load_results`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from asr_atlas.tables.columns import LABEL_ROLES
from asr_atlas.utils.errors import InputError, Option
from asr_atlas.utils.options import Flag, OptionGroup

Layout = Literal["table", "kaldi", "trn", "delimited", "indexed", "plain", "document"]


def parse_paths(value: Any) -> list[Path]:
    """Return one path, or each of a list of them, as a `Path`."""
    return [Path(path) for path in (value if isinstance(value, list | tuple) else [value])]


def _parse_layout(value: Any) -> Any:
    if value not in get_args(Layout):
        raise InputError(Option("layout"), f" is {value!r}. Choose from {', '.join(get_args(Layout))}.")
    return value


def _parse_names(value: Any) -> list[str]:
    return list(dict.fromkeys([value] if isinstance(value, str) else value))


def build_column_flag(role: str, *aliases: str) -> Flag:
    """Return the flag of the option that names the column for `role`."""
    return Flag(f"the name of the {role} column, if it is not recognized", "NAME", aliases)


class FileOptions(OptionGroup):
    """The options for reading transcript files. An option that is None is detected from the files."""

    title = "reading files"

    references: Annotated[
        Sequence[Path],
        Flag("the references, if not with the predictions; more add valid ones", "FILE", parse=parse_paths),
    ] = ()
    language: Annotated[
        str | None, Flag("the clips' language (eu, pt-PT ...), or the one to keep if each row has one", "TAG")
    ] = None
    layout: Annotated[Layout | None, Flag("the layout (default: detected)", parse=_parse_layout)] = None
    encoding: Annotated[str | None, Flag("the encoding, such as cp1250 (default: detected)", "NAME")] = None
    id_column: Annotated[str | None, build_column_flag("id")] = None
    reference_column: Annotated[str | None, build_column_flag("reference", "text_column")] = None
    prediction_column: Annotated[
        Sequence[str], Flag("the prediction column; several are one system each", "NAME", parse=_parse_names)
    ] = ()
    language_column: Annotated[str | None, build_column_flag("language")] = None
    corpus_column: Annotated[str | None, build_column_flag("corpus")] = None
    domain_column: Annotated[str | None, build_column_flag("domain")] = None
    speaker_column: Annotated[str | None, build_column_flag("speaker")] = None
    recording_column: Annotated[str | None, build_column_flag("recording")] = None
    sex_column: Annotated[str | None, build_column_flag("sex")] = None
    age_column: Annotated[str | None, build_column_flag("age")] = None
    sclite_braces: Annotated[bool, Flag("read { a / b / @ } as alternatives, as in trn files")] = False
    output_language: Annotated[
        Sequence[str], Flag("the language that a file's system writes (default: detected)", "[NAME=]TAG")
    ] = ()
    machine_references: Annotated[bool, Flag("the references are a machine's unreviewed drafts")] = False

    @property
    def group_columns(self) -> dict[str, str]:
        """The column for each of `LABEL_ROLES` that the user has named."""
        return {role: name for role in LABEL_ROLES if (name := getattr(self, f"{role}_column"))}
