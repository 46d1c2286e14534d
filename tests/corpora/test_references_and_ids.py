"""References that are paths or lists, and generated ids and recording names."""

import pytest
from support.manifests import FORMATS, load_directory, load_rows, write_ramp

from asr_atlas import InputError
from asr_atlas.cli.main import main

TEXTS = ["The parcel arrived.", "Leave the keys."]


@pytest.fixture
def directory(tmp_path, monkeypatch):
    (tmp_path / "texts").mkdir()
    for name, text in zip("ab", TEXTS, strict=True):
        write_ramp(tmp_path / f"{name}.wav", 1)
        for path in (f"texts/{name}.txt", f"texts/{name}.lab", f"take {name}.txt"):
            (tmp_path / path).write_text(f"{text}\n")
    # A `datasets` object has no directory of its own.
    monkeypatch.chdir(tmp_path)
    return tmp_path


def build_rows(cells, name="text", **columns):
    return [{"audio": f"{stem}.wav", name: cell, **columns} for stem, cell in zip("ab", cells, strict=False)]


@pytest.mark.parametrize("dataset_format", FORMATS)
@pytest.mark.parametrize("template", ["texts/{}.txt", "texts\\{}.LAB", "take {}.txt"])
@pytest.mark.parametrize("name", ["text", "transcript_path"])
def test_paths_in_the_text_column_are_read(directory, dataset_format, template, name):
    rows = build_rows(map(template.format, "ab"), name)
    assert [clip.text for clip in load_rows(directory, rows, dataset_format)] == TEXTS


def test_column_may_mix_paths_and_texts(directory):
    assert [clip.text for clip in load_rows(directory, build_rows([TEXTS[0], "texts/b.txt"]))] == TEXTS


def test_sentence_that_ends_in_a_file_name_is_text(directory):
    texts = ["Open readme.txt", "Save it as data.json"]
    assert [clip.text for clip in load_rows(directory, build_rows(texts))] == texts


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["texts/a.txt", "texts/c.txt"], r"line 3, column 'text': transcript file not found: 'texts/c\.txt'"),
        (["a.srt", "b.srt"], "line 2, column 'text': 'a.srt' names a file that is not plain text"),
        (['[["a", "the"], ["parcel"]]'], "list of lists"),
    ],
)
def test_unusable_reference_is_rejected(directory, cells, message):
    with pytest.raises(InputError, match=message):
        load_rows(directory, build_rows(cells))


def test_one_transcript_file_for_several_spans_is_rejected(directory):
    rows = [
        {"audio": "a.wav", "start": start, "end": start + 0.5, "text": "texts/a.txt"} for start in (0, 0.5)
    ]
    with pytest.raises(InputError, match="also the transcript of another span"):
        load_rows(directory, rows)


def test_lists_and_numbered_columns_are_alternatives(directory):
    (listed,) = load_rows(directory, build_rows([TEXTS]), "jsonl")
    (numbered,) = load_rows(directory, build_rows(TEXTS[:1], "ref1", ref2=TEXTS[1]))
    assert [listed.text, *listed.alternatives] == [numbered.text, *numbered.alternatives] == TEXTS


def test_encoding_and_reference_column_options_apply_to_a_build(directory):
    text = "Bună ziua, ţară"
    (directory / "list.csv").write_text(f'audio,spus\na.wav,"{text}"\nb.wav,texts/b.txt\n', encoding="cp1250")
    (directory / "texts" / "b.txt").write_text("ş", encoding="cp1250")
    arguments = "dataset build list.csv --language ro --out built --encoding cp1250 --reference-column spus"
    assert main(arguments.split()) == 0
    assert [clip.text for clip in load_directory(directory / "built", languages=("ro",))] == [text, "ş"]


@pytest.mark.parametrize("dataset_format", FORMATS)
def test_repeated_sentence_ids_are_replaced_by_file_names(directory, dataset_format):
    clips = load_rows(directory, build_rows([TEXTS[0]] * 2, id=12), dataset_format)
    assert [(clip.id, clip.extra) for clip in clips] == [("a", {"id": "12"}), ("b", {"id": "12"})]


def test_repeated_ids_are_rejected_if_chosen_or_on_the_same_audio(directory):
    rows = build_rows(TEXTS, id=12)
    with pytest.raises(InputError, match="duplicate id '12'"):
        load_rows(directory, rows, columns={"id": "id"})
    with pytest.raises(InputError, match="duplicate id '12'"):
        load_rows(directory, rows[:1] * 2)


@pytest.mark.parametrize("dataset_format", FORMATS)
def test_generated_names_hold_no_absolute_path(tmp_path, dataset_format):
    paths = [tmp_path / "private" / day / "talk.wav" for day in ("monday", "tuesday")]
    for path in paths:
        write_ramp(path, 2)
    rows = [{"audio": str(path), "start": 0.5, "end": 1.5, "text": TEXTS[0]} for path in paths]
    clips = load_rows(tmp_path, rows, dataset_format)
    assert [clip.id for clip in clips] == ["monday/talk.wav@0.500", "tuesday/talk.wav@0.500"]
    assert clips[0].recording != clips[1].recording
    assert all(clip.recording.startswith("talk.wav ") and "/" not in clip.recording for clip in clips)
    # A recording has the same name in every manifest, so that leaks between manifests are found.
    assert load_rows(tmp_path, rows[1:], dataset_format)[0].recording == clips[1].recording
