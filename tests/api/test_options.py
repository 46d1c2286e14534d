"""Every option means the same on the command line, in Python, in an experiment file and in a study."""

import inspect
import json
from pathlib import Path
from typing import get_args

import pytest

from asr_atlas import InputError, evaluate_model, finetune
from asr_atlas.api.options import EvalOptions, FinetuneOptions
from asr_atlas.api.selecting import DataOptions
from asr_atlas.api.studies import read_study
from asr_atlas.cli.main import main
from asr_atlas.corpora.source_options import ColumnRole, TimeUnit
from asr_atlas.scoring.options import ScoringOptions
from asr_atlas.tables.columns import TIME_UNITS
from asr_atlas.training.config import TrainingOptions

# A value other than the default for every spelling of every option.
SOURCE_VALUES = {
    "language": ["eu", "es"],
    "split": "dev",
    "config": ["eu_es"],
    "corpus": "fleurs",
    "copy": "fleurs=data/fleurs",
    "dataset_revision": "v2",
    "streaming": True,
    "audio_folder": "audio",
    "encoding": "cp1250",
    "time_unit": "ms",
    "channel_numbering": "from-1",
    "columns": {"text": "sentence"},
    "reference_column": "truth",
    **{f"{role}_column": f"my {role}" for role in get_args(ColumnRole)},
}
METRIC_VALUES = {"normalizer": "iberian", "equivalences": "spellings.txt", "unit": "char"}
EVAL_VALUES = {
    **SOURCE_VALUES,
    **METRIC_VALUES,
    "limit": 7,
    "machine_references": True,
    "revision": "main",
    "device": "cpu",
    "dtype": "float16",
    "beams": 5,
    "batch_size": 3,
    "route": "stock",
    "detect_language": True,
    "trust_remote_code": True,
    "translate": "command:cat",
    "translate_to": "es",
    "output_language": "zh",
    "streaming_latency": 160,
    "ngram": "4gram.arpa",
    "ngram_weight": 0.5,
    "endpoint": "http://127.0.0.1:8000/v1",
    "concurrency": 2,
    "timeout": 1.5,
    "latency": True,
    "vad": True,
    "condition": "noise:10",
    "margin": 1,
    "overwrite": True,
    "translate_again": True,
    "progress": False,
    "average_by": "domain,corpus",
    "by": ["sex", "age"],
    "seed": 3,
}
TRAINING_VALUES = {
    "model": "openai/whisper-base",
    "revision": "main",
    "preset": "ro-n3ws-wav2vec2",
    "steps": 9,
    "epochs": 1.5,
    "batch_size": 3,
    "accumulation": 2,
    "learning_rate": 1e-3,
    "warmup_steps": 0,
    "weight_decay": 0.1,
    "freeze_encoder": True,
    "lora": 16,
    "targets": "normalized",
    "validate_every": 4,
    "validation_clips": 50,
    "leave_out_unfit": True,
    "activation_checkpointing": True,
    "seed": 3,
}
FINETUNE_VALUES = {
    **SOURCE_VALUES,
    **METRIC_VALUES,
    **TRAINING_VALUES,
    "validation": "dev.csv",
    "test": ["a.csv", "b.csv"],
    "test_language": "ro",
    "test_config": "ro_ro",
    "test_split": "dev",
    "test_copy": "fleurs=data/fleurs",
    "test_limit": 20,
    "allow_shared": ["speaker"],
    "chunks": 5,
    "cpu": True,
    "overwrite": True,
}
EXPERIMENT_HEADER = 'systems = ["m"]\nbenchmarks = ["d"]\n[options]\n'


class CapturedOptions(BaseException):
    """Ends a command at the point where its options reach the code that loads data."""

    def __init__(self, options):
        self.options = options


@pytest.fixture(autouse=True)
def intercept_options(monkeypatch, tmp_path):
    def intercept(*arguments):
        raise CapturedOptions(arguments[-1])

    monkeypatch.chdir(tmp_path)
    for target in ("jobs.build_job", "experiments.build_job", "finetuning.run_finetune"):
        monkeypatch.setattr(f"asr_atlas.api.{target}", intercept)


def capture_options(function, *arguments, **keywords):
    with pytest.raises(CapturedOptions) as captured:
        function(*arguments, **keywords)
    return captured.value.options


