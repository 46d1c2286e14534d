"""Evaluating systems on datasets: run each system of a job, then score and report them together."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal

from asr_atlas.api.jobs import Job, plan_job
from asr_atlas.api.legacy_names import restore_legacy_names
from asr_atlas.api.options import EvalOptions, document_options, parse_keywords
from asr_atlas.api.selecting import wrap_in_list
from asr_atlas.corpora.source_options import ChannelNumbering, TimeUnit
from asr_atlas.reports.html import PAGE, is_current_page, is_legacy_page, write_run_page
from asr_atlas.results.model import Results
from asr_atlas.results.runs import SCORES_FILE
from asr_atlas.runs.directory import distinguish_revision, find_run_directory, validate_same_data
from asr_atlas.runs.distributed import ProcessGroup
from asr_atlas.runs.refresh import refresh_run
from asr_atlas.runs.resume import find_resumable_record
from asr_atlas.runs.runner import run_system, serve_systems
from asr_atlas.runs.stored_run import Run, find_run_directories
from asr_atlas.systems.options import DEFAULT_NGRAM_WEIGHT, DEFAULT_STREAMING_LATENCY, Dtype, Route
from asr_atlas.systems.resolver import ModelSpec, is_model_pair
from asr_atlas.text.normalizers import NormalizerChoice
from asr_atlas.utils.errors import AtlasError, InputError, Option, RunError
from asr_atlas.utils.files import encode_json
from asr_atlas.utils.options import OneOrMany, StrPath
from asr_atlas.utils.outputs import OutputDirectory, is_unmodified_since

logger = logging.getLogger(__name__)

_OUTPUT_FILES = (SCORES_FILE, PAGE)
# Identifies a scores.json in a directory that has no manifest.
_SCORES_PREFIX = b'{\n  "format_version": 1,\n  "systems": ['


class SystemsFailedError(RunError):
    """Some of several systems failed. `errors` has the causes, and `results` the others' results, if any."""

    def __init__(self, errors: Sequence[AtlasError], results: Results | None) -> None:
        lines = [part for error in errors for part in (error, "\n")]
        super().__init__(*lines[:-1])
        self.errors, self.results = errors, results


