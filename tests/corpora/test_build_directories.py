"""A build protects the user's files, and is never read or kept when it is stale or corrupt."""

import os
import shutil
import time

import pyarrow.parquet as pq
import pytest
from support.corpus_layouts import encode_tone, write_files
from support.directories import read_tree, remove_manifest
from support.interruptions import iterate_interruptions

from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.cli.main import main
from asr_atlas.corpora import build_output
from asr_atlas.utils.errors import InputError

needs_espeak = pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")

SHARD = "data/es/test-00000.parquet"
AUDIO = {"a.wav": encode_tone(1), "b.wav": encode_tone(2)}
LAYOUTS = {
    "manifest": AUDIO | {"metadata.csv": "audio,text\na.wav,uno\nb.wav,dos\n"},
    "table": AUDIO | {"clips.csv": "audio,text\na.wav,uno\nb.wav,dos\n"},
    "pairs": AUDIO | {"a.txt": "uno", "b.txt": "dos"},
}


def run_command(source, output, *options, command="build"):
    return main(["dataset", command, str(source), "--out", str(output), "--language", "es", *options])


def read_texts(source):
    return [clip.text for clip in select([source], DataOptions(language="es"))[0].clips]


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "source", LAYOUTS["manifest"])


@pytest.fixture
def output(source, tmp_path):
    assert run_command(source, tmp_path / "out") == 0
    return tmp_path / "out"


def invert_byte(path, offset):
    content, status = bytearray(path.read_bytes()), path.stat()
    content[offset] ^= 0xFF
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def test_repair_keeps_notes_and_replaces_an_edited_card_only_with_overwrite(source, output, capsys):
    write_files(output, {"data/notes.txt": "user", "README.md": "user"})
    assert run_command(source, output) == 0
    (output / SHARD).unlink()
    before = read_tree(output)
    assert run_command(source, output) == 2
    assert "'README.md' (edited since" in capsys.readouterr().err
    assert read_tree(output) == before
    assert run_command(source, output, "--overwrite") == 0
    assert ((output / "data/notes.txt").read_text(), read_texts(output)) == ("user", ["uno", "dos"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda shard: shard.unlink(),
        lambda shard: shard.write_bytes(b""),
        lambda shard: shard.write_bytes(shard.read_bytes()[:-9]),
        lambda shard: invert_byte(shard, shard.read_bytes().index(b"RIFF") + 100),
        lambda shard: invert_byte(shard, -50),
    ],
    ids=["missing", "empty", "truncated", "audio", "footer"],
)
def test_corrupt_shard_is_rejected_and_a_repeat_repairs_it(source, output, tmp_path, monkeypatch, damage):
    monkeypatch.setattr(build_output, "_MIN_CACHED_BYTES", 0)
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "cache"))
    expected = read_tree(output)
    assert read_texts(output) == ["uno", "dos"]
    damage(output / SHARD)
    with pytest.raises(InputError, match=SHARD):
        read_texts(output)
    assert run_command(source, output) == 0
    assert read_tree(output) == expected


def test_shard_that_the_user_rewrote_needs_overwrite(source, output):
    pq.write_table(pq.read_table(output / SHARD).slice(1), output / SHARD)
    assert run_command(source, output) == 2
    assert run_command(source, output, "--overwrite") == 0
    assert read_texts(output) == ["uno", "dos"]


def test_build_without_manifest_is_repaired_and_replaced(source, output):
    remove_manifest(output)
    (output / SHARD).write_bytes(b"PAR1")
    assert run_command(source, output) == 0
    assert read_texts(output) == ["uno", "dos"]
    remove_manifest(output)
    assert main(["dataset", "build", "demo", "--language", "eu", "--out", str(output), "--overwrite"]) == 0
    assert [path.name for path in (output / "data").iterdir()] == ["eu"]


@pytest.mark.parametrize(
    ("layout", "changes", "expected"),
    [
        ("manifest", {"metadata.csv": "audio,text\na.wav,una\nb.wav,dos\n"}, ["una", "dos"]),
        ("manifest", {"b.wav": encode_tone(3)}, ["uno", "dos"]),
        ("table", {"clips.csv": "audio,text\na.wav,uno\n"}, ["uno"]),
        ("pairs", {"a.txt": "una"}, ["una", "dos"]),
        ("pairs", {"c.wav": encode_tone(3), "c.txt": "tres"}, ["uno", "dos", "tres"]),
        ("pairs", {"b.wav": None, "b.txt": None}, ["uno"]),
    ],
)
def test_build_beside_a_changed_source_is_rejected_until_it_is_repeated(tmp_path, layout, changes, expected):
    assert run_command(write_files(tmp_path, LAYOUTS[layout]), tmp_path) == 0
    for name, content in changes.items():
        if content is None:
            (tmp_path / name).unlink()
        else:
            write_files(tmp_path, {name: content})
    with pytest.raises(InputError, match=r"out of date.*dataset build"):
        read_texts(tmp_path)
    assert run_command(tmp_path, tmp_path) == 0
    assert read_texts(tmp_path) == expected


