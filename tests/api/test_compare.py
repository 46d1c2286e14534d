import json

import numpy as np
import pandas as pd
import pytest

from asr_atlas import InputError, Results, compare, load_results, score, write_report
from asr_atlas.cli.main import main

WORDS = "avui el tren surt de la ciutat amb molta gent".split()
CLIP_COUNT = 60


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    words = rng.choice(WORDS, (CLIP_COUNT, 8))

    def join_words(error_rate):
        return [" ".join(row) for row in np.where(rng.random(words.shape) < error_rate, "no", words)]

    return pd.DataFrame(
        {
            "reference": join_words(0),
            "poor": join_words(0.4),
            "good": join_words(0.05),
            "Speaker ID": np.arange(CLIP_COUNT) // 5,
            "gender": ["female", "male"] * (CLIP_COUNT // 2),
            "snr": rng.uniform(0, 30, CLIP_COUNT),
            "noisy": np.arange(CLIP_COUNT) % 3 == 0,
        }
    )


def compare_frame(frame, **options):
    return compare(frame["reference"], frame[["poor", "good"]], **{"language": "ca"} | options)


def test_systems_are_in_rank_order_with_the_rates_and_intervals_of_score(frame):
    results = compare_frame(frame, speakers=frame["Speaker ID"])
    systems = results.to_pandas()
    assert isinstance(results, Results)
    assert systems[["system", "rank"]].values.tolist() == [["good", 1], ["poor", 2]]
    for row in systems.itertuples():
        expected = score(frame["reference"], frame[row.system], language="ca", speakers=frame["Speaker ID"])
        assert (row.wer, row.cer, (row.low, row.high)) == (expected.wer, expected.cer, expected.interval())
    (pair,) = results.to_pandas("pairs").itertuples()
    assert (pair.first, pair.second) == ("good", "poor")
    assert pair.difference == pytest.approx(systems["wer"][0] - systems["wer"][1])
    assert pair.low < pair.difference < pair.high < 0


def test_lists_and_files_give_the_results_of_the_compare_command(frame, tmp_path, capsys):
    labels = frame[["Speaker ID", "gender", "noisy"]]
    references, paths = tmp_path / "references.csv", [tmp_path / "poor.csv", tmp_path / "good.csv"]
    frame[["reference", *labels]].to_csv(references, index_label="id")
    for path in paths:
        frame[path.stem].rename("prediction").to_csv(path, index_label="id")
    options = ["--references", str(references), "--language", "ca", "--by", "noisy", "--json"]
    assert main(["compare", *map(str, paths), *options]) == 0
    expected = json.loads(capsys.readouterr().out)
    assert expected["systems"][0]["speakers"] == 12
    for results in (
        compare_frame(frame, columns=labels, by="noisy"),
        load_results(paths, references=references, language="ca", by="noisy"),
    ):
        assert (results["systems"], results["comparison"]) == (expected["systems"], expected["comparison"])


def test_clip_table_has_the_texts_and_the_original_column_types(frame):
    clips = compare_frame(frame, columns=frame[["snr", "noisy"]]).to_pandas("clips")
    good = clips[clips["system"] == "good"].reset_index()
    assert good["prediction"].tolist() == frame["good"].tolist()
    pd.testing.assert_frame_equal(good[["reference", "snr", "noisy"]], frame[["reference", "snr", "noisy"]])
    assert good["errors"].sum() == sum(text.split().count("no") for text in frame["good"])


def test_each_clip_is_scored_in_its_language():
    texts = ["vint-i-tres", "veintitrés"], {"digits": ["23", "23"]}
    assert compare(*texts, language=["ca", "es"])["systems"][0]["wer"] == 0
    assert compare(*texts, columns={"lang": ["Catalan", None]}, language="es")["systems"][0]["wer"] == 0
    assert compare(*texts, language="es")["systems"][0]["wer"] == 0.75


def test_iterators_are_consumed_once():
    results = compare(iter(["a b"]), {"x": iter(["a b"]), "y": iter(["a c"])}, language=iter(["es"]))
    assert results.to_pandas()["wer"].tolist() == [0, 0.5]


def test_html_display_escapes_system_names():
    html = compare(["a"], {"<script>": ["a"]}, language="es")._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


@pytest.mark.slow
def test_report_names_every_system(frame, tmp_path):
    page = write_report(compare_frame(frame), tmp_path / "page.html").read_text(encoding="utf-8")
    assert "good" in page
    assert "poor" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictions": ["a", "b"]}, "`predictions` is list"),
        ({"predictions": pd.Series(["a", "b"])}, "`predictions` is Series"),
        ({"predictions": {}}, "at least one system"),
        ({"predictions": {1: ["a", "b"], "1": ["a", "b"]}}, "duplicate names"),
        ({"predictions": {"x": ["a"]}}, "System 'x': There are 2 references and 1 predictions"),
        ({"predictions": {"x": ["a", None]}}, r"System 'x': `predictions\[1\]` is None"),
        ({"predictions": {"x": pd.Series(["a", "b"], [1, 0])}}, "index labels at different positions"),
        ({"references": [], "predictions": {"x": []}}, "at least one clip"),
        ({"language": None}, "Set `language='eu'`"),
        ({"language": ["es"]}, "1 values for 2"),
        ({"speakers": [1, 2], "columns": {"client_id": [1, 2]}}, "speaker is given twice"),
        ({"columns": {"id": [1, 1]}}, "more than one clip with the id"),
        ({"output_language": {"y": "es"}}, "no system is named 'y'"),
        ({"by": "accent"}, "`by`"),
        ({"by": pd.Series(["north", "south"])}, "`by` takes column names"),
        ({"unit": "letter"}, "letter"),
    ],
)
def test_invalid_argument_is_named(arguments, message):
    valid = {"references": pd.Series(["a", "b"]), "predictions": {"x": ["a", "b"]}, "language": "es"}
    with pytest.raises(InputError, match=message):
        compare(**valid | arguments)


def test_clip_table_keeps_the_names_and_dtypes_of_a_data_frame(frame):
    columns = frame[["reference", "Speaker ID", "gender"]].assign(
        id=np.arange(CLIP_COUNT) + 100,
        band=pd.cut(frame["snr"], 3),
        take=pd.array([1, None] * (CLIP_COUNT // 2)),
        gain=np.float32(0.1),
    )
    results = compare_frame(frame, columns=columns, by="band")
    pd.testing.assert_frame_equal(results.to_pandas("clips")[list(columns)].head(CLIP_COUNT), columns)


def test_one_output_language_applies_to_every_system(frame):
    expected = compare_frame(frame, output_language={"poor": "es", "good": "es"})
    assert compare_frame(frame, output_language="es") == expected != compare_frame(frame)


def test_load_results_takes_an_iterator_of_paths_and_rejects_a_table(frame, tmp_path):
    frame.to_csv(tmp_path / "systems.csv")
    results = load_results(tmp_path.glob("*.csv"), language="ca", prediction_column=["good", "poor"])
    assert results.to_pandas()["wer"].tolist() == compare_frame(frame).to_pandas()["wer"].tolist()
    with pytest.raises(InputError, match="`paths` has a DataFrame"):
        load_results(frame)


def test_write_report_rejects_a_path_as_results(tmp_path):
    with pytest.raises(InputError, match="`results` is str"):
        write_report("results", tmp_path / "page.html")
