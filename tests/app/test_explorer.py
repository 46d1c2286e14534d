import json
import shutil
from urllib.parse import urlencode

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient
from support.leaderboard import MARKUP, run_systems, strip_html
from support.runs import FakeSystem, decode_clip_number, make_corpus, write_clip

from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.app.audio_route import AudioRoute
from asr_atlas.app.clip_search import ClipFilter, find_matches, load_transcripts
from asr_atlas.app.results_store import ResultsStore
from asr_atlas.app.tabs.explorer import ExplorerQuery, render_clips, render_confusions
from asr_atlas.audio.decoding import decode
from asr_atlas.corpora.card import CardFields
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.hub.results import write_results
from asr_atlas.runs.stored_run import load_runs

pytestmark = pytest.mark.slow
PAIR = ("org/best", MARKUP)


@pytest.fixture(scope="module")
def store(runs):
    return ResultsStore(str(runs))


def find_ids(store, order="listed", **filters):
    first, second = (load_transcripts(store.get_measured("."), name) for name in PAIR)
    rows, _ = find_matches(first, second, ClipFilter(**filters), order)
    return [first.columns["id"][row] for row in rows]


def render_page_text(store, names, clip_filter, page=0):
    query = ExplorerQuery(store.benchmarks[0].result_sets[0], names, clip_filter, "listed", None)
    return strip_html(render_clips(query, page, AudioRoute(store, shared=False)))


def request_audio(store, row=0, shared=False, **query):
    results = store.benchmarks[0].result_sets[0]
    query = {"results": results.key, "system": next(iter(results.runs)), "row": row} | query
    client = TestClient(Starlette(routes=[AudioRoute(store, shared=shared).route]))
    return client.get(f"/atlas/clip?{urlencode(query)}")


@pytest.mark.parametrize(("kind", "clip"), [("empty", "0"), ("looping", "1"), ("wrong_script", "2")])
def test_each_kind_of_failure_is_found(store, kind, clip):
    assert find_ids(store, failure=kind) == [clip]


def test_filters_combine(store):
    labels = (("language", "eu"), ("sex", "male"), ("speaker", "s1"))
    assert sorted(map(int, find_ids(store, labels=labels))) == [3, 23, 43, 63, 83, 103]
    assert {"0", "1", "2"} <= set(find_ids(store, min_rate=1.0))
    assert find_ids(store, min_rate=2.0) == ["1", "3"]
    assert find_ids(store, "difference")[0] == "1"


def test_paired_test_is_restricted_by_labels_but_not_by_errors(store):
    assert "on 60 clips" in render_page_text(store, PAIR, ClipFilter((("language", "eu"),)))
    filtered = render_page_text(store, PAIR, ClipFilter(failure="looping"))
    assert "on 120 clips" in filtered
    assert "Clips 1 to 1 of 1" in filtered
    assert "No clip passes" in render_page_text(store, PAIR, ClipFilter((("speaker", "nobody"),)))
    assert "Clips 111 to 120 of 120" in render_page_text(store, PAIR, ClipFilter(), page=99)


def test_confusions_name_the_substituted_word(store):
    assert "ruido ×" in strip_html(render_confusions(store.get_measured("."), PAIR, ClipFilter()))


def test_counts_alone_are_tested_but_show_no_text_or_audio(tmp_path, runs):
    write_results(load_runs(runs), tmp_path, text="never")
    store = ResultsStore(str(tmp_path))
    shown = render_page_text(store, tuple(store.benchmarks[0].result_sets[0].runs)[:2], ClipFilter())
    assert "Paired test" in shown
    assert "counts alone" in shown
    assert request_audio(store).status_code == 404


def test_clip_is_served_by_its_row_in_a_run(store):
    transcripts = load_transcripts(store.get_measured("."), "org/best")
    response = request_audio(store, transcripts.columns["id"].index("37"), system="org/best")
    assert decode_clip_number(decode(response.content)) == 37


@pytest.mark.parametrize(
    "query", [{"row": 120}, {"row": -1}, {"row": "x"}, {"system": "no"}, {"results": ".."}]
)
def test_invalid_audio_request_gets_404(store, query):
    assert request_audio(store, **query).status_code == 404


def test_audio_that_is_not_what_was_transcribed_is_not_played(tmp_path):
    run_systems([FakeSystem().build_plan()], make_corpus(tmp_path / "calls", 1), tmp_path / "out")
    store = ResultsStore(str(tmp_path / "out"))
    assert request_audio(store).status_code == 200
    write_clip(tmp_path / "calls" / "0.wav", 99)
    response = request_audio(store)
    assert (response.status_code, response.text) == (
        404,
        "This clip's audio has moved or changed since the run.",
    )


def test_results_from_the_hub_cannot_name_files_here(hub, runs):
    hub.add("org/results", runs / "org--best", "dataset")
    assert request_audio(ResultsStore("hf://datasets/org/results")).status_code == 404


def test_audio_inside_parquet_is_played(tmp_path):
    clips = select([make_corpus(tmp_path / "calls", 3, ["es"])], DataOptions())[0].clips
    write_dataset(clips, tmp_path / "built", CardFields(title="Calls", description=""))
    run_systems([FakeSystem().build_plan()], tmp_path / "built", tmp_path / "out")
    shutil.rmtree(tmp_path / "calls")
    store = ResultsStore(str(tmp_path / "out"))
    assert sorted(decode_clip_number(decode(request_audio(store, row).content)) for row in range(3)) == [
        0,
        1,
        2,
    ]


def test_shared_page_does_not_serve_audio_that_forbids_rehosting(tmp_path):
    manifest = make_corpus(tmp_path / "calls", 1)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"corpus": "common-voice"}))
    run_systems([FakeSystem().build_plan()], manifest, tmp_path / "out")
    store = ResultsStore(str(tmp_path / "out"))
    assert [request_audio(store, shared=shared).status_code for shared in (False, True)] == [200, 404]


@pytest.mark.parametrize("labels", [{"corpus": "PT_Children"}, {"Sharing": "private"}])
def test_a_shared_page_neither_shows_nor_plays_closed_clips(tmp_path, labels):
    manifest = make_corpus(tmp_path / "calls", 1)
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | labels | {"text": "sardinha"}))
    run_systems([FakeSystem().build_plan()], manifest, tmp_path / "out")
    store, names = ResultsStore(str(tmp_path / "out")), ("fake", "fake")
    for shared in (False, True):
        clip_filter = ClipFilter(include_closed=not shared)
        shown = render_page_text(store, names, clip_filter) + render_confusions(
            store.get_measured("."), names, clip_filter
        )
        assert ("sardinha" in shown) != shared
        assert request_audio(store, shared=shared).status_code == (404 if shared else 200)
