"""One file gives the same references and error rates in `eval` and in `score`."""

import csv
import json

import pytest
from support.recordings import make_waveform

from asr_atlas.audio.encoding import encode
from asr_atlas.cli.main import main

PREDICTION = "uno dos tres"
REFERENCES = ["uno dos tres", "uno dos cuatro", "uno dos tres cinco seis"]
DECOYS = ["siete", "ocho", "nueve"]


def run_both_commands(directory, capsys, columns, options):
    """Return the references that `eval` stored, its scores and those of `score`, for these `columns`."""
    columns = {"audio": [f"{index}.wav" for index in range(3)], "prediction": [PREDICTION] * 3, **columns}
    for index in range(3):
        (directory / f"{index}.wav").write_bytes(encode(make_waveform(0.2, index), "wav"))
    manifest, system, output_directory = directory / "clips.csv", directory / "system.py", directory / "out"
    with manifest.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    system.write_text(f"def transcribe(samples, language):\n    return {PREDICTION!r}\n")
    arguments = ["--model", f"python:{system}:transcribe", "--out", str(output_directory)]
    assert main(["eval", "--dataset", str(manifest), *arguments, *options]) == 0
    (transcripts,) = output_directory.glob("*/transcripts.jsonl")
    lines = sorted(map(json.loads, transcripts.read_text().splitlines()), key=lambda line: line["id"])
    (evaluated,) = json.loads((output_directory / "scores.json").read_text())["systems"]
    capsys.readouterr()
    assert main(["score", str(manifest), "--json", *options]) == 0
    return [line["reference"] for line in lines], evaluated, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    ("columns", "options", "clip_count", "wer"),
    [
        ({"text": DECOYS, "reference": REFERENCES}, [], 3, 3 / 11),
        ({"transcription": DECOYS, "raw_transcription": REFERENCES}, [], 3, 3 / 11),
        ({"ground_truth": REFERENCES, "dataset": ["a", "a", "b"]}, [], 3, None),
        ({"text": DECOYS, "dicho": REFERENCES}, ["--text-column", "dicho"], 3, 3 / 11),
        ({"text": DECOYS, "dicho": REFERENCES}, ["--reference-column", "dicho"], 3, 3 / 11),
        ({"ref1": REFERENCES, "ref2": ["", PREDICTION, ""]}, [], 3, 2 / 11),
        ({"text": REFERENCES, "language": ["es", "Spanish", "eu"]}, [], 2, 1 / 6),
    ],
)
def test_eval_and_score_agree_on_one_file(tmp_path, capsys, columns, options, clip_count, wer):
    references, evaluated, scored = run_both_commands(
        tmp_path, capsys, columns, ["--language", "es", *options]
    )
    assert references == REFERENCES[:clip_count]
    assert (scored["wer"], scored["cer"]) == (evaluated["wer"], evaluated["cer"])
    assert wer is None or scored["wer"] == pytest.approx(wer)


def test_score_reports_the_clips_that_a_language_option_excludes_or_keeps(tmp_path, capsys):
    path = tmp_path / "pairs.csv"
    for first_language, message in (("es", "1 of 2 clips are in 'eu' and are left out"), ("", "scored too")):
        path.write_text(f"reference,prediction,language\nuno,uno,{first_language}\nbat,bi,eu\n")
        assert main(["score", str(path), "--language", "es", "--json"]) == 0
        output = capsys.readouterr()
        assert message in output.err
        assert set(json.loads(output.out)["languages"]) == ({"es"} if first_language else {"es", "eu"})


def test_score_reads_a_named_encoding(tmp_path, capsys):
    (tmp_path / "ref.txt").write_bytes("u1 şu ılık çay\n".encode("cp857"))
    (tmp_path / "hyp.txt").write_text("u1 şu ılık çay\n", encoding="utf-8")
    arguments = [str(tmp_path / "hyp.txt"), "--references", str(tmp_path / "ref.txt"), "--language", "tr"]
    assert main(["score", *arguments, "--encoding", "cp857", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["wer"] == 0


@pytest.mark.parametrize("command", ["score", "compare"])
def test_a_repeated_prediction_column_gives_several_systems(tmp_path, capsys, command):
    (tmp_path / "wide.csv").write_text("text,small,large\nuno dos,uno,uno dos\n")
    columns = ["--prediction-column", "small", "--prediction-column", "large"]
    assert main([command, str(tmp_path / "wide.csv"), "--language", "es", "--json", *columns]) == 0
    systems = json.loads(capsys.readouterr().out)["systems"]
    assert {system["name"]: system["wer"] for system in systems} == {"small": 0.5, "large": 0}


def test_a_repeated_reference_column_is_rejected(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["score", "pairs.csv", "--reference-column", "a", "--reference-column", "b"])
    assert "takes one value, but got 'a' and 'b'" in capsys.readouterr().err
