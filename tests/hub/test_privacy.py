"""Private data is planted in the inputs, and searched for in every byte of each report and dry run."""

import csv
import json
import re
import shutil
from pathlib import Path

import openpyxl
import pyarrow.parquet as pq
import pytest
import soundfile
from support.published import build_system_plan, decode_file, write_manifest

from asr_atlas.api.evaluation import evaluate_model
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.cli.main import main
from asr_atlas.results.runs import score_runs
from asr_atlas.runs.stored_run import load_runs

CLOSED_TEXT, CLOSED_ID, HIDDEN_CELL, DIRECTORY = "sardinha escondida", "sigiloso", "ocultisimo", "privadodir"
KEY = "sk-proj-4bC9dE2fG7hI1jK3lM5n"
NAMES = ["María Zubeldia", "Xoán Quintela", "Uxue Iparragirre"]
NAME_WORDS = ["maría", "maria", "zubeldia", "xoán", "xoan", "quintela", "uxue", "iparragirre"]

SECRETS = [*NAME_WORDS, *CLOSED_TEXT.split(), CLOSED_ID, HIDDEN_CELL, DIRECTORY, KEY]

pytestmark = [pytest.mark.usefixtures("hub"), pytest.mark.slow]


def run_command(*arguments):
    return main(list(map(str, arguments)))


def read_all_text(path):
    """Return the names and contents of the files at or below `path`, in lower case."""
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    assert files
    return "\n".join(f"{file.relative_to(path)} {decode_file(file.read_bytes())}" for file in files).lower()


def find_leaks(path, secrets=SECRETS):
    text = read_all_text(path)
    return [secret for secret in secrets if secret.lower() in text]


def publish_dataset(source, output_directory, *options):
    arguments = ["--language", "es", "--org", "org", "--name", "set", "--dry-run", output_directory, *options]
    return run_command("publish", "dataset", source, *arguments)


def read_rows(output_directory):
    return [
        row for path in sorted(output_directory.rglob("*.parquet")) for row in pq.read_table(path).to_pylist()
    ]


def write_named_manifest(directory, clips=12, **columns):
    def get_id(number):
        return f"{NAMES[number % 3].split()[1].lower()}_{number}"

    return write_manifest(directory, clips, **{"id": get_id, "speaker": lambda n: NAMES[n % 3], **columns})


@pytest.fixture(scope="module")
def workbook(tmp_path_factory):
    """Twelve open clips and three closed ones, with something private in every column."""
    directory = tmp_path_factory.mktemp("planted") / DIRECTORY
    directory.mkdir()
    spreadsheet = openpyxl.Workbook()
    sheet = spreadsheet.active
    sheet.append(["audio", "text", "speaker", "recording", "Sharing", "origin", "notes", "diagnosis"])
    for number in range(15):
        name, is_closed = NAMES[number % 3], number >= 12
        path = directory / f"{CLOSED_ID if is_closed else name.replace(' ', '_')}_{number}.wav"
        with soundfile.SoundFile(path, "w", 16_000, 1) as file:
            file.comment = f"exported from {directory}/project.aup"
            file.write([0.1, -0.1] * (2000 + number))
        text = f"{CLOSED_TEXT} canta" if is_closed else f"uno dos nueve {name if number == 0 else 'diez'}"
        recording = CLOSED_ID if is_closed else f"{directory}/{name.split()[0]}.flac"
        notes = f"{name.split()[1]} again, sent with {KEY}"
        origin = f"C:\\Users\\ana\\{DIRECTORY}\\{number % 2}.wav"
        sheet.append(
            [str(path), text, name, recording, "Closed" if is_closed else "", origin, notes, HIDDEN_CELL]
        )
    sheet.column_dimensions["H"].hidden = True
    spreadsheet.save(directory / "calls.xlsx")
    return directory / "calls.xlsx"


@pytest.fixture(scope="module")
def runs(workbook, tmp_path_factory):
    """Two systems, whose records hold a path and a key as those of the first release do."""
    out = tmp_path_factory.mktemp("runs")
    plans = [
        build_system_plan(
            f"command:{workbook.parent}/asr --api-key {KEY}", extra_words=["bla"] * 40, revision=None
        ),
        build_system_plan(
            f"{workbook.parent}/best", revision="f" * 32, settings={"prompt": f"{workbook.parent}/p.txt"}
        ),
    ]
    evaluate_model(plans, workbook, out=out, language="es", by=["speaker"], progress=False)
    return out


