"""Which existing files `asr-atlas report` replaces or deletes."""

import json
import os
import time
from pathlib import Path

import pytest
from support.corpus_layouts import write_files
from support.directories import read_tree, remove_manifest
from support.interruptions import iterate_interruptions
from support.runs import make_runs

from asr_atlas.cli.main import main
from asr_atlas.reports.plots import Chart

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("overwriting") / "runs"
    make_runs(directory, {"good": 0.1}, clips=12, languages=("es",), speakers=6)
    return directory


@pytest.fixture
def run_report(runs, monkeypatch):
    # Drawing takes most of a report's time, and plays no part here.
    monkeypatch.setattr(Chart, "_render", lambda chart, target, **_: write_placeholder(target))
    return lambda out, *options: main(["report", str(runs), "--out", str(out), *options])


def write_placeholder(target):
    write = target.write_bytes if isinstance(target, Path) else target.write
    write(b"<svg></svg>")


@pytest.mark.parametrize("name", ["report.html", "tables/data.tex", "figures/durations.pdf"])
def test_foreign_file_needs_overwrite(run_report, tmp_path, capsys, name):
    write_files(tmp_path, {name: "user", "tables/unrelated.tex": "user"})
    before = read_tree(tmp_path)
    assert run_report(tmp_path) == 2
    assert name in capsys.readouterr().err
    assert read_tree(tmp_path) == before
    assert run_report(tmp_path, "--overwrite") == 0
    assert (tmp_path / name).read_bytes() != b"user"
    assert (tmp_path / "tables/unrelated.tex").read_bytes() == b"user"


def test_single_page_is_replaced_until_it_is_edited(run_report, tmp_path):
    page = tmp_path / "page.html"
    assert run_report(page) == run_report(page, "--normalizer", "none") == 0
    page.write_bytes(edited := page.read_bytes().replace(b"<main>", b"<main>A comment"))
    assert run_report(page) == 2
    assert page.read_bytes() == edited


def test_stale_figures_are_deleted_unless_edited(run_report, tmp_path, capsys):
    assert run_report(tmp_path) == 0
    (tmp_path / "figures/durations.pdf").write_text("edited")
    assert run_report(tmp_path, "--figures", "svg", "--overwrite") == 0
    assert [path.name for path in tmp_path.glob("figures/*.p*")] == ["durations.pdf"]
    assert "durations.pdf is from an earlier report" in capsys.readouterr().err


@pytest.mark.parametrize(("is_edited", "expected_status"), [(False, 0), (True, 2)])
def test_report_with_legacy_file_list_is_replaced_unless_edited(
    run_report, tmp_path, is_edited, expected_status
):
    assert run_report(tmp_path) == 0
    remove_manifest(tmp_path)
    names = [name for name in read_tree(tmp_path) if "/" in name]
    (tmp_path / ".report-files.json").write_text(json.dumps({"format_version": 1, "files": names}))
    if is_edited:
        os.utime(tmp_path / "tables/data.tex", (time.time() + 60,) * 2)
    assert run_report(tmp_path, "--normalizer", "none", "--figures", "svg") == expected_status
    assert (tmp_path / "figures/durations.pdf").exists() == is_edited
    assert (tmp_path / ".report-files.json").exists() == is_edited


def test_interrupted_report_has_no_page_next_to_other_tables(run_report, tmp_path):
    options = [("--figures", "svg"), ("--figures", "svg", "--normalizer", "none")]
    versions = []
    for version_options in options:
        assert run_report(tmp_path, *version_options) == 0
        versions.append(read_tree(tmp_path))
    assert versions[0] != versions[1]
    for step, interruption in iterate_interruptions(tmp_path):
        assert run_report(tmp_path, *options[0]) == 0
        with interruption:
            run_report(tmp_path, *options[1])
        assert read_tree(tmp_path) in versions or not (tmp_path / "report.html").exists()
        if step == 4:
            break
    assert step == 4