@pytest.mark.parametrize("layout", LAYOUTS)
def test_build_beside_its_source_survives_a_copy_and_unrelated_files(tmp_path, layout):
    first = write_files(tmp_path / "first", LAYOUTS[layout])
    assert run_command(first, first) == run_command(first, first) == 0
    write_files(first, {"notes.txt": "user", "scores.json": "{}", "results/table.csv": "a,b"})
    assert read_texts(shutil.copytree(first, tmp_path / "copy", copy_function=shutil.copyfile)) == [
        "uno",
        "dos",
    ]


def test_build_without_manifest_is_rejected_beside_a_newer_source(source):
    assert run_command(source, source) == 0
    remove_manifest(source)
    assert read_texts(source) == ["uno", "dos"]
    os.utime(source / "metadata.csv", (time.time() + 60,) * 2)
    with pytest.raises(InputError, match=r"out of date: 'metadata\.csv'"):
        read_texts(source)


def test_build_in_a_subdirectory_does_not_hide_the_source(tmp_path):
    assert run_command(write_files(tmp_path, LAYOUTS["pairs"]), tmp_path / "built") == 0
    (tmp_path / "a.txt").write_text("una")
    assert read_texts(tmp_path) == ["una", "dos"]


@pytest.mark.parametrize(
    ("command", "options"), [("build", ["--limit", "1"]), ("references", []), ("split", ["--folds", "1/0/1"])]
)
def test_input_is_never_replaced(output, capsys, command, options):
    before = read_tree(output)
    assert run_command(output, output, "--overwrite", *options, command=command) == 2
    assert "an input of this command" in capsys.readouterr().err
    assert read_tree(output) == before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "name", "options"),
    [
        ("build", "data/es/test-extra.parquet", []),
        ("references", "references.trn", []),
        ("split", "README.md", ["--folds", "1/0/1"]),
        pytest.param("synthesize", "README.md", [], marks=needs_espeak),
        ("review", "README.md", ["--export"]),
        ("stats", "stats.md", ["--skip", "entities", "--skip", "prosody"]),
    ],
)
def test_foreign_file_needs_overwrite(source, tmp_path, capsys, command, name, options):
    output = write_files(tmp_path / "out", {name: "user"})
    assert run_command(source, output, *options, command=command) == 2
    assert name in capsys.readouterr().err
    assert [path.name for path in output.iterdir()] == [name.partition("/")[0]]
    assert run_command(source, output, *options, "--overwrite", command=command) == 0
    assert run_command(source, output, *options, command=command) == 0
    assert b"user" not in read_tree(output).values()


def test_review_does_not_truncate_a_foreign_log(source, tmp_path):
    output = write_files(tmp_path / "out", {"review.log": "user"})
    assert run_command(source, output, "--export", command="review") == 2
    assert (output / "review.log").read_text() == "user"


@pytest.mark.slow
@pytest.mark.parametrize("is_legacy", [False, True])
def test_interrupted_replacement_is_never_read_in_part_and_can_be_repeated(source, tmp_path, is_legacy):
    other = write_files(tmp_path / "other", AUDIO | {"a.txt": "una", "b.txt": "tres"})
    for step, interruption in iterate_interruptions(tmp_path):
        output = tmp_path / str(step) / "out"
        assert run_command(source, output) == 0
        if is_legacy:
            remove_manifest(output)
        with interruption:
            run_command(other, output, "--overwrite")
        if "unfinished-build" in (output / "README.md").read_text() and not (output / "atlas.json").exists():
            with pytest.raises(InputError, match="has not finished"):
                read_texts(output)
        elif (output / "atlas.json").exists():
            assert read_texts(output) in (["uno", "dos"], ["una", "tres"])
        # Either build may follow, and only one that replaces a whole dataset needs the option.
        assert run_command(other, output, *(["--overwrite"] if (output / "atlas.json").exists() else [])) == 0
        assert read_texts(output) == ["una", "tres"]
    assert step > 5
