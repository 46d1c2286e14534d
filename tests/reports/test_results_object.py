"""`Results` as a mapping, in a notebook and as data frames."""

import inspect
import json
import pickle
import shutil

import numpy as np
import pandas as pd
import pytest
from support.runs import FakeSystem, make_corpus, make_runs, make_sentence

from asr_atlas import InputError, evaluate_model
from asr_atlas.api.results import load_results
from asr_atlas.reports.html import write_report
from asr_atlas.results.runs import score_runs
from asr_atlas.runs.stored_run import load_runs
from asr_atlas.scoring.options import ScoringOptions
from asr_atlas.tables.options import FileOptions

MARKUP = "<img src=x onerror=alert(1)>"
PAIRS = """id,reference,prediction,speaker,snr,take,code,is_noisy,errors
1,buenos días a todos,buenos días a todos,7,12.5,1,007,true,a
2,el gato come pescado,el pato come,7,,2,012,false,b
3,,gracias,8,-3,,013,true,c
"""


@pytest.fixture
def file_results(tmp_path):
    (tmp_path / "mine.csv").write_text(PAIRS, encoding="utf-8")
    return load_results(tmp_path / "mine.csv", language="es")


@pytest.mark.slow
def test_results_equal_scores_json(three_systems):
    directory, results = three_systems
    assert results == json.loads((directory / "scores.json").read_bytes())
    assert json.loads(json.dumps(results)) == results


def test_results_with_a_lambda_normalizer_can_be_pickled(tmp_path):
    (tmp_path / "mine.csv").write_text(PAIRS, encoding="utf-8")
    results = load_results(tmp_path / "mine.csv", language="es", normalizer=lambda text: text.lower())
    restored = pickle.loads(pickle.dumps(results))
    assert restored == results
    assert restored.to_pandas("clips").equals(results.to_pandas("clips"))


def test_repr_is_the_ranking_and_its_conclusion(file_results):
    lines = repr(file_results).splitlines()
    assert lines[3].split()[:3] == ["1", "mine", "37.50"]
    assert "mine has a WER of 37.50%" in lines[-1]


def test_html_repr_escapes_system_names(tmp_path):
    (tmp_path / f"{MARKUP}.csv").write_text(PAIRS, encoding="utf-8")
    html = load_results(list(tmp_path.glob("*.csv")), language="es")._repr_html_()
    assert "<img" not in html
    assert html.count("&lt;img src=x") == 2


@pytest.mark.slow
def test_systems_frame_is_in_rank_order(three_systems):
    results = three_systems[1]
    frame = results.to_pandas()
    assert list(frame["system"]) == [scores["name"] for scores in results["systems"]]
    assert list(frame["rank"]) == [1, 1, 3]
    assert list(frame["wer"]) == [scores["wer"] for scores in results["systems"]]
    assert frame[["low", "high"]].to_numpy().tolist() == [s["word"]["interval"] for s in results["systems"]]


@pytest.mark.slow
def test_pairs_frame_has_each_test(three_systems):
    results = three_systems[1]
    expected = [
        [pair["first"], pair["second"], pair["difference"], *pair["interval"]]
        for pair in results["comparison"]["pairs"]
    ]
    frame = results.to_pandas("pairs")
    assert frame[["first", "second", "difference", "low", "high"]].to_numpy().tolist() == expected


def test_pairs_frame_of_one_system_has_columns_and_no_rows(file_results):
    frame = file_results.to_pandas("pairs")
    assert frame.empty
    assert list(frame.columns[:5]) == ["first", "second", "difference", "low", "high"]


@pytest.mark.slow
def test_clip_counts_add_up_to_each_languages_rate(three_systems):
    results = three_systems[1]
    frame = results.to_pandas("clips")
    assert (
        list(frame.columns[13:])
        == "language corpus split speaker sex text_origin audio duration seconds".split()
    )
    assert list(frame["reference"][:2]) == [make_sentence(0), make_sentence(1)]
    totals = frame.groupby(["system", "language"])[["errors", "reference_length"]].sum()
    for scores in results["systems"]:
        for language, key in (("es", "wer"), ("zh-TW", "cer")):
            errors, length = totals.loc[scores["name"], language]
            assert errors / length == pytest.approx(scores["languages"][language][key])


def test_clips_frame_restores_numbers_and_keeps_codes_as_text(file_results):
    frame = file_results.to_pandas("clips")
    assert list(frame["prediction"]) == ["buenos días a todos", "el pato come", "gracias"]
    assert list(frame["errors"]) == [0, 2, 1]
    assert frame["wer"].equals(pd.Series([0, 0.5, None], dtype=float))
    assert frame["snr"].equals(pd.Series([12.5, None, -3]))
    assert frame["take"].equals(pd.Series([1, 2, None], dtype="Int64"))
    assert list(frame["is_noisy"]) == [True, False, True]
    assert list(frame["code"]) == ["007", "012", "013"]
    assert list(frame["speaker"]) == ["7", "7", "8"]
    assert list(frame["extra_errors"]) == ["a", "b", "c"]


def test_clips_frame_of_two_files_has_one_reference_column(tmp_path):
    for name in ("first", "second"):
        (tmp_path / f"{name}.csv").write_text(PAIRS, encoding="utf-8")
    frame = load_results(sorted(tmp_path.glob("*.csv")), language="es").to_pandas("clips")
    assert list(frame["system"]) == ["first"] * 3 + ["second"] * 3
    assert "extra_reference" not in frame


def test_unknown_frame_lists_the_choices(file_results):
    with pytest.raises(InputError, match="'systems', 'clips', 'pairs'"):
        file_results.to_pandas("words")


