"""The output of `asr-atlas score` and `asr-atlas compare`."""

import csv
import io
import json
import shutil
import string
import subprocess
import sys

import pytest

from asr_atlas import score
from asr_atlas.tables.terminal import get_display_width

PAIRS = """id,reference,prediction,speaker,Región
1,Buenos días a todos,buenos días a todos,ana,norte
2,el gato come pescado,el pato come,ana,sur
3,muchas gracias,muchas muchas gracias,luis,sur
"""


@pytest.fixture
def pairs(tmp_path):
    (tmp_path / "pairs.csv").write_text(PAIRS, encoding="utf-8")
    return tmp_path / "pairs.csv"


def test_json_has_the_rates_at_the_top_and_equals_the_library(run_command, pairs):
    result = run_command("score", pairs, "--language", "es", "--json")
    rows = list(csv.DictReader(io.StringIO(PAIRS)))
    texts = [row["reference"] for row in rows], [row["prediction"] for row in rows]
    assert list(result)[:2] == ["wer", "cer"]
    assert result["wer"] == 3 / 10
    assert result["cer"] == score(*texts, language="es", unit="char").rate
    assert [result["word"][kind] for kind in ("substitutions", "deletions", "insertions")] == [1, 1, 1]


def test_two_speakers_give_no_interval(run_command, pairs):
    assert "not enough data" in run_command("score", pairs, "--language", "es")


def test_by_matches_a_column_name_case_insensitively(run_command, pairs):
    slices = run_command("score", pairs, "--language", "es", "--by", "región", "--json")["slices"]["Región"]
    assert (slices["norte"]["wer"], slices["sur"]["wer"]) == (0, 3 / 6)


def test_the_alignment_shows_the_counted_errors(run_command, pairs):
    assert run_command("score", pairs, "--language", "es", "--alignments", 1).splitlines()[:4] == [
        "2 (es): 2 errors in 4 words (S 1, D 1, I 0), WER 50.00%",
        "REF el gato come pescado",
        "HYP el pato come *******",
        "       S         D",
    ]


def test_word_and_character_errors_are_labelled(run_command, pairs):
    header = run_command("score", pairs, "--language", "es", "--table", "by-language", "--format", "csv")
    assert "WER,95% interval,Word S,Word D,Word I,CER,Char S,Char D,Char I" in header
    assert "In total: 3 errors in 10 words; 16 errors in 53 characters." in run_command(
        "score", pairs, "--language", "es"
    )


def test_missing_predictions_are_deletions_with_a_caveat(run_command, tmp_path):
    (tmp_path / "references.txt").write_text("u1 a b\nu2 c d\n")
    (tmp_path / "predictions.txt").write_text("u1 a b\n")
    arguments = [
        "score",
        tmp_path / "predictions.txt",
        "--references",
        tmp_path / "references.txt",
        "--language",
        "en",
    ]
    result = run_command(*arguments, "--json")
    assert (result["wer"], result["missing"], result["complete"]) == (0.5, ["u2"], False)
    for format_name in ("text", "markdown", "csv", "latex"):
        assert "incomplete" in run_command(*arguments, "--format", format_name)


def test_diagnostics_list_failures_and_confusions(run_command, tmp_path):
    rows = [
        "quiet,hola,",
        f"loop,hola,{'sí no ' * 30}",
        "script,hola,привет",
        "a,el gato,el pato",
        "b,gato,pato",
    ]
    (tmp_path / "a.csv").write_text("\n".join(["id,reference,prediction", *rows]), encoding="utf-8")
    arguments = ["score", tmp_path / "a.csv", "--language", "es", "--diagnostics"]
    assert run_command(*arguments, "--json")["failures"] == {
        "empty": ["quiet"],
        "looping": ["loop"],
        "wrong_script": ["script"],
    }
    assert "gato → pato" in run_command(*arguments)


def test_csv_has_plain_numbers(run_command, pairs):
    row = next(
        csv.DictReader(io.StringIO(run_command("score", pairs, "--language", "es", "--format", "csv")))
    )
    assert (row["WER"], row["WER low"], row["WER errors"], row["WER length"]) == ("30.00", "", "3", "10")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--language"),
        (["--language", "es", "--by", "town"], "no column named 'town'"),
        (["--language", "es", "--speaker-column", "who"], "--speaker-column"),
        (["--language", "es", "--table", "x"], "ranking"),
        (["--language", "es", "--normalizer", "x"], "fair"),
        (["--language", "es", "--alignments", "--format", "csv"], "--alignments"),
    ],
)
def test_invalid_option_gets_a_message(run_command, pairs, arguments, message):
    assert message in run_command("score", pairs, *arguments, status=2)


@pytest.mark.slow
def test_scoring_a_file_loads_no_heavy_library(pairs):
    code = "import sys; from asr_atlas.cli.main import main; main(sys.argv[1:]); print(*sys.modules)"
    arguments = [sys.executable, "-X", "utf8", "-c", code, "score", pairs, "--language", "es"]
    loaded = subprocess.run(arguments, capture_output=True, encoding="utf-8", check=True).stdout.split()
    assert "numpy" in loaded
    assert not {"torch", "pyarrow", "matplotlib", "pandas", "pydantic", "babel"} & set(loaded)


