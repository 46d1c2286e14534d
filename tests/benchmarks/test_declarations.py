import re
from importlib import import_module

import numpy as np
import pytest

from asr_atlas.benchmarks import find_benchmark, list_benchmarks
from asr_atlas.benchmarks.ages import find_age_band
from asr_atlas.cli.main import main
from asr_atlas.corpora.declarations import get_corpora
from asr_atlas.scoring.clips import ScoredClips
from asr_atlas.scoring.summary import summarize
from asr_atlas.systems.catalogue import list_entries
from asr_atlas.text.languages import canonicalize_language
from asr_atlas.text.normalizers import get_normalizer

CAMOES = find_benchmark("camoes")


@pytest.mark.parametrize("corpus", get_corpora().values(), ids=list(get_corpora()))
def test_every_corpus_declares_its_origin_and_terms(corpus):
    assert corpus.citation
    assert corpus.homepage.startswith("https://")
    assert corpus.is_downloadable or corpus.origin
    assert corpus.license or not corpus.may_rehost
    assert not (corpus.closed and corpus.is_downloadable)
    assert corpus.derived_from in ("", *get_corpora())
    assert [canonicalize_language(tag) for tag in corpus.languages] == list(corpus.languages)
    if corpus.reader:
        assert callable(import_module(f"asr_atlas.corpora.readers.{corpus.reader}").read_clips)


@pytest.mark.parametrize("benchmark", list_benchmarks(), ids=lambda benchmark: benchmark.name)
def test_every_benchmark_is_complete_and_consistent(benchmark):
    assert benchmark.description
    assert benchmark.limits
    assert benchmark.name not in get_corpora()
    assert benchmark.name.startswith("open-") != bool(benchmark.published and benchmark.citation)
    for part in benchmark.parts:
        assert part.language in (part.declaration.languages or [part.language])
        assert get_normalizer(benchmark.normalizer, part.language).signature.startswith(benchmark.normalizer)
    known = {entry.id for entry in list_entries()}
    for table in benchmark.published:
        assert {row.model for row in table.rows} - {None} <= known
        for column in table.columns:
            assert not column.level or column.group in {
                getattr(part, column.level) for part in benchmark.parts
            }


def test_the_parts_add_up_to_the_papers_totals():
    iberian = find_benchmark("iberian").parts
    assert sum(part.hours for part in iberian) == pytest.approx(85.37)
    assert sum(part.clips for part in iberian if part.corpus != "mediaspeech") == 34_036
    assert sum(part.hours for part in CAMOES.parts if not part.apart) == pytest.approx(46.2)
    assert len(CAMOES.protocol.expected) == 14
    assert sum(part.clips or 0 for part in find_benchmark("ro-n3ws").parts) == 11_742


def test_published_tables_are_complete_and_consistent():
    sizes = {
        benchmark.name: [len(table.rows) for table in benchmark.published]
        for benchmark in list_benchmarks()[:4]
    }
    assert sizes == {"camoes": [22], "iberian": [7, 11, 11], "ro-n3ws": [7, 10, 4], "taigi": [1]}
    overall = find_benchmark("iberian").published[2]
    for row in overall.rows:
        value = {column.measure: overall.get_value(row, column) for column in overall.columns}
        assert value["substitutions"] + value["deletions"] + value["insertions"] == pytest.approx(
            value["wer"], abs=1.1e-4
        )
        assert value["median_rtfx"] == pytest.approx(1 / value["median_rtf"], rel=0.02)
    seeds = find_benchmark("ro-n3ws").published[1]
    assert seeds.get_value(seeds.rows[-1], seeds.columns[0]) == pytest.approx(0.097)
    assert find_benchmark("taigi").published[0].rows[0].cells == (30.13,)


@pytest.mark.parametrize("name", ["camoes", "iberian", "ro-n3ws"])
def test_published_values_match_the_papers(shared_data, name):
    lines = (shared_data.parent / "papers" / f"{name}.txt").read_text().splitlines()
    for table in filter(
        lambda table: any(column.measure for column in table.columns), find_benchmark(name).published
    ):
        for row in table.rows:
            tails = [line.split("\t")[-len(row.cells) :] for line in lines if f"{row.label}\t" in line]
            assert list(row.cells) in [
                [float(c) if re.fullmatch(r"[\d.]+", c) else c for c in tail] for tail in tails
            ]


def summarize_camoes(rates, lengths):
    """One clip for each corpus in `rates`, with that share of its `lengths` words wrong."""
    parts = [part for part in CAMOES.parts if part.corpus in rates]
    columns = {name: [getattr(part, name) for part in parts] for name in ("corpus", "domain", "language")}
    counts = np.array(
        [[round(rates[name] * lengths[name]), 0, 0, lengths[name]] for name in columns["corpus"]]
    )
    signatures = dict.fromkeys(columns["language"], "camoes")
    return summarize(
        ScoredClips(columns, counts, counts, np.zeros(len(parts), bool), signatures), CAMOES.protocol
    )


@pytest.mark.parametrize("row", CAMOES.published[0].rows, ids=lambda row: row.label)
def test_the_camoes_average_reproduces_the_published_one(row):
    table = CAMOES.published[0]
    published = {column.group: table.get_value(row, column) for column in table.columns if column.measure}
    rates = {
        part.corpus: published[part.domain] for part in CAMOES.parts if published[part.domain] is not None
    }
    # The corpora are as unequal as the real ones.
    lengths = {part.corpus: round(10 * (part.hours or 9)) * 1000 for part in CAMOES.parts}
    # The published mean is rounded to a tenth of a point.
    assert summarize_camoes(rates, lengths)["score"] == pytest.approx(published[""], abs=0.0005)


def test_nested_average_weights_unequal_corpora_by_level():
    rates = dict.fromkeys(CAMOES.protocol.expected, 0.1) | {"speechdat": 0.8, "muavic": 0.5, "camoes-bp": 1.0}
    lengths = dict.fromkeys(rates, 100) | {"speechdat": 100_000, "muavic": 10}
    summary = summarize_camoes(rates, lengths)
    assert summary["levels"]["domain"]["RS"]["word"]["rate"] == pytest.approx(0.2)
    assert summary["levels"]["domain"]["T/L"]["word"]["rate"] == pytest.approx(0.3)
    assert summary["score"] == pytest.approx((0.2 + 0.1 + 0.3 + 0.1 + 0.1) / 5)
    assert summary["pooled"]["word"]["rate"] > 0.79
    assert summary["macro"]["apart"] == ["camoes-bp"]

    del rates["alert"]
    partial = summarize_camoes(rates, lengths)
    assert (partial["score"], partial["macro"]["coverage"]) == (None, "13 of 14")


@pytest.mark.parametrize(
    ("age", "corpus_ages", "band"),
    [
        ("7", None, "0-12"),
        ("17.0", None, "13-17"),
        ("Fourties", None, "18-59"),
        ("sixties", (13, 59), "60+"),
        ("25–59", None, "18-59"),
        ("65+", None, "60+"),
        ("50-70", None, ""),
        ("1984", None, ""),
        ("", (3, 10), "0-12"),
        ("", (14, 98), ""),
    ],
)
def test_age_is_assigned_to_its_band(age, corpus_ages, band):
    assert find_age_band(age, corpus_ages) == band


def test_list_command_describes_benchmarks_and_corpora(capsys):
    assert main(["dataset", "list"]) == main(["dataset", "list", "iberian"]) == 0
    printed = capsys.readouterr().out
    assert all(name in printed for name in ("open-fleurs", "slr76", "16,202", "The Portuguese is Brazilian."))
    assert main(["dataset", "list", "iberia"]) == 2
