"""A run with a translator keeps the recognizer's text, even if translation fails."""

import json
from dataclasses import replace

import pytest
from support.runs import FakeSystem, make_corpus, make_sentence

from asr_atlas import InputError, evaluate_model
from asr_atlas.hub.public_run import PublicRun
from asr_atlas.runs.stored_run import load_runs
from asr_atlas.utils.errors import RunError

CLIP_COUNT = 6
RECOGNIZED = [make_sentence(number) for number in range(CLIP_COUNT)]


@pytest.fixture
def fake():
    return FakeSystem()


@pytest.fixture
def run(tmp_path, fake, monkeypatch):
    monkeypatch.chdir(tmp_path)
    corpus = make_corpus(tmp_path / "corpus", CLIP_COUNT)

    def evaluate(translate, **options):
        """`translate` is a shell script or a function. Return the stored lines."""
        plan = fake.build_plan()
        if isinstance(translate, str):
            (tmp_path / "translate.sh").write_text(translate)
            options["translate"] = "command:sh translate.sh {source}"
        else:
            plan = replace(plan, load_translator=lambda: translate)
        evaluate_model(plan, corpus, out="out", progress=False, **options)
        return read_stored_lines(tmp_path)

    return evaluate


def read_stored_lines(directory):
    (path,) = directory.glob("out/*/transcripts.jsonl")
    return [json.loads(line) for line in path.read_text().splitlines()]


def get_column(lines, name):
    return [line[name] for line in lines]


def test_translator_receives_the_language_and_both_texts_are_stored(run):
    lines = run('echo "$1: $(cat)"')
    assert get_column(lines, "untranslated") == RECOGNIZED
    assert get_column(lines, "prediction") == [
        f"{line['language']}: {line['untranslated']}" for line in lines
    ]
    assert all(line["seconds"] > line["translation_seconds"] > 0 for line in lines)


def test_silence_is_not_translated(run, fake):
    fake.predict = lambda number: " "
    assert get_column(run("echo hallucination"), "prediction") == [""] * CLIP_COUNT


def test_failed_translation_is_retried_without_the_recognizer(run, fake, tmp_path):
    script = "test -e ready || exit 0; tr a-z A-Z"
    for _ in range(2):
        with pytest.raises(RunError, match="translator returned nothing"):
            run(script)
        failed = read_stored_lines(tmp_path)
        assert get_column(failed, "prediction") == [None] * CLIP_COUNT
        assert get_column(failed, "untranslated") == RECOGNIZED
        assert "translator returned nothing" in failed[0]["error"]
    (tmp_path / "ready").touch()
    lines = run(script)
    assert get_column(lines, "prediction") == [text.upper() for text in RECOGNIZED]
    assert fake.transcribed_numbers == list(range(CLIP_COUNT))
    recognition_seconds = [line["seconds"] - line["translation_seconds"] for line in lines]
    assert recognition_seconds == pytest.approx(get_column(failed, "seconds"))


def test_interrupt_while_translating_loses_no_transcript(run, fake):
    def interrupt(text, language):
        raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            run(interrupt)
    lines = run(lambda text, language: text.upper())
    assert get_column(lines, "prediction") == [text.upper() for text in RECOGNIZED]
    assert fake.transcribed_numbers == list(range(CLIP_COUNT))


@pytest.mark.parametrize("edited", ["translate.sh", "weights.bin"])
def test_changed_translator_replaces_only_the_translations(run, fake, tmp_path, edited):
    (tmp_path / "weights.bin").write_text("old")
    run("cat weights.bin")
    script = "echo new" if edited == "translate.sh" else "cat weights.bin"
    (tmp_path / "weights.bin").write_text("new")
    with pytest.raises(InputError, match="translate_again=True"):
        run(script)
    assert get_column(run(script, translate_again=True), "prediction") == ["new"] * CLIP_COUNT
    assert get_column(run(script), "untranslated") == RECOGNIZED
    assert fake.transcribed_numbers == list(range(CLIP_COUNT))


def test_renamed_clip_is_not_translated_twice(run, fake, tmp_path):
    run(lambda text, language: f"<{text}>")
    manifest = tmp_path / "corpus" / "manifest.jsonl"
    manifest.write_text(manifest.read_text().replace("0.wav", "renamed.wav"))
    manifest.with_name("0.wav").rename(manifest.with_name("renamed.wav"))
    assert run(lambda text, language: f"<{text}>")[0]["prediction"] == f"<{RECOGNIZED[0]}>"
    assert fake.transcribed_numbers == list(range(CLIP_COUNT))


def test_counts_only_copy_contains_neither_text(run, tmp_path):
    run("echo hola")
    (stored,) = load_runs("out")
    (tmp_path / "public").mkdir()
    PublicRun(stored).write(tmp_path / "public", with_text=False)
    (public,) = load_runs(tmp_path / "public")
    assert not list(public.directory.glob("*.jsonl"))
    published = json.dumps([public.record, dict(public.load_counts().columns)])
    assert not any(text in published for text in RECOGNIZED)