def test_eval_report_has_no_private_data(runs):
    assert find_leaks(runs / "report.html") == []
    page = (runs / "report.html").read_text()
    assert "The text and ids of 3 closed clips (calls) are left out" in page
    assert "nueve" in page
    assert "speaker-3" in page


@pytest.mark.parametrize(
    "options",
    [
        ["--by", "speaker", "--by", "id", "--by", "recording", "--by", "origin", "--by", "notes"],
        ["--average-by", "speaker", "--average-by", "origin"],
        ["--average-by", "recording", "--normalizer", "none"],
    ],
)
def test_the_exported_report_has_nothing_private(runs, tmp_path, options):
    assert run_command("report", runs, "--out", tmp_path, "--figures", "svg", *options) == 0
    assert find_leaks(tmp_path) == []


def test_groups_keep_their_scores_and_can_be_mapped_back(runs, tmp_path, capsys):
    options = ["--figures", "svg", "--by", "speaker", "--list-pseudonyms"]
    assert run_command("report", runs, "--out", tmp_path, *options) == 0
    originals = dict(re.findall(r"^(speaker-\d) +(\w+ \w+)", capsys.readouterr().out, re.MULTILINE))
    with (tmp_path / "tables" / "groups.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["By"] == "speaker"][:3]
    groups = score_runs(load_runs(runs), by=["speaker"])["systems"][0]["slices"]["speaker"]
    expected = {name: group["word"]["errors"] for name, group in groups.items()}
    assert {originals[row["Group"]]: int(row["WER errors"]) for row in rows} == expected


def test_closed_text_is_included_on_request_with_a_notice(runs, tmp_path):
    page = tmp_path / "page.html"
    assert run_command("report", runs, "--out", page, "--with-closed-text") == 0
    assert find_leaks(page) == [*CLOSED_TEXT.split(), CLOSED_ID]
    assert "Do not share this report" in page.read_text()


def test_the_published_dataset_has_nothing_private(workbook, tmp_path, capsys):
    assert publish_dataset(workbook, tmp_path) == 0
    rows = read_rows(tmp_path)
    assert len({row["id"] for row in rows}) == 12
    assert len({row["speaker"] for row in rows}) == len({row["recording"] for row in rows}) == 3
    # A transcript is what was spoken, so it is the only field that keeps a name.
    assert rows[0]["text"] == "uno dos nueve María Zubeldia"
    assert find_leaks(tmp_path) == ["maría", "zubeldia"]
    assert read_all_text(tmp_path).count("zubeldia") == 1
    log = capsys.readouterr().err
    for expected in ("Left out 3 closed clips", "Replaced speakers' names in", "Erased the tags of 12"):
        assert expected in log


def test_published_counts_have_nothing_private(runs, tmp_path):
    assert run_command("publish", "results", runs, "--org", "org", "--dry-run", tmp_path) == 0
    assert find_leaks(tmp_path) == []


def test_published_transcripts_have_only_text_and_pair_with_the_original(runs, tmp_path):
    first, second = load_runs(runs)
    arguments = ["publish", "results", first.directory, "--org", "org", "--dry-run", tmp_path, "--with-text"]
    assert run_command(*arguments, "--public") == 2
    assert run_command(*arguments) == 0
    assert find_leaks(tmp_path) == ["maría", "zubeldia", *CLOSED_TEXT.split(), CLOSED_ID]
    assert read_all_text(tmp_path).count("zubeldia") == 1
    (published,) = load_runs(next(tmp_path.rglob("run.json")).parent)
    expected, actual = (score_runs([run, second])["comparison"]["pairs"][0] for run in (first, published))
    assert (actual["clips"], actual["difference"]) == (15, expected["difference"])


def test_a_published_model_has_no_path_or_key(tmp_path):
    (model := tmp_path / "model").mkdir()
    (model / "model.safetensors").write_bytes(b"weights")
    (model / "README.md").write_text(f"# Model\n\nFrom /home/ana/{DIRECTORY}/base, with `--api-key {KEY}`.\n")
    config = {"base_model_name_or_path": f"/data/{DIRECTORY}/base", "eos_token": "</s>", "r": 8}
    (model / "adapter_config.json").write_text(json.dumps(config))
    assert run_command("publish", "model", model, "--org", "org", "--dry-run", tmp_path / "dry") == 0
    published = tmp_path / "dry" / "models" / "org" / "model"
    assert find_leaks(published) == []
    assert (published / "model.safetensors").read_bytes() == b"weights"
    assert not (published / "model.safetensors").is_symlink()
    expected = config | {"base_model_name_or_path": ".../base"}
    assert json.loads((published / "adapter_config.json").read_text()) == expected
    assert json.loads((model / "adapter_config.json").read_text()) == config


def test_pseudonyms_are_stable_across_datasets_and_can_be_mapped_back(hub, tmp_path):
    for name, clip_count in (("small", 2), ("large", 12)):
        manifest = write_named_manifest(tmp_path / name, clip_count)
        assert publish_dataset(manifest, tmp_path / f"{name}-dry") == 0
    small, large = read_rows(tmp_path / "small-dry"), read_rows(tmp_path / "large-dry")
    assert small == large[:2]
    with (hub.home / "asr-atlas" / "pseudonyms.csv").open(encoding="utf-8") as file:
        originals = dict(csv.reader(file))
    assert [originals[row["speaker"]] for row in large[:3]] == NAMES
    assert originals[large[0]["id"]] == "zubeldia_0"
    assert publish_dataset(tmp_path / "large-dry/datasets/org/set", tmp_path / "again") == 0
    assert read_rows(tmp_path / "again") == large


def test_another_key_gives_other_pseudonyms(tmp_path, monkeypatch):
    manifest, speakers = write_named_manifest(tmp_path / "data", 1), set()
    for key in ("one", "two"):
        monkeypatch.setenv("ASR_ATLAS_PSEUDONYM_KEY", key)
        assert publish_dataset(manifest, tmp_path / key) == 0
        speakers.add(read_rows(tmp_path / key)[0]["speaker"])
    assert len(speakers) == 2


def test_a_speaker_leak_is_still_found_in_the_published_splits(tmp_path, capsys):
    manifest = write_named_manifest(tmp_path / "data", split=lambda n: "train" if n < 9 else "test")
    assert publish_dataset(manifest, tmp_path / "dry", "--split", "train", "--split", "test") == 0
    assert run_command("dataset", "split", tmp_path / "dry/datasets/org/set", "--check") == 1
    assert "speaker-" in capsys.readouterr().out


def test_runs_on_the_source_and_on_the_published_dataset_pair(tmp_path):
    manifest = write_named_manifest(tmp_path / "data", id="clip{}".format)
    assert publish_dataset(manifest, tmp_path / "dry") == 0
    for name, source in (("a", manifest), ("b", tmp_path / "dry/datasets/org/set")):
        evaluate_model(
            build_system_plan(f"org/{name}"), source, out=tmp_path / name, language="es", progress=False
        )
    (pair,) = score_runs([*load_runs(tmp_path / "a"), *load_runs(tmp_path / "b")])["comparison"]["pairs"]
    assert (pair["clips"], pair["difference"]) == (12, 0)


def test_speaker_names_are_kept_on_request(tmp_path):
    manifest = write_named_manifest(tmp_path / "data", 3, origin=lambda n: f"/home/ana/{DIRECTORY}/a.wav")
    assert publish_dataset(manifest, tmp_path / "dry", "--keep-speaker-names") == 0
    assert [row["speaker"] for row in read_rows(tmp_path / "dry")] == NAMES
    assert find_leaks(tmp_path / "dry", [DIRECTORY]) == []


def test_a_repository_is_not_named_after_a_speaker(tmp_path, capsys):
    manifest = write_named_manifest(tmp_path / "data", 3).rename(tmp_path / "data" / "maria_zubeldia.csv")
    arguments = [
        "publish",
        "dataset",
        manifest,
        "--language",
        "es",
        "--org",
        "org",
        "--dry-run",
        tmp_path / "dry",
    ]
    assert run_command(*arguments) == 2
    assert "holds a speaker's name" in capsys.readouterr().err
    assert run_command(*arguments, "--name", "calls") == 0
    assert find_leaks(tmp_path / "dry") == []


def test_a_manifest_without_file_names_is_restored_by_checksum(tmp_path):
    manifest = write_named_manifest(tmp_path / "data", 4, sharing=lambda n: "text only")
    assert publish_dataset(manifest, tmp_path / "dry") == 0
    assert find_leaks(tmp_path / "dry") == []
    archive = shutil.make_archive(tmp_path / "copy", "zip", manifest.parent)
    for copy in (manifest.parent, archive):
        selection, _ = select([tmp_path / "dry/datasets/org/set"], DataOptions(copy=[copy]))
        names = [Path(str(clip.audio)).stem for clip in selection.clips]
        assert names == ["zubeldia_0", "quintela_1", "iparragirre_2", "zubeldia_3"]


def write_closed_layout(root, layout):
    """Return a manifest of a closed corpus that only `layout` identifies."""
    text = {"text": lambda n: f"{CLOSED_TEXT} {n}"}
    if layout == "directory":
        return write_manifest(root / "PT_Children", 4, "test.csv", **text).parent
    if layout == "parent directory":
        return write_manifest(root / "ALERT-v2" / "part one" / "mine", 4, **text)
    if layout == "file stem":
        return write_manifest(root / "data", 4, "ProTV_test.csv", **text)
    if layout == "manifest directory":
        manifest, moved = write_manifest(root / "data", 4, **text), root / "camoes" / "lists" / "mine.csv"
        moved.parent.mkdir(parents=True)
        moved.write_text(manifest.read_text().replace("\nclip", f"\n{manifest.parent}/clip"))
        return moved
    column, value = layout.split("=")
    return write_manifest(root / "data", 4, **text, **{column: lambda n: value})


@pytest.mark.parametrize(
    "layout",
    [
        *("directory", "parent directory", "file stem", "manifest directory"),
        *("corpus=ALERT", "Dataset=PT Children", "Sharing=closed", "sharing=private"),
    ],
)
def test_closed_data_stays_closed_in_derived_datasets_and_reports(tmp_path, layout, capsys):
    source, language = write_closed_layout(tmp_path, layout), ["--language", "es"]
    assert run_command("dataset", "build", source, *language, "--out", tmp_path / "built") == 0
    assert (
        run_command("dataset", "split", source, *language, "--folds", "1/0/1", "--out", tmp_path / "folds")
        == 0
    )
    for dataset in (source, tmp_path / "built", tmp_path / "folds"):
        capsys.readouterr()
        assert publish_dataset(dataset, tmp_path / "dry") == 2
        assert "may not be redistributed, because" in capsys.readouterr().err
    assert not list((tmp_path / "dry").rglob("*.parquet"))
    evaluate_model(build_system_plan(), source, out=tmp_path / "out", language="es", progress=False)
    assert find_leaks(tmp_path / "out" / "report.html") == []


def test_unrelated_data_with_a_similar_name_is_published_with_sharing_open(tmp_path):
    manifest = write_manifest(tmp_path / "camoes-poems", 4, "test.csv", sharing=lambda n: "open")
    assert publish_dataset(manifest, tmp_path / "dry") == 0
    assert len(read_rows(tmp_path / "dry")) == 4


def test_marking_clips_as_closed_rewrites_the_report(tmp_path):
    for columns, expected in (({}, CLOSED_TEXT.split()), ({"sharing": lambda n: "closed"}, [])):
        manifest = write_manifest(tmp_path / "data", 4, text=lambda n: CLOSED_TEXT, **columns)
        evaluate_model(build_system_plan(), manifest, out=tmp_path / "out", language="es", progress=False)
        assert find_leaks(tmp_path / "out" / "report.html") == expected


def test_a_stored_build_that_claims_to_be_shareable_is_checked_again(repository, tmp_path):
    built = shutil.copytree(repository / "tests/stored/format-1/dataset", tmp_path / "built")
    assert publish_dataset(built, tmp_path / "open") == 0
    metadata = json.loads((built / "atlas.json").read_text())
    (built / "atlas.json").write_text(json.dumps(metadata | {"title": "PT_Children", "shareable": True}))
    assert publish_dataset(built, tmp_path / "closed") == 2
    assert not list((tmp_path / "closed").rglob("*.parquet"))
