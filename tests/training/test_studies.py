"""Every bundled study runs from its file, with a tiny model and one step."""

import json
import statistics

import pytest
from support.tone_speech import make_tone_corpus, make_tone_row, write_rows

from asr_atlas import InputError
from asr_atlas.api.options import list_bundled_files
from asr_atlas.api.studies import read_study, run_study
from asr_atlas.cli.main import main
from asr_atlas.training.record import TRAINING_RECORD, read_training_record


@pytest.fixture(scope="module")
def news(tmp_path_factory):
    """Two sources, each with a clip in every one of twenty folds."""
    directory, splits = tmp_path_factory.mktemp("news"), ["train"] * 17 + ["validation"] * 2 + ["test"]
    rows = [
        make_tone_row(directory, f"{source}-{fold}", corpus=source, split=split, fold=fold)
        for source in ("north", "south")
        for fold, split in enumerate(splits, 1)
    ]
    return write_rows(directory / "news.jsonl", rows)


@pytest.fixture
def run_small_study(ctc, tmp_path):
    def run(name, only=None, **data):
        small = {"model": str(ctc), "steps": 1, "batch_size": 2, "warmup_steps": 0, "learning_rate": 0.05}
        table, scores = run_study(name, out=tmp_path / "out", data=data, only=only, cpu=True, **small)
        records = {
            path.name: read_training_record(path / TRAINING_RECORD)
            for path in (tmp_path / "out" / "models").iterdir()
        }
        return table, scores, records

    return run


def get_corpus_usage(record):
    return [(usage.stage, usage.corpus, usage.clips) for usage in record.shares]


def test_each_bundled_study_is_tested_and_valid_as_written():
    assert set(list_bundled_files("studies")) == {
        "camoes",
        "continued",
        "learning-curves",
        "seeds",
        "sources",
        "synthetic",
    }
    for name in list_bundled_files("studies"):
        study = read_study(name)
        assert len(study.select_rows({}, [])) == len(study.rows)


@pytest.mark.slow
def test_sources_gives_the_cross_source_table(run_small_study, news, tmp_path):
    table, scores, records = run_small_study("sources", corpus=news)
    assert table.header == ["Model", "Training", "north", "south", "Overall"]
    assert [row[1] for row in table.rows] == [
        "zero-shot",
        "all sources",
        "one source: north",
        "one source: south",
    ]
    assert get_corpus_usage(records["ctc-one-source-south-seed-0"]) == [(1, "south", 17)]
    system = next(system for system in scores["systems"] if "one source: south" in system["name"])
    assert table.rows[3][2] == f"{100 * system['slices']['corpus']['north']['wer']:.2f}"
    assert "steps = 1" in table.notes[-1]
    assert all((tmp_path / "out" / name).exists() for name in ("table.md", "table.tex", "test/report.html"))


@pytest.mark.slow
def test_seeds_gives_mean_and_deviation(run_small_study, news):
    table, scores, records = run_small_study("seeds", corpus=news)
    assert len({tuple(record.losses.values()) for record in records.values()}) == 8
    rates = [100 * system["wer"] for system in scores["systems"] if "north" in system["name"]]
    assert table.rows[0][2] == "4"
    assert table.rows[0][-1] == f"{statistics.mean(rates):.2f} ± {statistics.stdev(rates):.2f}"


@pytest.mark.slow
def test_learning_curves_grow_by_chunks_and_are_plotted(run_small_study, news, tmp_path):
    table, _, records = run_small_study("learning-curves", corpus=news)
    assert [row[2] for row in table.rows] == ["5", "10", "17"] * 2
    assert sorted(record.shares[0].clips for record in records.values()) == [5, 5, 10, 10, 17, 17]
    assert {record.validation_clips for record in records.values()} == {2}
    assert "ctc, one source: south" in (tmp_path / "out" / "curve-north.svg").read_text()
    assert len(json.loads((tmp_path / "out" / "study.json").read_text())["rows"]) == 6


