"""The results of the paths that a user names: run directories, transcript files, or both."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from asr_atlas.results.model import Results
from asr_atlas.results.transcripts import Origin, name_paths, score_transcripts
from asr_atlas.scoring.options import ScoringOptions
from asr_atlas.scoring.protocol import Protocol
from asr_atlas.tables.options import FileOptions
from asr_atlas.tables.transcripts import read_systems
from asr_atlas.text.languages import canonicalize_language
from asr_atlas.utils.errors import InputError, Option, format_values

logger = logging.getLogger(__name__)

# Run modules load pyarrow and pydantic, so they are imported only once a path is known to be a run's.
_TRANSCRIPTS, _RECORD = "transcripts.jsonl", "run.json"


def score_paths(paths: Sequence[Path], options: FileOptions, scoring: ScoringOptions) -> Results:
    """Score and compare the systems at `paths`, which are transcript files or directories of runs.

    If a path is a file, or `options.references` is set, each run is read as its transcripts.jsonl.

    Raises:
        InputError: If a path cannot be read, or one of the file `options` is given for runs alone.
    """
    if not paths:
        raise InputError("There is nothing to score. Give at least one file or directory.")
    directories = {path: _find_runs(path) for path in paths}
    if all(directories.values()) and not options.references:
        for name in FileOptions.get_fields():
            if name != "language" and getattr(options, name):
                raise InputError(Option(name), " is for transcript files. Leave it out for a run directory.")
        return score_run_directories(paths, scoring, options.language)
    sources = [source for path in paths for source in directories[path] or [path]]
    files = {
        name: source / _TRANSCRIPTS if (source / _RECORD).exists() else source
        for name, source in zip(name_paths(sources), sources, strict=True)
    }
    # A run's file is checked against the run.json next to it, even if it is named directly.
    runs = {
        name: file.parent
        for name, file in files.items()
        if file.name == _TRANSCRIPTS and file.with_name(_RECORD).is_file()
    }
    origins = _describe_origins(runs, has_new_references=bool(options.references)) if runs else {}
    systems = read_systems(files, options)
    for name, tag in _parse_output_languages(options.output_language, systems).items():
        origins[name] = replace(origins.get(name, Origin()), output_language=tag)
    return score_transcripts(
        systems,
        scoring.build_protocol(Protocol(sclite_braces=options.sclite_braces)),
        origins=origins,
        machine_references=options.machine_references,
        by=scoring.by,
        seed=scoring.seed,
    )


def score_run_directories(
    directories: Sequence[Path], scoring: ScoringOptions, language: str | None = None
) -> Results:
    """Return the results of the runs in `directories`. Logs a warning if `language` differs from theirs."""
    from asr_atlas.results.runs import open_runs, score_runs

    runs, protocol = open_runs(directories)
    results = score_runs(runs, scoring.build_protocol(protocol), by=scoring.by, seed=scoring.seed)
    if language and results.languages != [language]:
        languages = format_values(results.languages)
        logger.warning("%s changes nothing: a run is scored whole, in %s.", Option("language"), languages)
    return results


def _find_runs(path: Path) -> list[Path]:
    if not path.is_dir():
        return []
    from asr_atlas.runs.stored_run import find_run_directories

    return find_run_directories(path)


def _describe_origins(directories: Mapping[str, Path], *, has_new_references: bool) -> dict[str, Origin]:
    """Return the origin of the transcripts of each run in `directories`, by system name."""
    from asr_atlas.results.runs import describe_run, find_run_caveats
    from asr_atlas.runs.reconciliation import reconcile_runs
    from asr_atlas.runs.stored_run import Run

    runs = {name: Run(directory) for name, directory in directories.items()}
    reconcile_runs(list(runs.values()))
    origins = {}
    for name, run in runs.items():
        description = describe_run(run, run.load_counts())
        if description["not_comparable"] and not has_new_references:
            problem = f"{run.directory} does not write its references' language."
            raise InputError(f"{problem} Give others with ", Option("references"), ".")
        # `score_transcripts` derives the caveats of these three keys from the file itself.
        caveats = list(find_run_caveats({**description, "failed": 0, "not_comparable": [], "rescored": 0}))
        origins[name] = Origin(
            model=run.record["model"], caveats=caveats, is_stale=run.is_stale, pending_clips=run.pending_count
        )
    return origins


def _parse_output_languages(declarations: Sequence[str], names: Collection[str]) -> dict[str, str]:
    """Return the output language by system name. A declaration "NAME=TAG" overrides a bare "TAG"."""
    languages: dict[str, str] = {}
    for declaration in sorted(declarations, key=lambda text: "=" in text):
        name, _, tag = declaration.rpartition("=")
        if name and name not in names:
            choices = format_values(names, 20)
            raise InputError(
                Option("output_language"), f": no system is named {name!r}. Choose from {choices}."
            )
        languages |= dict.fromkeys([name] if name else names, canonicalize_language(tag))
    return languages
