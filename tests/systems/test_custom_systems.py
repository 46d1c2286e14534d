"""A user's function or command as a system, and as a translator."""

import shlex
import sys

import psutil
import pytest
from support.recordings import make_waveform
from support.runs import decode_clip_number, make_corpus, make_sentence

from asr_atlas.api.evaluation import evaluate_model
from asr_atlas.runs.stored_run import load_runs
from asr_atlas.systems.options import ModelOptions
from asr_atlas.systems.resolver import plan_system
from asr_atlas.utils.errors import InputError
from asr_atlas.utils.redaction import redact_model_name

WAVEFORM = make_waveform(0.5, 0)


@pytest.fixture
def write_command(tmp_path):
    def write_command(code, arguments=""):
        (script := tmp_path / "my script.py").write_text(f"import sys\n{code}", encoding="utf-8")
        return f"command:{shlex.quote(sys.executable)} -S -X utf8 {shlex.quote(str(script))} {arguments}"

    return write_command


def transcribe(model, language="pt-PT", **options):
    system = plan_system(model, ModelOptions(**options)).load()
    return system.transcribe([WAVEFORM], system.resolve_language(language).code)[0]


@pytest.mark.slow
def test_function_is_evaluated_like_any_model(tmp_path):
    def transcribe_perfectly(samples, language):
        return make_sentence(decode_clip_number(samples))

    evaluate_model(
        transcribe_perfectly, make_corpus(tmp_path / "data", 4), out=tmp_path / "out", progress=False
    )
    (run,) = load_runs(tmp_path / "out")
    assert run.record["model"].endswith("transcribe_perfectly")
    assert run.record["transcribed"] == 4
    assert run.record["languages"]["eu"]["code"] == "eu"


@pytest.mark.slow
def test_function_is_called_again_unless_it_has_the_stored_revision(tmp_path):
    manifest, predictions = make_corpus(tmp_path / "data", 1), [""]

    def count_errors(**options):
        scores = evaluate_model(lambda *_: predictions[0], manifest, out=tmp_path / "out", **options)
        return scores["systems"][0]["word"]["errors"]

    assert count_errors() > 0
    predictions[0] = make_sentence(0)
    assert count_errors() == 0
    assert count_errors(overwrite=True, revision="step-2") == 0
    predictions[0] = ""
    assert count_errors(revision="step-2") == 0
    with pytest.raises(InputError, match="revision was 'step-2'"):
        count_errors()


def test_function_file_is_imported_only_on_load_and_edits_change_the_revision(tmp_path):
    (tmp_path / "neighbour_of_mine.py").write_text("WORD = 'hola'")
    file = tmp_path / "my_recognizer.py"
    file.write_text("raise RuntimeError('no licence')")
    broken = plan_system(f"python:{file}:run", ModelOptions())
    with pytest.raises(InputError, match="no licence"):
        broken.load()
    file.write_text(
        "from neighbour_of_mine import WORD\ndef run(s, language): return f'{WORD} {len(s)} {language}'"
    )
    assert transcribe(f"python:{file}:run") == "hola 8000 pt-PT"
    assert plan_system(f"python:{file}:run", ModelOptions()).revision != broken.revision


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("python:json", "names no function"),
        ("python:absent_module:run", "neither a file nor"),
        ("python:absent/file.py:run", "neither a file nor"),
        ("python:json:absent", "absent"),
        ("python:json:loads", r"function of \(samples, language\)"),
        ("command:", "does not start with a program"),
        ("command:absent-program {audio}", "does not start with a program"),
        ("command:sh 'open", "cannot be split"),
        ("command:cat {audio} | wc", "without a shell"),
    ],
)
def test_invalid_function_or_command_raises(model, message):
    with pytest.raises(InputError, match=message):
        plan_system(model, ModelOptions()).load()


@pytest.mark.slow
@pytest.mark.parametrize("model", [lambda samples, language: "", "python:json:loads", "command:echo hola"])
def test_unusable_cuda_device_raises(model):
    with pytest.raises(InputError, match="device='cuda:99'` cannot be used"):
        plan_system(model, ModelOptions(device="cuda:99"))


def test_command_gets_a_file_or_standard_input_and_the_language(write_command):
    code = "import wave\nprint(wave.open({}).getnframes(), '\\n', *sys.argv[-2:], 'ș')"
    file_command = write_command(code.format("sys.argv[1]"), "{audio} {language} --tag={tag}")
    assert transcribe(file_command) == "8000 pt --tag=pt-PT ș"
    stdin_command = write_command(code.format("sys.stdin.buffer"), "{language} {}")
    assert transcribe(stdin_command, detect_language=True) == "8000 auto {} ș"


def test_failing_command_raises_and_edits_change_the_revision(write_command):
    before = plan_system(write_command("print('half')"), ModelOptions()).revision
    failing = write_command("print('half'); sys.exit('invalid input')")
    with pytest.raises(RuntimeError, match="status 1: invalid input"):
        transcribe(failing)
    assert plan_system(failing, ModelOptions()).revision != before


@pytest.mark.slow
def test_timeout_kills_the_command_and_its_children(tmp_path):
    (script := tmp_path / "hang.sh").write_text(f"sleep 60 &\necho $! > {tmp_path / 'child'}\nwait")
    with pytest.raises(TimeoutError, match="timeout of 1 s"):
        transcribe(f"command:sh {script}", timeout=1)
    child = int((tmp_path / "child").read_text())
    try:
        child = psutil.Process(child)
        psutil.wait_procs([child], timeout=0.5)
        assert child.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        pass


def test_weights_directory_on_the_command_line_is_part_of_the_revision(write_command, tmp_path):
    def compute_revision():
        command = write_command("", f"--model={tmp_path / 'model'} {'x' * 5000}")
        return plan_system(command, ModelOptions()).revision

    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "model.safetensors").write_text("first")
    before = compute_revision()
    (tmp_path / "model" / "log.txt").write_text("written by the command")
    assert compute_revision() == before
    (tmp_path / "model" / "model.safetensors").write_text("later")
    assert compute_revision() != before


def test_translation_command_is_recorded_and_its_input_is_not_interpreted(write_command):
    translator = write_command(
        "print(input().replace('食飽未', '吃飽了嗎'), *sys.argv[1:])", "{source} {target}"
    )
    plan = plan_system(lambda samples, language: "", ModelOptions(translate=translator))
    assert plan.load_translator()("食飽未 $(x); {target}", "nan-TW") == "吃飽了嗎 $(x); {target} nan-TW zh-TW"
    assert plan.metadata["output_language"] == plan.settings["translate"]["to"] == "zh-TW"
    assert plan.settings["translate"]["revision"]
    assert plan.variant == (f"translated by {redact_model_name(translator)}",)
