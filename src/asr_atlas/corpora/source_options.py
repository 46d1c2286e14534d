"""The options that select and read datasets, shared by every command that takes one."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import PositiveInt

from asr_atlas.tables.options import build_column_flag
from asr_atlas.utils.option_model import Options
from asr_atlas.utils.options import Flag

# The option `copy` hides a deprecated method of pydantic's models.
warnings.filterwarnings("ignore", 'Field name "copy"', UserWarning)

ColumnRole = Literal[
    "audio", "text", "id", "language", "speaker", "sex", "start", "end", "duration", "channel"
]
TimeUnit = Literal["s", "cs", "ms", "us", "100ns", "samples"]
ChannelNumbering = Literal["from-0", "from-1", "none"]
Limit = Annotated[PositiveInt | None, Flag("use a sample of N clips, stratified by language and speaker")]


def parse_local_sources(value: Any) -> list[str]:
    """Return "CORPUS=PATH" or "PATH" strings for one such value, a list of them, or a mapping."""
    if isinstance(value, Mapping):
        return [f"{corpus}={path}" for corpus, path in value.items()]
    return list(map(str, value if isinstance(value, list | tuple) else [value]))


def _parse_columns(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {"text" if role == "reference" else role: column for role, column in value.items()}


class SourceOptions(Options):
    """How datasets are read. `language`, `config` and `split` hold one value in all, or one per dataset."""

    title = "reading the data"

    language: Annotated[
        Sequence[str],
        Flag("the clips' language (eu, pt-PT ...), or those to keep; once, or once per dataset", "TAG"),
    ] = ()
    split: Annotated[
        Sequence[str], Flag("the split to read (default: test, or train for training data, or the only one)")
    ] = ()
    config: Annotated[Sequence[str], Flag("the config of a Hub dataset")] = ()
    corpus: Annotated[Sequence[str], Flag("keep only this corpus or domain", "NAME")] = ()
    copy: Annotated[
        Sequence[str],
        Flag(
            "a local source of a corpus (a directory, an archive or a manifest), or the URL of a mirror",
            "[CORPUS=]PATH",
            parse=parse_local_sources,
        ),
    ] = ()  # type: ignore[assignment]
    dataset_revision: Annotated[str | None, Flag("a Hub dataset's branch, tag or commit", "REVISION")] = None
    streaming: Annotated[bool, Flag("read a Hub dataset without downloading it")] = False
    audio_folder: Annotated[Path | None, Flag("the base directory of a manifest's audio paths", "DIR")] = None
    encoding: Annotated[
        str | None, Flag("the encoding of text files, such as cp1250 (default: detected)", "NAME")
    ] = None
    time_unit: Annotated[TimeUnit | None, Flag("the unit of the time columns (default: inferred)")] = None
    channel_numbering: Annotated[
        ChannelNumbering | None,
        Flag("the numbering of the channel column; none mixes all channels (default: inferred)"),
    ] = None
    columns: Annotated[
        Mapping[ColumnRole, str] | None,
        Flag('column names by role, such as {"text": "sentence"}', parse=_parse_columns, is_hidden=True),
    ] = None
    audio_column: Annotated[str | None, build_column_flag("audio")] = None
    text_column: Annotated[str | None, build_column_flag("reference", "reference_column")] = None
    id_column: Annotated[str | None, build_column_flag("id")] = None
    language_column: Annotated[str | None, build_column_flag("language")] = None
    speaker_column: Annotated[str | None, build_column_flag("speaker")] = None
    sex_column: Annotated[str | None, build_column_flag("sex")] = None
    start_column: Annotated[str | None, build_column_flag("start")] = None
    end_column: Annotated[str | None, build_column_flag("end")] = None
    duration_column: Annotated[str | None, build_column_flag("duration")] = None
    channel_column: Annotated[str | None, build_column_flag("channel")] = None

    @property
    def column_names(self) -> dict[str, str]:
        """The column name by role. An option such as `text_column` overrides `columns`."""
        names = {
            role: getattr(self, f"{role}_column") or (self.columns or {}).get(role)
            for role in get_args(ColumnRole)
        }
        return {role: name for role, name in names.items() if name}