@pytest.mark.slow
def test_run_directory_is_scored_again(run_command, three_systems):
    directory, results = three_systems
    best = results["systems"][0]
    assert run_command("score", directory, "--json")["wer"] == best["wer"]
    run = directory / best["name"].replace("/", "--")
    assert run_command("score", run, "--average-by", "pooled", "--json")["wer"] == best["pooled"]["wer"]
    assert run_command("score", run / "transcripts.jsonl", "--json")["cer"] == best["cer"]


@pytest.mark.slow
def test_compare_gives_one_rank_to_systems_that_do_not_differ_significantly(run_command, three_systems):
    output = run_command("compare", three_systems[0])
    ranking = [line.split()[:2] for line in output.splitlines()[3:6]]
    assert sorted(ranking) == [["1=", "good"], ["1=", "near"], ["3", "poor"]]
    assert "is not statistically significant" in " ".join(output.split())
    assert max(map(get_display_width, output.splitlines())) <= 100


def test_each_language_has_a_best_system(run_command, tmp_path):
    for system, known in (("north", "eu"), ("south", "es")):
        rows = [
            f"{tag}{n},{tag},a b c,{'a b c' if tag == known else 'a x y'}"
            for tag in ("eu", "es", "ca")
            for n in range(20)
        ]
        (tmp_path / f"{system}.csv").write_text("\n".join(["id,language,reference,prediction", *rows]))
    output = run_command("compare", *sorted(tmp_path.glob("*.csv")), "--table", "leaders", "--format", "csv")
    assert [(row[0], row[1], row[-1]) for row in csv.reader(io.StringIO(output))][1:] == [
        ("ca", "north", "no, tied with south"),
        ("es", "south", "yes"),
        ("eu", "north", "yes"),
    ]


@pytest.mark.slow
def test_one_model_in_two_directories_is_two_systems(run_command, three_systems, tmp_path):
    after = shutil.copytree(three_systems[0] / "org--good", tmp_path / "after" / "org--good")
    result = run_command("compare", three_systems[0] / "org--good", after, "--json")
    assert {system["name"] for system in result["systems"]} == {"org/good (out)", "org/good (after)"}
    assert result["comparison"]["pairs"][0]["difference"] == 0


@pytest.mark.slow
def test_a_run_is_compared_with_a_file(run_command, three_systems, tmp_path):
    run = three_systems[0] / "org--poor"
    lines = map(json.loads, (run / "transcripts.jsonl").read_text().splitlines())
    (tmp_path / "perfect.tsv").write_text(
        "id\ttext\n" + "".join(f"{line['id']}\t{line['reference']}\n" for line in lines)
    )
    result = run_command("compare", run, tmp_path / "perfect.tsv", "--json")
    assert [system["wer"] for system in result["systems"]] == [0, three_systems[1]["systems"][2]["wer"]]
    assert "is statistically significant" in result["verdict"]


@pytest.mark.slow
def test_a_run_keeps_its_caveats_against_other_references(run_command, three_systems, tmp_path):
    run = shutil.copytree(three_systems[0] / "org--poor", tmp_path / "poor")
    record = json.loads((run / "run.json").read_text())
    record["dataset"]["available_clips"] = 500
    (run / "run.json").write_text(json.dumps(record))
    assert "sample of 180 of 500" in run_command("score", run, "--references", run / "transcripts.jsonl")


@pytest.fixture
def plain_normalizer(tmp_path):
    """A custom normalizer: lower case, with ASCII punctuation deleted."""
    deleted = f"str.maketrans('', '', {string.punctuation!r})"
    (tmp_path / "rule.py").write_text(f"def plain(text):\n    return text.lower().translate({deleted})\n")
    return f"{tmp_path / 'rule.py'}:plain"


@pytest.mark.parametrize(
    ("system", "errors", "cer"), [("", 566, 0.01977233), ("-swiss-german-baseline", 837, 0.02903914)]
)
@pytest.mark.slow
def test_the_german_files_give_their_published_figures(
    run_command, shared_data, plain_normalizer, system, errors, cer
):
    source = shared_data / f"text/pairs-de-commonvoice/whisper-large-v2{system}_results.json"
    result = run_command("score", source, "--language", "de", "--normalizer", plain_normalizer, "--json")
    assert (result["word"]["errors"], result["word"]["reference_length"]) == (errors, 9252)
    assert result["cer"] == pytest.approx(cer, abs=1e-8)


@pytest.mark.slow
def test_error_count_of_sclite_files_equals_that_of_sclite(run_command, shared_data, tmp_path):
    predictions, references = (shared_data / f"text/sctk/csrnab.{side}" for side in ("hyp", "ref"))
    (tmp_path / "rule.py").write_text("lower = str.lower\n")
    arguments = ["score", predictions, "--references", references, "--language", "en", "--json"]
    assert run_command(*arguments, "--normalizer", f"{tmp_path / 'rule.py'}:lower")["word"]["errors"] == 169
