import errno
import logging
import subprocess
import sys

import pytest

from asr_atlas import __version__
from asr_atlas.cli.main import COMMANDS, main
from asr_atlas.utils.errors import InputError, Option, RunError, ServiceError

ACTIONS = {
    "dataset": "list build restore stats segment review split synthesize references",
    "publish": "dataset metrics model space results",
    "queue": "list run retry",
}


def test_version_flag_prints_the_package_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"asr-atlas {__version__}\n"


@pytest.mark.parametrize(
    "command",
    [*COMMANDS, *(f"{name} {action}" for name, actions in ACTIONS.items() for action in actions.split())],
)
def test_every_command_prints_its_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([*command.split(), "--help"])
    assert f"asr-atlas {command}" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "libraries"),
    [("", "numpy pydantic"), ("score", "numpy pydantic"), ("eval", "numpy"), ("finetune", "numpy")],
)
def test_help_imports_no_slow_library(command, libraries):
    argv = [sys.executable, "-X", "importtime", "-m", "asr_atlas", *command.split(), "--help"]
    log = subprocess.run(argv, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "asr_atlas.cli.main" in modules
    assert modules.isdisjoint(libraries.split())


@pytest.mark.parametrize("error_class", [InputError, RunError, ServiceError])
def test_options_in_errors_and_log_records_are_printed_as_flags(error_class, monkeypatch, capsys, caplog):
    def fail(arguments):
        error = error_class("Set ", Option("text_column", "words"), ".")
        logging.getLogger("asr_atlas.test").warning("%s is ignored. %s", Option("time_unit"), error)
        raise error

    monkeypatch.setattr("asr_atlas.cli.models._run", fail)
    assert main(["models"]) == 2
    assert capsys.readouterr().err.splitlines() == [
        "--time-unit is ignored. Set --text-column words.",
        "asr-atlas models: Set --text-column words.",
    ]
    assert caplog.messages == ["`time_unit` is ignored. Set `text_column='words'`."]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("publish metrics --org lab --dry-run notes.txt", "A file exists where a directory is needed"),
        ("serve --host 127.0.0.2", "--host 127.0.0.2 is not a local address"),
        ("serve --examples absent.csv", "--examples 'absent.csv' is not a file"),
    ],
)
def test_an_input_error_gives_its_location_and_remedy(tmp_path, monkeypatch, capsys, command, message):
    def fail_to_bind(*arguments, **keywords):
        raise OSError(errno.EADDRNOTAVAIL, "Cannot assign requested address")

    monkeypatch.setattr("socket.create_server", fail_to_bind)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    (tmp_path / "notes.txt").touch()
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
