"""Transcripts of a function or command are reused only while everything that it reads is unchanged."""

import json
import shutil
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from support.runs import make_corpus

from asr_atlas import InputError, evaluate_model
from asr_atlas.systems.dependencies.command_tracer import is_strace_usable

pytestmark = pytest.mark.slow

FUNCTION = "python:code/system.py:transcribe"
COMMAND = f"command:{sys.executable} -S code/system.py"
PREAMBLE = (
    "import json, os, subprocess\nfrom pathlib import Path\nHERE, KEY = Path(__file__).parent, 'text'\n"
)
MAIN = "\nif __name__ == '__main__':\n    print(transcribe(None, None))\n"
COUNT_CALL = "    with open('calls.txt', 'a') as file: file.write('.')\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    make_corpus(tmp_path / "project" / "data", 2, ["es"])
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture(params=[FUNCTION, COMMAND], ids=["function", "command"])
def model(request):
    if request.param == COMMAND and not is_strace_usable():
        pytest.skip("strace cannot be used")
    return request.param


def write_files(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def write_system(expression, setup=""):
    function = f"def transcribe(samples, language):\n{COUNT_CALL}    return {expression}\n"
    write_files({"code/system.py": f"{PREAMBLE}{setup}\n{function}{MAIN}"})


def evaluate(model, **options):
    """Return the first prediction."""
    evaluate_model(model, "data/manifest.jsonl", out="out", progress=False, **options)
    (path,) = Path("out").glob("*/transcripts.jsonl")
    return json.loads(path.read_text().splitlines()[0])["prediction"]


def count_calls():
    return len(Path("calls.txt").read_text())


@pytest.mark.parametrize(
    ("name", "template", "expression", "setup"),
    [
        ("cfg.json", '{"say": "%s"}', "json.load(open('cfg.json'))['say']", ""),
        ("conf/es.yaml", "%s", "Path('co' + 'nf', 'e' + 's.ya' + 'ml').read_text()", ""),
        ("code/prompt", "%s", "PROMPT", "PROMPT = (HERE / 'prompt').read_text()"),
        ("code/my_helper.py", "WORD = '%s'", "my_helper.WORD", "import my_helper"),
        ("code/my_package/words.py", "WORD = '%s'", "__import__('my_package.words').words.WORD", ""),
        ("best/model.onnx", "%s", "subprocess.check_output(['cat', 'be' + 'st/model.onnx'], text=True)", ""),
    ],
)
def test_change_of_a_file_that_is_read_raises(model, name, template, expression, setup):
    write_system(expression, setup)
    write_files({name: template % "uno", "text": "a reference"})
    assert evaluate(model) == "uno"
    write_files({name: template % "uno", "code/unrelated.json": "{}", "text": "new"})
    assert evaluate(model) == "uno"
    assert count_calls() == 2

    write_files({name: template % "cuatro"})
    with pytest.raises(
        InputError, match=rf"{Path(name).name}', which the system reads, changed.*overwrite=True"
    ):
        evaluate(model)
    assert evaluate(model, overwrite=True) == evaluate(model) == "cuatro"
    assert count_calls() == 4


@pytest.mark.parametrize("name", ["'runs/' + 'be' + 'st/model.safetensors'", "HERE.parent / 'runs' / 'best'"])
def test_weights_that_native_code_opens_are_dependencies(name):
    setup = f"""from safetensors import safe_open
def load(path):
    return safe_open(os.path.join(path, "model.safetensors") if os.path.isdir(path) else path, "numpy")
WORD = load({name}).metadata()["word"]"""
    from safetensors.numpy import save_file

    write_system("WORD", setup)
    Path("runs/best").mkdir(parents=True)
    save_file({}, "runs/best/model.safetensors", {"word": "uno"})
    assert evaluate(FUNCTION) == "uno"
    save_file({}, "runs/best/model.safetensors", {"word": "dos"})
    with pytest.raises(InputError, match=r"model\.safetensors"):
        evaluate(FUNCTION)


def test_files_of_a_script_that_a_function_runs_are_dependencies():
    write_system("subprocess.check_output('sh tool/run.sh', shell=True, text=True)")
    write_files({"tool/run.sh": "cat tool/word.txt", "tool/word.txt": "uno"})
    assert evaluate(FUNCTION) == "uno"
    write_files({"tool/word.txt": "dos"})
    with pytest.raises(InputError, match=r"word\.txt"):
        evaluate(FUNCTION)


def test_new_optional_file_and_changed_variable_raise(model, monkeypatch):
    setup = "try: OVERRIDE = open('override.json').read()\nexcept OSError: OVERRIDE = ''"
    write_system("os.environ.get('MY_PROMPT', 'uno') + OVERRIDE + os.environ['MY_API_KEY'][:0]", setup)
    monkeypatch.setenv("MY_API_KEY", "first")
    assert evaluate(model) == "uno"
    monkeypatch.setenv("MY_API_KEY", "rotated")
    assert evaluate(model) == "uno"
    monkeypatch.setenv("MY_PROMPT", "dos")
    write_files({"override.json": "{}"})
    with pytest.raises(InputError, match=r"'\$MY_PROMPT', 'override\.json'"):
        evaluate(model)


def test_variable_raises_if_it_selects_a_file_and_warns_otherwise(model, monkeypatch, caplog):
    write_system("Path('conf', os.environ['VARIANT'] + '.txt').read_text() + os.getenv('PAUSE', '')[:0]")
    write_files({"conf/small.txt": "uno", "conf/large.txt": "dos"})
    monkeypatch.setenv("VARIANT", "small")
    evaluate(model)
    monkeypatch.setenv("PAUSE", "1")
    assert evaluate(model) == "uno"
    assert "reads $PAUSE, which has changed" in caplog.text
    monkeypatch.setenv("VARIANT", "large")
    with pytest.raises(InputError, match=r"\$VARIANT"):
        evaluate(model)


@pytest.mark.parametrize("limit", [None, 1])
def test_variable_that_changes_the_transcripts_raises_under_any_name(model, monkeypatch, limit):
    write_system("os.environ['FLAVOR']")
    monkeypatch.setenv("FLAVOR", "uno")
    evaluate(model, limit=limit)
    monkeypatch.setenv("FLAVOR", "dos")
    with pytest.raises(InputError, match=r"\$FLAVOR.*overwrite=True"):
        evaluate(model)
    monkeypatch.setenv("FLAVOR", "uno")
    assert evaluate(model) == "uno"


def test_logs_caches_and_credentials_do_not_block_resuming(model):
    setup = """import sqlite3, tempfile
def work():
    cache = json.loads(Path("cache.json").read_text())
    Path("cache.tmp").write_text(json.dumps([*cache, 1]))
    os.replace("cache.tmp", "cache.json")
    with sqlite3.connect("cache.db") as database:
        database.execute("create table if not exists calls (n)")
        database.execute("insert into calls values (1)")
    subprocess.run("date +%N > scratch.out", shell=True)
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).read_text()
    return Path("scratch.out").read_text() + Path(".env").read_text() + Path("api_key.txt").read_text()
"""
    write_system("work() and 'uno'", setup)
    write_files({"cache.json": "[]", ".env": "API_KEY=first\nSIZE=1", "api_key.txt": "first"})
    evaluate(model, limit=1)
    write_files({".env": "API_KEY=rotated\nSIZE=1", "api_key.txt": "rotated"})
    evaluate(model)
    write_files({"cache.json": "[]", "scratch.out": ""})
    assert evaluate(model) == "uno"
    assert count_calls() == 2
    write_files({".env": "API_KEY=rotated\nSIZE=2"})
    with pytest.raises(InputError, match=r"'\.env', which"):
        evaluate(model)


def test_moved_project_resumes_and_its_log_has_no_absolute_path(model, tmp_path, monkeypatch):
    write_system("(HERE / 'word.txt').read_text()")
    write_files({"code/word.txt": "uno"})
    evaluate(model)
    assert str(tmp_path) not in next(Path("out").glob("*/dependencies.jsonl")).read_text()
    shutil.copytree(tmp_path / "project", tmp_path / "moved")
    monkeypatch.chdir(tmp_path / "moved")
    shutil.rmtree(tmp_path / "project")
    assert evaluate(model) == "uno"
    assert count_calls() == 2


def test_callable_with_a_revision_raises_after_its_file_changed():
    def transcribe(samples, language):
        return Path("word.txt").read_text()

    write_files({"word.txt": "uno"})
    assert evaluate(transcribe, revision="1") == evaluate(transcribe, revision="1") == "uno"
    write_files({"word.txt": "dos"})
    with pytest.raises(InputError, match=r"word\.txt"):
        evaluate(transcribe, revision="1")


@pytest.mark.parametrize("line", ["cat code/word.txt", "sh code/run.sh"])
def test_untraced_command_depends_on_named_and_neighbouring_files(line, monkeypatch, caplog):
    monkeypatch.setattr("asr_atlas.systems.dependencies.command_tracer.is_strace_usable", lambda: False)
    write_files({"code/run.sh": 'cat "$(dirname "$0")/word.txt"', "code/word.txt": "uno"})
    assert evaluate(f"command:{line}") == "uno"
    assert "cannot be traced" in caplog.text
    write_files({"code/word.txt": "dos"})
    with pytest.raises(InputError, match=r"word\.txt"):
        evaluate(f"command:{line}")


def test_changed_translator_file_needs_only_a_new_translation():
    write_system("'uno'")
    write_files({"glossary.txt": "one"})
    options = {"translate": "command:cat glossary.txt", "translate_to": "es"}
    assert evaluate(FUNCTION, **options) == "one"
    write_files({"glossary.txt": "eins"})
    with pytest.raises(InputError, match=r"glossary\.txt', which the translator reads.*translate_again=True"):
        evaluate(FUNCTION, **options)
    assert evaluate(FUNCTION, translate_again=True, **options) == evaluate(FUNCTION, **options) == "eins"
    assert count_calls() == 2


@pytest.mark.parametrize("is_changed", [False, True])
def test_run_without_a_log_resumes_only_if_its_files_are_older(model, is_changed):
    write_system("Path('word.txt').read_text()")
    write_files({"word.txt": "uno"})
    evaluate(model)
    (record_path,) = Path("out").glob("*/run.json")
    record_path.with_name("dependencies.jsonl").unlink()
    started = datetime.now(UTC) - timedelta(hours=1 if is_changed else 0)
    changes = {"started": started.isoformat(timespec="seconds"), "revision": "of other files"}
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | changes))
    if is_changed:
        with pytest.raises(InputError, match=r"'word\.txt' changed after that run started"):
            evaluate(model)
    else:
        assert evaluate(model) == evaluate(model) == "uno"
        # One call has found the files.
        assert count_calls() == 3