@pytest.mark.slow
def test_a_selected_row_includes_its_first_stage(run_small_study, news, tones):
    table, _, records = run_small_study("continued", only="both", first=tones, corpus=news)
    assert [row[1] for row in table.rows] == ["first stage", "both stages"]
    assert get_corpus_usage(records["ctc-both-stages-seed-0"]) == [
        (1, "tones", 8),
        (2, "north", 17),
        (2, "south", 17),
    ]


@pytest.mark.slow
def test_synthetic_compares_three_sets(run_small_study, tones, tmp_path):
    natural = make_tone_corpus(tmp_path, "natural", train=2, validation=1, test=0)
    synthetic = make_tone_corpus(tmp_path, "synthetic", train=2, validation=1, test=0, synthetic=True)
    table, _, records = run_small_study(
        "synthetic", natural=natural, synthetic=synthetic, mixed=[natural, synthetic], test=tones
    )
    assert [row[1] for row in table.rows] == ["zero-shot", "synthetic only", "half synthetic", "natural only"]
    assert [usage.synthetic for usage in records["ctc-half-synthetic-seed-0"].shares] == [0, 2]


@pytest.mark.slow
def test_camoes_trains_each_variety_and_all(run_small_study, tmp_path):
    pytest.importorskip("silero_vad")
    varieties = {"ep": "pt-PT", "bp": "pt-BR", "aap": "pt"}
    data = {name: make_tone_corpus(tmp_path, name, 2, 1, 0, language=tag) for name, tag in varieties.items()}
    rows = [make_tone_row(tmp_path, domain, domain=domain, language="pt-PT") for domain in ("BN", "RS")]
    table, scores, records = run_small_study("camoes", test=write_rows(tmp_path / "test.jsonl", rows), **data)
    assert table.header[2:] == ["BN", "RS", "Overall"]
    assert get_corpus_usage(records["ctc-EP-then-AAP-seed-0"]) == [(1, "ep", 2), (2, "aap", 2)]
    assert get_corpus_usage(records["ctc-PT-All-seed-0"]) == [(1, "ep", 2), (1, "bp", 2), (1, "aap", 2)]
    assert "normalizer:camoes" in scores["comparison"]["signature"]


@pytest.mark.slow
def test_an_error_in_the_last_row_is_raised_before_any_training(ctc, tones, tmp_path):
    leaking = write_rows(
        tmp_path / "leak.jsonl", [make_tone_row(tmp_path, name) for name in ("a", "b", "tones-test-0")]
    )
    data = {"natural": leaking, "synthetic": tones, "mixed": tones, "test": tones}
    with pytest.raises(InputError, match="share their audio"):
        run_study("synthetic", out=tmp_path / "out", data=data, model=str(ctc), cpu=True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("test = [", "not valid TOML"),
        ('test = ["demo"]', "rows: field required"),
        ('test = ["demo"]\n[[rows]]\nname = "a"\nseed = 1', "rows, entry 1, seed: there is no such key"),
        ('test = ["demo"]\n[[rows]]\nname = "a"', "Row 1 (a): no model"),
        (
            'test = ["x"]\nrows = [{name = "a", options = {model = "m", step = 1}}]',
            "Row 1 (a): Unknown option 'step'",
        ),
        ('test = ["x"]\nrows = [{name = "a", seeds = [1], options.model = "m"}]', "no data to train on"),
        (
            'test = ["x"]\nrows = [{name = "a", train = ["x"], after = "b", options.model = "m"}]',
            "no earlier row",
        ),
        ('test = ["x"]\nrows = [{name = "a"}]\nscoring.unit = "line"', "scoring: `unit` is 'line'"),
        (
            'test = ["x"]\ndata.x = "my clips"\nrows = [{name = "a", options.model = "m"}]',
            "x=DATASET: my clips",
        ),
    ],
)
def test_an_error_in_the_file_is_located(text, message, tmp_path, capsys):
    (tmp_path / "study.toml").write_text(text)
    assert main(["finetune", "--study", str(tmp_path / "study.toml"), "--out", str(tmp_path / "out")]) == 2
    assert message in capsys.readouterr().err
