"""Loading the results of stored runs and of transcript files."""

from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from asr_atlas.api.options import document_options, parse_keywords
from asr_atlas.results.loading import score_paths
from asr_atlas.results.model import Results
from asr_atlas.scoring.options import ScoringOptions
from asr_atlas.tables.options import FileOptions, Layout
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.options import OneOrMany, StrPath


class _LoadOptions(ScoringOptions, FileOptions):
    pass


@document_options(_LoadOptions)
def load_results(
    paths: OneOrMany[StrPath] | Iterator[StrPath],
    *,
    references: OneOrMany[StrPath] = (),
    language: str | None = None,
    layout: Layout | None = None,
    encoding: str | None = None,
    id_column: str | None = None,
    reference_column: str | None = None,
    prediction_column: OneOrMany[str] = (),
    language_column: str | None = None,
    corpus_column: str | None = None,
    domain_column: str | None = None,
    speaker_column: str | None = None,
    recording_column: str | None = None,
    sex_column: str | None = None,
    age_column: str | None = None,
    sclite_braces: bool = False,
    output_language: OneOrMany[str] = (),
    machine_references: bool = False,
    normalizer: str | Callable[[str], str] | None = None,
    equivalences: StrPath | None = None,
    unit: Literal["word", "char"] | None = None,
    average_by: OneOrMany[str] | None = None,
    by: OneOrMany[str] = (),
    seed: int = 0,
) -> Results:
    """Score and compare stored runs or transcript files, as `asr-atlas score` and `asr-atlas compare` do.

    Neither the models nor the audio are needed. Runs keep the protocol of the latest evaluation in the first
    directory, except for the scoring options that are given.

    Args:
        paths: Output directories of evaluations, single runs' directories, or a transcript file per system.

    Returns:
        The results of all the systems.

    Raises:
        InputError: If a path cannot be read, or an option for transcript files is given for runs alone.
    """
    options = parse_keywords(_LoadOptions, locals())
    sources: list[Any] = list(paths) if isinstance(paths, list | tuple | Iterator) else [paths]
    if invalid := [source for source in sources if not isinstance(source, str | PathLike)]:
        kind = type(invalid[0]).__name__
        raise InputError(f"`paths` has a {kind}. Give files or directories, or use `compare` for texts.")
    return score_paths([Path(source).expanduser() for source in sources], options, options)