def format_flags(name, value):
    flag = "--" + name.replace("_", "-")
    if value is True:
        return [flag]
    return [f"{flag}={element}" for element in (value if isinstance(value, list) else [value])]


def format_toml(name, value):
    if isinstance(value, dict):
        return "\n".join(format_toml(f"{name}.{key}", element) for key, element in value.items())
    return f"{name} = {json.dumps(value)}"


def capture_from_eval(*flags):
    return capture_options(main, ["eval", "--model=m", "--dataset=d", "--out=out", *flags])


def capture_from_experiment(text, *flags):
    Path("plan.toml").write_text(text)
    return capture_options(main, ["experiment", "plan.toml", "--out=out", *flags])


def write_study(text):
    Path("study.toml").write_text(f'test = ["d"]\n{text}\n[[rows]]\nname = "row"')
    return read_study("study.toml")


@pytest.mark.parametrize(
    ("model", "values"), [(EvalOptions, EVAL_VALUES), (FinetuneOptions, FINETUNE_VALUES)]
)
def test_every_option_has_a_test_value(model, values):
    assert values.keys() == model.get_spellings().keys()
    assert model.get_fields().keys() == model.model_fields.keys()


@pytest.mark.parametrize(("name", "value"), EVAL_VALUES.items())
def test_an_eval_option_is_equal_in_python_a_file_and_the_cli(name, value):
    expected = dict(EvalOptions(**{name: value}))
    assert expected != dict(EvalOptions())
    assert dict(capture_options(evaluate_model, "m", "d", **{name: value})) == expected
    for key in (name, name.replace("_", "-")):
        assert dict(capture_from_experiment(EXPERIMENT_HEADER + format_toml(key, value))) == expected
    if not EvalOptions.get_spellings()[name].flag.is_hidden:
        assert dict(capture_from_eval(*format_flags(name, value))) == expected
        assert dict(capture_from_experiment(EXPERIMENT_HEADER, *format_flags(name, value))) == expected


@pytest.mark.parametrize(("name", "value"), FINETUNE_VALUES.items())
def test_a_finetune_option_is_equal_in_python_and_the_cli(name, value):
    expected = dict(FinetuneOptions(**{name: value}))
    assert expected != dict(FinetuneOptions())
    assert dict(capture_options(finetune, **{"model": None, name: value}, train="d", out="out")) == expected
    if not FinetuneOptions.get_spellings()[name].flag.is_hidden:
        command = ["finetune", "--train=d", "--out=out", *format_flags(name, value)]
        assert dict(capture_options(main, command)) == expected


@pytest.mark.parametrize(("name", "value"), TRAINING_VALUES.items())
def test_a_training_option_is_equal_in_a_study_and_as_an_override(name, value):
    values = {"model": "m", name: value}
    study = write_study("\n".join(format_toml(f"options.{key}", value) for key, value in values.items()))
    ((_, from_file),) = study.select_rows({}, [])
    ((_, from_overrides),) = write_study("").select_rows(FinetuneOptions(**values).get_given(), [])
    assert dict(from_file) == dict(from_overrides)
    assert getattr(from_file, name) == value


@pytest.mark.parametrize("name", [*METRIC_VALUES, "average_by", "vad"])
def test_a_scoring_option_is_equal_in_a_study(name):
    study = write_study(format_toml(f"scoring.{name}", EVAL_VALUES[name]))
    assert study.scoring.get_given() == EvalOptions(**{name: EVAL_VALUES[name]}).get_given()


@pytest.mark.parametrize("name", ScoringOptions.get_fields())
def test_a_scoring_option_is_equal_without_pydantic(name):
    values = {name: EVAL_VALUES[name]}
    assert getattr(ScoringOptions(**values), name) == getattr(EvalOptions(**values), name)


@pytest.mark.parametrize(
    ("value", "levels"),
    [
        ("pooled", ()),
        ("per-clip", ("id",)),
        ("language", ("language",)),
        ("domain, corpus", ("domain", "corpus")),
        (["domain", "corpus"], ("domain", "corpus")),
    ],
)
def test_each_spelling_of_average_by_sets_the_levels(value, levels):
    from_python = capture_options(evaluate_model, "m", "d", average_by=value)
    from_file = capture_from_experiment(EXPERIMENT_HEADER + format_toml("average_by", value))
    assert from_python.build_protocol().levels == from_file.build_protocol().levels == levels


