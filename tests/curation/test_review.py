import pytest
from support.recordings import make_clip

from asr_atlas.curation.review.decisions import ClipReview, Decision, Review, compute_agreement
from asr_atlas.curation.review.hints import HintFinder
from asr_atlas.utils.errors import InputError


def make_drafts(count, duration=2.0):
    return [make_clip(str(n), text_origin="machine", duration=duration) for n in range(count)]


def test_only_clips_with_an_undisputed_decision_get_human_origin(tmp_path):
    ana, dan = Review(make_drafts(7), tmp_path), Review(make_drafts(7), tmp_path)
    for index, text in enumerate(["Una.", "Două, trei.", "oraș", "oraș", "cinci"]):
        ana.record(index, "review", "ana", text)
    ana.record(5, "review", "ana", "", "music")
    ana.record(6, "type", "ana", "half a sen")
    assert dan.find_next_index("dan", -1, settling=False) == 0
    for index, text in {1: "două trei", 2: "oras", 3: "orașe"}.items():
        dan.record(index, "review", "dan", text)
    dan.record(4, "review", "dan", "", "overlap")
    assert ana.find_next_index("ana", 2, settling=True) == 3
    ana.record(3, "settle", "ana", "orașul")

    reopened = Review(make_drafts(7), tmp_path)
    clips = reopened.build_reviewed_clips()
    assert [(clip.text, clip.text_origin, clip.extra["review"]) for clip in clips] == [
        ("Una.", "human", "reviewed once"),
        ("Două, trei.", "human", "agreed"),
        ("text 2", "machine", "disputed"),
        ("orașul", "human", "settled"),
        ("text 4", "machine", "disputed"),
        ("text 6", "machine", "unreviewed"),
    ]
    assert reopened.states[6].unconfirmed_texts == {"ana": "half a sen"}
    dan.record(3, "review", "dan", "orașele")
    assert dan.states[3].status == "disputed"


def test_empty_text_and_a_log_of_other_cuts_are_rejected(tmp_path):
    review = Review(make_drafts(2), tmp_path)
    with pytest.raises(InputError, match="empty"):
        review.record(0, "review", "ana", "  ")
    review.record(0, "review", "ana", "una")
    with pytest.raises(InputError, match="review of other clips"):
        Review(make_drafts(2, duration=3.0), tmp_path)


def test_agreement_matches_textbook_kappa_example():
    keep, other, reject = Decision("", "a b c d"), Decision("", "A b, c x"), Decision("", rejection="music")
    pairs = [(keep, keep)] * 15 + [(keep, other)] * 5 + [(keep, reject)] * 5
    pairs += [(reject, keep)] * 10 + [(reject, reject)] * 15
    agreement = compute_agreement([ClipReview({"ana": first, "dan": second}) for first, second in pairs])
    assert agreement == pytest.approx((50, 0.7, 0.4, 0.75, 5 / 80))
    assert compute_agreement([ClipReview({"ana": keep, "dan": keep})]).kappa is None


def test_hints_cover_digits_abbreviations_and_diacritics():
    finder = HintFinder("ro", ["un oraș mare", "Oraș mic", "un oras"])
    suggestions = {
        hint.text: hint.suggestions
        for hint in finder.find_hints("Oras cu 90.000 lei, dl. Ţiriac, SUA, 5 km, café")
    }
    assert suggestions.pop("90.000")[0] == "nouăzeci de mii"
    assert suggestions == {
        "5": ("cinci",),
        **dict.fromkeys(["dl.", "SUA", "km", "café"], ()),
        "Oras": ("Oraș",),
        "Ţiriac": ("Țiriac",),
    }
    assert finder.find_hints("După ce i-au legat bine pe cei doi, dintr-un oraș. Gata.") == []
    assert HintFinder("tr", []).find_hints("İşte kaç kișİ ışık")[0].suggestions == ("kişİ",)
