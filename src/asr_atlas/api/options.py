"""The options of an evaluation and of a fine-tune, composed from the groups that the packages define.

The CLI, the Python functions, experiment files and studies all construct these models.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import PositiveInt

from asr_atlas.bundled import bundled
from asr_atlas.corpora.source_options import Limit, SourceOptions, parse_local_sources
from asr_atlas.runs.options import RunOptions
from asr_atlas.scoring.options import MetricOptions, ScoringOptions
from asr_atlas.systems.options import ModelOptions
from asr_atlas.training.config import TrainingOptions
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.options import Flag, OptionGroup, StrPath


class EvalOptions(ScoringOptions, RunOptions, ModelOptions, SourceOptions):
    """The options of `evaluate_model`, `asr-atlas eval` and experiment files."""

    title = SourceOptions.title

    limit: Limit = None
    machine_references: Annotated[bool, Flag("accept unreviewed machine transcripts as references")] = False


def _parse_datasets(value: Any) -> list[Any]:
    from asr_atlas.api.selecting import wrap_in_list

    return wrap_in_list(value)


class FinetuneOptions(MetricOptions, SourceOptions, TrainingOptions):
    """The options of `finetune`, `asr-atlas finetune` and studies."""

    title = "validation, test and resources"

    validation: Annotated[
        Sequence[Any],
        Flag(
            "the data that selects the checkpoint (default: the validation split, else a held-out tenth)",
            "DATASET",
            parse=_parse_datasets,
        ),
    ] = ()
    test: Annotated[
        Sequence[Any],
        Flag("data on which the model is scored before and after training", "DATASET", parse=_parse_datasets),
    ] = ()
    test_language: Annotated[Sequence[str], Flag("the language of the test data", "TAG")] = ()
    test_config: Annotated[Sequence[str], Flag("the config of the test data", "CONFIG")] = ()
    test_split: Annotated[Sequence[str], Flag("the split of the test data", "SPLIT")] = ()
    test_copy: Annotated[
        Sequence[str], Flag("a local source of a test corpus", "[CORPUS=]PATH", parse=parse_local_sources)
    ] = ()
    test_limit: Annotated[PositiveInt | None, Flag("score a sample of N test clips")] = None
    allow_shared: Annotated[
        Sequence[Literal["speaker", "recording"]], Flag("let training, validation and test data share this")
    ] = ()
    chunks: Annotated[int | None, Flag("train on only the first N folds of `asr-atlas dataset split`")] = None
    cpu: Annotated[bool, Flag("train on the CPU even if there is a GPU")] = False
    overwrite: Annotated[
        bool, Flag("replace the stored fine-tune, and files that were edited or that asr-atlas did not write")
    ] = False


def list_bundled_files(kind: Literal["experiments", "studies"]) -> dict[str, Path]:
    """Return the bundled TOML files of `kind`, by name."""
    return {path.stem: path for path in sorted((bundled("eval") / kind).glob("*.toml"))}


def find_option_file(name: StrPath, kind: Literal["experiments", "studies"]) -> Path:
    """Return `name` if it is a file, and otherwise the bundled file of that name and `kind`."""
    path = Path(name) if Path(name).is_file() else list_bundled_files(kind).get(str(name))
    if path is None:
        raise InputError(f"{name} is not a file, nor one of {', '.join(list_bundled_files(kind))}.")
    return path


def parse_keywords[T: OptionGroup](model: type[T], arguments: Mapping[str, Any]) -> T:
    """Return an instance of `model` from a function's `arguments`. None selects an option's default."""
    spellings = model.get_spellings()
    given = {name: value for name, value in arguments.items() if name in spellings and value is not None}
    return model(**given)


def document_options[F: Callable[..., Any]](model: type[OptionGroup]) -> Callable[[F], F]:
    """Return a decorator that appends the help of each option of `model` to a function's docstring."""

    def decorate(function: F) -> F:
        parameters, spellings = inspect.signature(function).parameters.values(), model.get_spellings()
        keywords = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
        lines = [f"    {name}: {spellings[name].description}" for name in keywords if name in spellings]
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keyword Args:", *lines])
        return function

    return decorate