@pytest.mark.slow
def test_failed_clip_has_no_prediction(tmp_path):
    manifest = make_corpus(tmp_path / "corpus", 4, languages=("es",))
    manifest.with_name("2.wav").write_bytes(b"not audio")
    results = evaluate_model(FakeSystem().build_plan(), manifest, out=tmp_path / "out", progress=False)
    assert list(results.to_pandas("clips")["prediction"].isna()) == [False, False, True, False]


@pytest.mark.slow
def test_run_without_transcripts_has_counts_and_no_texts(three_systems, tmp_path):
    ignored = shutil.ignore_patterns("*.jsonl")
    directory = shutil.copytree(three_systems[0], tmp_path / "counts", ignore=ignored)
    frame = score_runs(load_runs(directory)).to_pandas("clips")
    assert frame["prediction"].isna().all()
    assert frame["errors"].equals(three_systems[1].to_pandas("clips")["errors"])


@pytest.mark.slow
def test_replaced_transcripts_are_never_mixed_with_older_counts(tmp_path):
    make_runs(tmp_path / "out", {"model": 0.0})
    on_disk = score_runs(load_runs(tmp_path / "out"))
    runs = load_runs(tmp_path / "out")
    in_memory = score_runs(runs, in_memory=runs)
    make_runs(tmp_path / "out", {"model": 0.5}, overwrite=True)
    frame = in_memory.to_pandas("clips")
    assert frame["prediction"].equals(frame["reference"])
    with pytest.raises(InputError, match="changed after they were scored"):
        on_disk.to_pandas("clips")


@pytest.mark.slow
def test_report_on_a_transcript_file_quotes_only_open_clips(tmp_path):
    rows = [
        "id,reference,prediction,sharing",
        "1,el gato come,el pato come,",
        "2,un secreto,un decreto,closed",
    ]
    (tmp_path / "mine.csv").write_text("\n".join(rows))
    results = load_results(tmp_path / "mine.csv", language="es")
    page = write_report(results, tmp_path / "report", figures="svg")
    html = page.read_text(encoding="utf-8")
    assert "<del>gato</del><ins>pato</ins>" in html
    assert "secreto" not in html
    assert "The text and ids of 1 closed clip are left out" in html
    assert (tmp_path / "report/tables/ranking.tex").exists()


def test_unknown_figure_format_is_rejected_before_writing(file_results, tmp_path):
    with pytest.raises(InputError, match=r"`figures` is \['gif'\]"):
        write_report(file_results, tmp_path / "report", figures=["gif"])
    assert not (tmp_path / "report").exists()


def test_paths_expand_the_home_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.csv").write_text(PAIRS, encoding="utf-8")
    assert write_report(load_results("~/mine.csv", language="es"), "~/page.html") == tmp_path / "page.html"
    assert (tmp_path / "page.html").is_file()


def test_load_results_has_a_keyword_for_every_file_and_scoring_option():
    keywords = inspect.signature(load_results).parameters.keys() - {"paths"}
    assert keywords == FileOptions.get_fields().keys() | ScoringOptions.get_fields().keys()


def test_load_results_equals_the_command(run_command, tmp_path):
    (tmp_path / "gold.csv").write_text("id,words,who\n1,Buenos días,ana\n2,el gato,luis\n", encoding="utf-8")
    (tmp_path / "wide.csv").write_text("id,small,large\n1,buenos,Buenos días\n2,el pato,el gato\n", "utf-8")
    options = {
        "references": str(tmp_path / "gold.csv"),
        "language": "es",
        "reference_column": "words",
        "speaker_column": "who",
        "normalizer": "none",
        "average_by": "per-clip",
        "by": "speaker",
    }
    results = load_results(str(tmp_path / "wide.csv"), prediction_column=["small", "large"], **options)
    arguments = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    arguments += ["--prediction-column=small", "--prediction-column=large", "--json"]
    document = run_command("compare", tmp_path / "wide.csv", *arguments)
    assert document == {**results, "verdict": results.ranking.conclusion}
    assert list(results.to_pandas()["wer"]) == [0, 0.75]


@pytest.mark.slow
@pytest.mark.parametrize(
    "option", [{"layout": "kaldi"}, {"sex_column": "gender"}, {"machine_references": True}]
)
def test_file_option_is_rejected_for_runs(three_systems, option):
    with pytest.raises(InputError, match=f"`{next(iter(option))}` is for transcript files"):
        load_results(three_systems[0], **option)


@pytest.mark.parametrize(
    ("paths", "options", "message"),
    [([], {}, "nothing to score"), ("a.csv", {"layout": "ctm"}, "Choose from table, kaldi")],
)
def test_load_results_rejects_invalid_arguments(paths, options, message):
    with pytest.raises(InputError, match=message):
        load_results(paths, **options)


@pytest.mark.slow
def test_clips_frame_keeps_a_data_frames_types_without_an_output_directory():
    columns = {
        "snr": [1.0, None],
        "take": [1, 2],
        "code": ["1", "2"],
        "ok": [True, False],
        "tags": [["a"], []],
    }
    audio = [{"array": np.full(1600, level, np.float32), "sampling_rate": 16_000} for level in (0.1, 0.2)]
    dataset = pd.DataFrame({"audio": audio, "text": ["hola mundo", "hola"], **columns})
    results = evaluate_model(lambda samples, language: "hola", dataset, language="es", progress=False)
    frame = results.to_pandas("clips")
    assert list(frame["errors"]) == [1, 0]
    pd.testing.assert_frame_equal(frame[list(columns)], dataset[list(columns)])
