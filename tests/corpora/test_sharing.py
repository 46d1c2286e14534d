"""The sharing terms that names, paths and the `sharing` column imply."""

import pytest

from asr_atlas.benchmarks import list_benchmarks
from asr_atlas.corpora.declarations import get_corpora
from asr_atlas.corpora.sharing import find_terms, is_closed, is_declared_public

CLOSED_NAMES = """
    ALERT Alert_test alert-v2 alert.2021 alert_news PT_Children ptchildren PTChildren_dev pt.children ProTV
    pro_tv my-protv-copy Antena_1 Observator BD-Público bdpublico SpeechDat2 CAMÕES camoes camoes_asr
    CAMÕES RO-N3WS ro_n3ws-test ron3ws Breeze_Taigi VoxCelebPT AAP BP_test
""".split()
OPEN_NAMES = """
    alerts fire-alert-calls children stories podcasts-pt electra camoes_SI camoes-si-test protvino taigi
    adults mls fleurs
""".split()


def is_clip_closed(corpus="calls", language="pt-PT", audio="/data/1.wav", **extra):
    return is_closed(find_terms(corpus, language, "1", audio, extra))


@pytest.mark.parametrize("name", [*CLOSED_NAMES, *OPEN_NAMES])
def test_name_gives_the_same_terms_as_corpus_column_and_directory(name):
    expected = name in CLOSED_NAMES
    assert is_clip_closed(corpus=name) == expected
    assert is_clip_closed(corpus=f"{name} (copy)") == expected
    assert is_clip_closed(Dataset=name) == expected
    assert is_clip_closed(audio=f"/data/{name}/speaker 1/wav/1.wav") == expected
    assert is_clip_closed(audio=f"D:\\data\\{name}\\1.wav") == expected


def test_every_closed_corpus_and_benchmark_is_recognized_in_upper_case():
    for corpus in filter(lambda corpus: corpus.closed, get_corpora().values()):
        names = {corpus.name, corpus.title, *corpus.aliases} - {"CommonVoice"}
        names |= {benchmark.name for benchmark in list_benchmarks() if corpus in benchmark.corpora}
        for name in names:
            assert is_clip_closed(f"{name.upper()}_test", next(iter(corpus.languages))), name


@pytest.mark.parametrize(("language", "expected"), [("ro", True), ("en", False)])
def test_a_generic_alias_is_closed_only_in_the_corpus_language(language, expected):
    assert is_clip_closed("Podcasts", language) == expected


@pytest.mark.parametrize("column", ["sharing", "Sharing", " SHARING "])
@pytest.mark.parametrize("value", ["closed", " Closed ", "private", "text-only", "no", "public"])
def test_any_unknown_sharing_value_is_closed(column, value):
    assert is_clip_closed(**{column: value})
    assert is_clip_closed("fleurs", **{column: value})


@pytest.mark.parametrize(("value", "may_rehost"), [("Text  Only", False), ("OPEN", True), (" ", True)])
def test_known_sharing_values_are_not_closed(value, may_rehost):
    terms = find_terms("calls", "es", "1", "", {"Sharing": value})
    assert not is_closed(terms)
    assert (terms is None or terms.corpus.may_rehost) == may_rehost


def test_sharing_open_overrides_a_partial_match_or_a_directory_but_not_the_name_itself():
    assert not is_clip_closed("camoes-poems", sharing="open")
    assert not is_clip_closed(audio="/data/camoes/mine/1.wav", sharing="open")
    assert is_clip_closed("ALERT_test", sharing="open")
    assert is_clip_closed(dataset="PT Children", sharing="open")


def test_an_audio_file_name_counts_unless_it_is_a_common_word():
    assert is_clip_closed(audio="/data/ProTV_0001.wav")
    assert not is_clip_closed(audio="/data/alert_0001.wav")


def test_a_declared_open_corpus_stays_open_in_a_closed_benchmarks_directory():
    assert not is_clip_closed("fleurs", audio="/data/camoes/fleurs/1.wav")


def test_the_login_name_is_not_a_corpus(monkeypatch):
    monkeypatch.setenv("HOME", "/home/camoes")
    assert not is_clip_closed(audio="/home/camoes/calls/1.wav")
    assert is_clip_closed(audio="/home/camoes/lectra/1.wav")


def test_a_file_named_like_a_public_corpus_is_not_public():
    assert is_declared_public("mls", "CC-BY-4.0", "audiobooks")
    assert not is_declared_public("mls", "", "")
    assert not is_declared_public("echo", "", "")