def test_a_custom_normalizer_is_loaded_on_every_route():
    Path("custom.py").write_text("def shout(text):\n    return text.upper()\n")
    name = "custom.py:shout"
    for options in (
        capture_options(evaluate_model, "m", "d", normalizer=name),
        capture_from_eval("--normalizer", name),
        capture_from_experiment(EXPERIMENT_HEADER + format_toml("normalizer", name)),
        write_study(format_toml("scoring.normalizer", name)).scoring,
    ):
        assert options.normalizer("hola") == "HOLA"


def test_the_command_line_overrides_a_file_with_a_default_value():
    text = EXPERIMENT_HEADER + "seed = 3\nbeams = 5\nlimit = 9"
    options = capture_from_experiment(text, "--seed", "0", "--beams", "1")
    assert (options.seed, options.beams, options.limit) == (0, 1, 9)


def test_an_option_overrides_a_study_and_its_preset_with_a_default_value():
    study = write_study('options = { preset = "ro-n3ws-wav2vec2", seed = 3 }')
    options = capture_options(main, ["finetune", "--train=d", "--out=out", "--seed=0", "--batch-size=8"])
    ((_, merged),) = study.select_rows(options.get_given(TrainingOptions), [])
    assert (merged.seed, merged.batch_size, merged.accumulation) == (0, 8, 2)


def test_false_in_a_benchmark_restores_the_default():
    text = 'systems = ["m"]\nbenchmarks = [{ dataset = "d", limit = false, vad = false }]\n'
    options = capture_from_experiment(text + "[options]\nlimit = 9\nvad = true")
    assert (options.limit, options.vad) == (None, False)


def test_a_column_option_overrides_the_columns_mapping():
    options = DataOptions(columns={"reference": "a", "id": "b", "audio": "c"}, audio_column="d")
    assert options.column_names == {"text": "a", "id": "b", "audio": "d"}


def test_time_units_are_those_of_the_readers():
    assert get_args(TimeUnit) == TIME_UNITS


@pytest.mark.parametrize(
    ("function", "model", "other_parameters"),
    [
        (evaluate_model, EvalOptions, {"model", "dataset", "out", "name", "processor"}),
        (finetune, FinetuneOptions, {"train", "out"}),
    ],
)
def test_the_signature_and_the_docstring_have_every_option(function, model, other_parameters):
    parameters, spellings = inspect.signature(function).parameters, model.get_spellings()
    assert parameters.keys() == spellings.keys() | other_parameters
    for name, parameter in parameters.items():
        assert parameter.annotation is not parameter.empty
        assert f"\n    {name}: " in function.__doc__
        if name in spellings and parameter.kind is parameter.KEYWORD_ONLY:
            # A hyperparameter's default must not override a preset.
            is_layered = function is finetune and name in TRAINING_VALUES
            assert parameter.default == (None if is_layered else spellings[name].default), name


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("limit", 0),
        ("beams", 0),
        ("batch_size", -1),
        ("concurrency", 0),
        ("timeout", 0.0),
        ("timeout", float("inf")),
        ("ngram_weight", -0.1),
        ("streaming_latency", 100),
        ("streaming_latency", 1200),
        ("margin", 100.0),
        ("margin", float("nan")),
        ("condition", "radio"),
        ("seed", -1),
    ],
)
def test_an_invalid_value_is_named_in_the_spelling_of_its_interface(name, value, capsys):
    with pytest.raises(InputError, match=f"`{name}` is") as caught:
        evaluate_model("m", "d", **{name: value})
    assert caught.value.options == [name]
    assert "--" not in str(caught.value)
    assert main(["eval", "--model=m", "--dataset=d", "--out=out", *format_flags(name, value)]) == 2
    assert f"--{name.replace('_', '-')} is" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"limit": "many"}, "`limit` is 'many'"),
        ({"limit": 2.5}, "`limit` is 2.5"),
        ({"beams": True}, "`beams` is True, but it takes a value"),
        ({"dtype": "float8"}, "'float32', 'float16', 'bfloat16' or 'int8'"),
        ({"columns": {"words": "text"}}, "`columns` is 'words'"),
        ({"text_column": "a", "reference_column": "b"}, "`text_column` is given twice"),
    ],
)
def test_a_value_of_the_wrong_type_is_an_input_error(keywords, message):
    with pytest.raises(InputError, match=message):
        evaluate_model("m", "d", **keywords)
