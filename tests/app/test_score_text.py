import pytest

from asr_atlas.app.tabs.score_text import read_pasted_text, read_uploaded_files, score_with_normalizers
from asr_atlas.utils.errors import InputError


@pytest.mark.parametrize(
    ("references", "predictions"),
    [
        ("u1 red sky\nu2 blue sea", "u2 blue\nu1 red"),
        ("a.wav|red sky\nb.wav|blue sea", "b.wav|blue\na.wav|red"),
        ("r e d | s k y |\nb l u e | s e a |", "r e d |\nb l u e |"),
        ("red sky\nblue sea", "red\nblue"),
    ],
)
def test_pasted_lines_are_read_in_the_layouts_of_files(references, predictions):
    pairs, _ = read_pasted_text(references, predictions, "en")
    assert (pairs.references, pairs.predictions) == (["red sky", "blue sea"], ["red", "blue"])


def test_one_pasted_line_keeps_a_first_word_that_resembles_an_id():
    transcripts, _ = read_pasted_text("B52 landed", "B52 land", "en")
    assert transcripts.references == ["B52 landed"]


@pytest.mark.parametrize(
    ("references", "predictions", "pairs"),
    [
        ("a\nb\n", "a\r\nb", [("a", "a"), ("b", "b")]),
        ("a\nb", "a\n", [("a", "a"), ("b", "")]),
        ("a\nb", "\nb\n\n", [("a", ""), ("b", "b")]),
        ("a", "", [("a", "")]),
    ],
)
def test_pasted_lines_pair_by_position(references, predictions, pairs):
    pasted, _ = read_pasted_text(references, predictions, "es")
    assert list(zip(pasted.references, pasted.predictions, strict=True)) == pairs


def test_text_that_cannot_be_scored_is_explained():
    with pytest.raises(InputError, match="3 lines of references and 1 of predictions"):
        read_pasted_text("a\nb\nc", "a", "es")
    with pytest.raises(InputError, match=r"^mine\.csv holds no"):
        read_uploaded_files({"predictions": ("mine.csv", b"")}, "es")


def test_normalizers_of_other_languages_are_omitted_unless_selected():
    transcripts, _ = read_pasted_text("Son las 8.", "son las ocho", "es")
    results = score_with_normalizers(transcripts, "taigi")
    assert list(results) == ["fair", "none", "whisper-basic", "iberian", "taigi"]
    rates = [results[name].summary["wer"] for name in ("fair", "none", "whisper-basic")]
    assert rates == pytest.approx([0, 2 / 3, 1 / 3])


def test_detected_encoding_is_returned_as_a_warning():
    content = "reference,prediction\nmañana,mañana\n".encode("cp1252")
    pairs, warnings = read_uploaded_files({"predictions": ("mine.csv", content)}, "es")
    assert list(pairs.references) == ["mañana"]
    assert warnings[0].startswith("mine.csv is not UTF-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "lines"),
    [("a", 500_001), ("a" * 200_001, 1), ("a" * 100_000, 51)],
    ids=["pairs", "text", "total"],
)
def test_text_over_the_limits_is_rejected(line, lines):
    text = "\n".join([line] * lines)
    with pytest.raises(InputError, match=r"This page scores up to.*asr-atlas score"):
        score_with_normalizers(read_pasted_text(text, text, "es")[0], "fair")


def test_messages_name_controls_and_omit_remedies_that_need_other_options():
    with pytest.raises(InputError, match="Give the references with “References, unless that file has them”"):
        read_uploaded_files({"predictions": ("mine.txt", b"u1 red sky\nu2 blue sea\n")}, "en")
    content = "reference,prediction\nmañana,mañana\n".encode("cp1252")
    _, (warning,) = read_uploaded_files({"predictions": ("mine.csv", content)}, "es")
    assert "`" not in warning
    assert "--" not in warning