@document_options(EvalOptions)
def evaluate_model(
    model: ModelSpec | Sequence[ModelSpec] | Mapping[str, ModelSpec],
    dataset: Any,
    *,
    out: StrPath | None = None,
    name: str | None = None,
    processor: Any = None,
    language: OneOrMany[str] = (),
    split: OneOrMany[str] = (),
    config: OneOrMany[str] = (),
    corpus: OneOrMany[str] = (),
    copy: OneOrMany[StrPath] | Mapping[str, StrPath] = (),
    dataset_revision: str | None = None,
    streaming: bool = False,
    audio_folder: StrPath | None = None,
    encoding: str | None = None,
    time_unit: TimeUnit | None = None,
    channel_numbering: ChannelNumbering | None = None,
    columns: Mapping[str, str] | None = None,
    audio_column: str | None = None,
    text_column: str | None = None,
    reference_column: str | None = None,
    id_column: str | None = None,
    language_column: str | None = None,
    speaker_column: str | None = None,
    sex_column: str | None = None,
    start_column: str | None = None,
    end_column: str | None = None,
    duration_column: str | None = None,
    channel_column: str | None = None,
    limit: int | None = None,
    machine_references: bool = False,
    revision: str | None = None,
    device: str | None = None,
    dtype: Dtype | None = None,
    beams: int = 1,
    batch_size: int | None = None,
    route: Route | None = None,
    detect_language: bool = False,
    trust_remote_code: bool = False,
    translate: StrPath | None = None,
    translate_to: str = "zh-TW",
    output_language: str | None = None,
    streaming_latency: int = DEFAULT_STREAMING_LATENCY,
    ngram: StrPath | None = None,
    ngram_weight: float = DEFAULT_NGRAM_WEIGHT,
    endpoint: str | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    latency: bool = False,
    vad: bool = False,
    condition: str | None = None,
    margin: float | None = None,
    overwrite: bool = False,
    translate_again: bool = False,
    progress: bool = True,
    normalizer: NormalizerChoice | None = None,
    equivalences: StrPath | None = None,
    unit: Literal["word", "char"] | None = None,
    average_by: OneOrMany[str] | None = None,
    by: OneOrMany[str] = (),
    seed: int = 0,
) -> Results:
    """Transcribe `dataset` with `model`, and return the scores.

    The remaining keyword arguments are the options of `asr-atlas eval`. A repeatable one takes a list.

    Args:
        model: A Hub id, a directory or any other name that `asr-atlas eval --model` takes; a transformers
            pipeline; a `(model, processor)` pair; or a function of `(waveform, language)` that returns the
            transcript of mono float32 audio at 16 kHz. Several are given as a list, or as a dict by name.
        dataset: "demo", a benchmark, a Hub id, a manifest or a directory; a `datasets` object; a DataFrame or
            a list of dicts, whose audio is a path or `{"array": ..., "sampling_rate": ...}`; or several.
        out: The directory for the transcripts, scores.json and report.html; by default, nothing is kept. A
            later call resumes, and its results include every system in the directory. A function without a
            `revision`, or a model in memory whose weights have changed, is run again. With another
            `revision`, it is stored as a further system.
        name: The name of a single `model` in the results.
        processor: The processor of a single transformers `model`.

    Returns:
        The mapping that scores.json holds. It displays as a table, and `to_pandas` converts it.

    Raises:
        InputError: If an argument is invalid, or `out` has results from another dataset or configuration.
        ServiceError: If the Hub, a download or a vendor's API fails.
        RunError: If a system fails on every clip. If there are several systems, the others still run, and a
            `SystemsFailedError` carries their results.
    """
    options = parse_keywords(EvalOptions, locals())
    job = plan_job(_collect_models(model, name, processor), wrap_in_list(dataset), options)
    original_values = _collect_original_values(dataset)
    if out is not None:
        root = Path(out).expanduser()
        systems = [(distinguish_revision(root, *system, options.revision), options) for system in job.systems]
        results = run_job(replace(job, systems=systems), root, retain_texts=True)
    else:
        with TemporaryDirectory(prefix="asr-atlas-") as directory:
            runs, errors = _run_systems(job, Path(directory))
            results = _return_or_raise(errors, job.score(runs, runs) if runs else None)
    results.original_values = original_values
    return results


def _collect_original_values(dataset: Any) -> Mapping[str, Any]:
    if not (frames := [table for table in wrap_in_list(dataset) if hasattr(table, "select_dtypes")]):
        return {}
    # This imports pandas, which only a caller with a DataFrame has loaded already.
    from asr_atlas.results.frames import collect_distinct_values

    return collect_distinct_values(frames)


def _collect_models(
    model: Any, name: str | None, processor: Any
) -> list[ModelSpec] | Mapping[str, ModelSpec]:
    if isinstance(model, list | tuple) and is_model_pair(tuple(model)):
        model = tuple(model)
    elif isinstance(model, Mapping | list | tuple):
        if name is not None or processor is not None:
            raise InputError(Option("name"), " and ", Option("processor"), " are for a single model.")
        return model if isinstance(model, Mapping) else list(model)
    if processor is not None:
        model = (model, processor)
        if not is_model_pair(model):
            problem = " takes what AutoProcessor.from_pretrained returns, and needs a transformers model."
            raise InputError(Option("processor"), problem)
    return [model] if name is None else {name: model}


def run_job_on_rank(job: Job, output_directory: Path, process_group: ProcessGroup | None) -> Results | None:
    """Run `job` on this process of `process_group`, if any. Only rank 0 writes and returns the results."""
    if process_group is None:
        return run_job(job, output_directory)
    if process_group.rank:
        serve_systems(process_group, restore_legacy_names(job, output_directory).selection.clips, job.systems)
        return None
    try:
        return run_job(job, output_directory, process_group)
    finally:
        process_group.shut_down()


