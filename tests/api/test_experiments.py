import json

import pytest
from support.runs import make_corpus

from asr_atlas.api.experiments import read_experiment
from asr_atlas.api.options import list_bundled_files
from asr_atlas.benchmarks import list_benchmarks
from asr_atlas.cli.main import main
from asr_atlas.runs.directory import get_system_directory
from asr_atlas.systems.catalogue import find_entry


@pytest.fixture
def run_experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_corpus(tmp_path / "calls", 8)
    make_corpus(tmp_path / "news", 6, ["ro"])
    (tmp_path / "constant.py").write_text("def transcribe(waveform, language):\n    return 'uno'\n")

    def run(text, *flags):
        (tmp_path / "plan.toml").write_text(text, encoding="utf-8")
        return main(["experiment", "plan.toml", "--out", "out", *flags])

    return run


@pytest.mark.slow
def test_a_failing_system_does_not_stop_the_rest(run_experiment, tmp_path, capsys):
    status = run_experiment(
        """
        benchmarks = ["calls", "news"]
        systems = ["python:absent.py:transcribe", "python:constant.py:absent",
                   { model = "python:constant.py:transcribe", condition = "telephone" }]
        [options]
        limit = 2
        normalizer = "none"
        """,
        "--limit=4",
    )
    assert status == 2
    for benchmark in ("calls", "news"):
        (system,) = json.loads((tmp_path / "out" / benchmark / "scores.json").read_text())["systems"]
        assert system["name"] == "python:constant.py:transcribe (simulated telephone)"
        assert system["clips"] == 4
        assert "normalizer:none" in system["signature"]
    errors = capsys.readouterr().err.partition("Not everything ran.")[2]
    assert "absent.py" in errors
    assert "constant.py:absent" in errors


@pytest.mark.slow
def test_a_benchmarks_directory_is_named_after_its_options_in_file_order(run_experiment, tmp_path):
    make_corpus(tmp_path / "año", 4)
    status = run_experiment(
        """
        benchmarks = [{ dataset = "calls", limit = 2, language = "es" }, { dataset = "año", language = "eu" }]
        systems = ["python:constant.py:transcribe", "python:absent.py:transcribe"]
        """,
        "--only=CONSTANT",
    )
    assert status == 0
    expected = {tmp_path / "out" / "calls-2-es", get_system_directory(tmp_path / "out", "año ['eu']")}
    assert set((tmp_path / "out").iterdir()) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("systems = [", "not valid TOML"),
        ('models = ["a"]', "'models' at the top"),
        ('systems = ["a"]', "lists no benchmarks"),
        ('benchmarks = ["calls"]\nsystems = [{ beams = 5 }]', "entry 1 has no model"),
        ('benchmarks = ["calls"]\nsystems = [{ model = "a", beam = 5 }]', "entry 1: Unknown option 'beam'"),
        ('benchmarks = ["calls"]\nsystems = [{ model = "a", beams = "many" }]', "entry 1: `beams` is 'many'"),
        ('benchmarks = ["calls"]\nsystems = [{ model = "a", limit = 5 }]', "Move it to [options]"),
        ('benchmarks = ["calls"]\nsystems = ["a"]\noptions.out = "x"', "options: Unknown option 'out'"),
        ('benchmarks = ["calls"]\nsystems = ["a"]\noptions = 1', "options is not a table"),
    ],
)
def test_error_message_names_the_invalid_entry_of_the_file(run_experiment, capsys, text, message):
    assert run_experiment(text) == 2
    assert message in capsys.readouterr().err


def test_only_must_match_a_system(run_experiment, capsys):
    assert run_experiment('benchmarks = ["calls"]\nsystems = ["a"]', "--only=b") == 2
    assert "--only matches none of 'a'" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["iberian", "camoes", "ro-n3ws", "taigi"])
def test_a_bundled_experiment_names_known_benchmarks_and_systems(name):
    assert name in list_bundled_files("experiments")
    experiment = read_experiment(name)
    assert experiment.not_known
    known_names = {benchmark.name for benchmark in list_benchmarks()}
    assert {benchmark.name for benchmark in experiment.benchmarks} <= known_names
    assert [system.name for system in experiment.systems if not find_entry(system.name)] == []