def run_job(
    job: Job, output_directory: Path, process_group: ProcessGroup | None = None, *, retain_texts: bool = False
) -> Results:
    """Run the systems of `job`, then score and report every run in `output_directory`.

    With `retain_texts`, the results keep the new runs' transcripts in memory, and so outlive the directory.
    A system that fails does not stop the others. Its error is raised after their report is written.
    """
    job = restore_legacy_names(job, output_directory)
    output = _open_output(output_directory, job)
    output.validate(_OUTPUT_FILES)
    runs, errors = _run_systems(job, output_directory, process_group)
    return _return_or_raise(errors, _write_results(output, runs, job, retain_texts) if runs else None)


def _run_systems(
    job: Job, output_directory: Path, process_group: ProcessGroup | None = None
) -> tuple[list[Run], list[AtlasError]]:
    """Return the runs of the systems of `job` that finished, and the errors of those that did not."""
    systems = {find_run_directory(output_directory, *system): system for system in job.systems}
    if len(systems) < len(job.systems):
        raise InputError(
            "A model is given twice with the same settings, or two names differ only in punctuation."
        )
    # Stored results that cannot be continued must be found before the first system runs.
    replaced = {directory for directory, (_, options) in systems.items() if options.overwrite}
    validate_same_data(output_directory, job.selection, replaced)
    for directory in systems.keys() - replaced:
        find_resumable_record(directory, *systems[directory])

    runs, errors = [], []
    for number, (directory, (plan, options)) in enumerate(systems.items(), 1):
        try:
            runs.append(run_system(plan, job.selection, directory, job.protocol, options, process_group))
        except AtlasError as error:
            errors.append(error)
            if number < len(systems):
                logger.warning("%s did not finish; continuing with the other systems.", plan.model)
    return runs, errors


def _return_or_raise(errors: Sequence[AtlasError], results: Results | None) -> Results:
    """Return `results`, or raise `errors`. The error of a job's only system is raised unwrapped."""
    if results and not errors:
        return results
    if results or len(errors) > 1:
        raise SystemsFailedError(errors, results)
    raise errors[0]


def _open_output(directory: Path, job: Job) -> OutputDirectory:
    page = directory / PAGE

    def is_legacy_output(name: str) -> bool:
        if name == PAGE:
            return is_legacy_page(page)
        is_scores = (directory / name).read_bytes().startswith(_SCORES_PREFIX)
        return is_scores and (not page.exists() or is_unmodified_since(directory / name, page))

    remedy = "move those files (", Option("overwrite", True), " replaces them and discards the transcripts)"
    return OutputDirectory(
        directory, overwrite=job.overwrite, is_legacy_output=is_legacy_output, remedy=remedy
    )


def _write_results(output: OutputDirectory, new_runs: Sequence[Run], job: Job, retain_texts: bool) -> Results:
    """Score every run in `output`, after updating those of earlier commands to the data of `job`."""
    by_directory = {run.directory: run for run in new_runs}
    scores_path, page = output.root / SCORES_FILE, output.root / PAGE
    # Staging holds the directory's lock: commands may share it, and the last to finish must see all runs.
    with output.stage(last=[PAGE]) as staging:
        runs = [
            by_directory.get(directory) or refresh_run(directory, new_runs[0], job.selection, job.protocol)
            for directory in find_run_directories(output.root)
        ]
        results = job.score(runs, new_runs if retain_texts else ())
        content = encode_json(results, 2)
        is_owned = all(name in output.recorded_names and output.is_owned(name) for name in _OUTPUT_FILES)
        is_current = is_owned and is_current_page(page, results) and scores_path.read_bytes() == content
        if not is_current:
            (staging / SCORES_FILE).write_bytes(content)
            write_run_page(results, staging / PAGE)
    logger.info("Report: %s", page)
    return results
