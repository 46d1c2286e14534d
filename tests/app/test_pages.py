"""Every tab, in a real Chromium."""

import csv
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect
from support.browser import PHONE, launch_chromium, open_page
from support.leaderboard import (
    FORMULA,
    MARKUP,
    SPANISH_CLIP,
    SPANISH_TEXT,
    open_tab,
    select_option,
    serve_leaderboard,
)

from asr_atlas.audio.encoding import encode
from asr_atlas.cli.main import main

pytestmark = pytest.mark.slow
# Generous, for a busy machine: a wait ends as soon as its condition holds.
TIMEOUT_MS = 60_000
UPLOAD = re.compile(r"/upload(\?|$)")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def url(browser, runs):
    with serve_leaderboard(
        results=str(runs), models=["openai/whisper-tiny"], upload_seconds=20, upload_mb=1
    ) as url:
        yield url


@pytest.fixture(scope="module")
def page(browser, url):
    """One page for most tests, since opening the page costs more than using it."""
    with open_page(browser, url, permissions=["microphone"]) as page:
        page.set_default_timeout(TIMEOUT_MS)
        yield page


def click_control(page, text):
    page.locator("#controls label", has_text=text).click()


def assert_markup_stayed_text(page, panel):
    expect(page.locator(panel)).to_contain_text(MARKUP)
    assert not page.locator(f"{panel} img").count()
    assert page.evaluate("window.broken") is None


def upload_clip(page, file):
    if (clear := page.locator("#clip").get_by_role("button", name="Clear")).count():
        clear.click()
    with page.expect_response(UPLOAD):
        page.locator("#clip input[type=file]").set_input_files(file)
    expect(clear).to_be_visible()


def test_ranking_follows_the_filters_and_downloads_as_csv(page):
    models, conclusion = page.locator("#ranking tbody .model"), page.locator("#ranking .conclusion")
    expect(conclusion).to_contain_text("best has the lowest WER")
    assert_markup_stayed_text(page, "#ranking")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    with download.value.path().open(encoding="utf-8-sig") as file:
        assert [row["Model"] for row in csv.DictReader(file)] == [
            "org/best",
            "org/basque",
            MARKUP,
            f"'{FORMULA}",
        ]

    page.locator("#ranking thead").get_by_role("button", name="Basque").click()
    expect(models.first).to_contain_text("basque")
    click_control(page, "Spanish")
    expected = r"For Basque\s+basque \(possibly contaminated\) has the lowest WER, 0.00%"
    expect(conclusion).to_contain_text(re.compile(expected))
    click_control(page, "Commercial use")
    expect(models).to_have_count(2)
    click_control(page, "Commercial use")

    click_control(page, "CAMÕES")
    expect(page.locator("#ranking h2")).to_contain_text("published")
    click_control(page, "AAP")
    expect(page.locator("#ranking thead")).to_contain_text("AAP")
    click_control(page, "calls")
    expect(conclusion).to_contain_text("On calls")


def test_charts_follow_the_filters(page):
    open_tab(page, "Charts")
    expect(page.locator("#chart-cards figure svg")).to_have_count(4)
    expect(page.locator("#chart-cards")).to_contain_text("Female: 60 clips of 10 speakers")
    click_control(page, "Basque")
    expect(page.locator("#chart-cards")).to_contain_text("Female: 30 clips of 5 speakers")
    assert page.evaluate("window.broken") is None


def test_explorer_filters_paginates_and_plays_audio(page):
    open_tab(page, "Explorer")
    clips = page.locator("#clips")
    expect(clips).to_contain_text("Clips 1 to 10 of 120")
    expect(page.locator("#confusions")).to_contain_text("ruido")
    clips.get_by_role("button", name="Next").first.click()
    expect(clips).to_contain_text("Clips 11 to 20 of 120")
    clips.get_by_role("button", name="Listen").first.click()
    page.wait_for_function("document.querySelector('#clips audio')?.duration > 0")

    select_option(page, "Second system", "<img")
    select_option(page, "Failure", "Looping")
    expect(clips).to_contain_text("Clips 1 to 1 of 1")
    expect(clips.locator("audio")).to_have_count(0)
    select_option(page, "Failure", "Any")
    select_option(page, "Speaker", "s1")
    select_option(page, "Language", "Basque")
    expect(clips).to_contain_text("Clips 1 to 6 of 6")
    expect(clips.get_by_title(MARKUP)).to_have_count(1)
    assert_markup_stayed_text(page, "#clips")
    select_option(page, "Diff", "Characters")
    expect(clips.locator(".clip").first).to_contain_text("CER")


def test_an_upload_is_transcribed_by_whisper_and_not_kept(page, upload_directory):
    open_tab(page, "Try it")
    transcriptions, reference = page.locator("#transcriptions"), page.get_by_label("Reference (optional)")
    select_option(page, "Or pick an example", "Basque 1")
    expect(page.get_by_label("Spoken language")).to_have_value("Basque")
    expect(reference).not_to_be_empty()
    upload_clip(page, SPANISH_CLIP)
    expect(reference).to_be_empty()
    select_option(page, "Spoken language", "Spanish")
    reference.fill(SPANISH_TEXT)
    assert list(upload_directory.rglob(SPANISH_CLIP.name))
    page.get_by_role("button", name="Transcribe").click()
    expect(transcriptions.locator(".transcript")).to_contain_text("quiero reservar una mesa")
    expect(transcriptions).to_contain_text(re.compile(r"WER \d+\.\d\d%.*of\s+9 words.*Took \d", re.DOTALL))
    assert not list(upload_directory.rglob(SPANISH_CLIP.name))


def test_an_upload_under_taigi_gets_a_cer_and_the_caveat(page):
    open_tab(page, "Try it")
    upload_clip(page, SPANISH_CLIP.with_name("es-2.opus"))
    select_option(page, "Spoken language", "Taigi")
    page.get_by_label("Reference (optional)").fill("今天天氣很熱")
    page.get_by_role("button", name="Transcribe").click()
    transcriptions = page.locator("#transcriptions")
    expect(transcriptions).to_contain_text(re.compile(r"CER \d+\.\d\d%.*of\s+6 characters", re.DOTALL))
    expect(transcriptions).to_contain_text("references are Mandarin")
    expect(transcriptions).to_contain_text("does not support Taigi")


def test_a_recording_is_transcribed(page):
    open_tab(page, "Try it")
    clip = page.locator("#clip")
    select_option(page, "Spoken language", "Galician")
    clip.get_by_role("button", name="Record audio").click()
    clip.get_by_role("button", name="Record", exact=True).click()
    page.wait_for_timeout(1500)  # Chromium's fake microphone beeps.
    with page.expect_response(UPLOAD):
        clip.get_by_role("button", name="Stop", exact=True).click()
    expect(clip.get_by_role("button", name="Play", exact=True)).to_be_visible()
    page.get_by_role("button", name="Transcribe").click()
    expect(page.locator("#transcriptions")).to_contain_text(re.compile(r"s of Galician.*Took", re.DOTALL))
    clip.get_by_role("button", name="Upload file").click()


def test_unusable_uploads_get_a_clear_message(page):
    open_tab(page, "Try it")
    long = encode(np.zeros(16_000 * 21, np.float32), "flac")
    for name, content, message in (
        ("corrupt.wav", b"this is not audio", "not readable as audio"),
        ("empty.wav", b"", "The file is empty"),
        ("long.flac", long, "longer than the limit of 20 s"),
    ):
        upload_clip(page, {"name": name, "mimeType": "audio/wav", "buffer": content})
        page.get_by_role("button", name="Transcribe").click()
        expect(page.locator("#transcriptions").get_by_role("alert")).to_contain_text(message)
    page.locator("#clip").get_by_role("button", name="Clear").click()
    large = {"name": "large.wav", "mimeType": "audio/wav", "buffer": bytes(2**20 + 1)}
    page.locator("#clip input[type=file]").set_input_files(large)
    expect(page.get_by_text(re.compile("maximum allowed size")).first).to_be_visible()


def test_pasted_and_uploaded_text_is_scored(page):
    open_tab(page, "Score text")
    scores = page.locator("#text-scores")
    page.get_by_label("References, one per line").fill("Son las 8.")
    page.get_by_label("Predictions, one per line").fill("son las ocho")
    page.get_by_role("button", name="Score", exact=True).click()
    expect(scores.locator(".stat b").first).to_have_text("0.00%")
    expect(scores.get_by_role("row", name="whisper-basic")).to_contain_text("33.33")

    open_tab(page, "Upload")
    table = f"reference\tprediction\nhola\t{MARKUP}\n".encode()
    page.locator("#predictions-file input").set_input_files(
        {"name": "a.tsv", "mimeType": "text/plain", "buffer": table}
    )
    expect(page.locator("#predictions-file")).to_contain_text(".tsv")
    page.get_by_role("button", name="Score the files").click()
    assert_markup_stayed_text(page, "#text-scores")


def test_about_gives_each_protocol_its_limits_and_citation(page):
    open_tab(page, "About")
    for title in ("Iberian ASR", "CAMÕES", "RO-N3WS", "Breeze Taigi"):
        card = page.locator("#protocols .card", has=page.get_by_role("heading", name=title, exact=True))
        expect(card.locator("dt")).to_contain_text(["Protocol", "Limits", "Cite"])


def test_no_tab_is_wider_than_a_phone(page):
    page.set_viewport_size(PHONE)
    for tab in ("Leaderboard", "Charts", "Explorer", "Try it", "Score text", "Submit", "About"):
        open_tab(page, tab)
        expect(page.get_by_role("tab", name=tab, exact=True)).to_have_attribute("aria-selected", "true")
        page.wait_for_function("document.documentElement.scrollWidth <= innerWidth")
        widths = page.locator(".atlas:visible").evaluate_all(
            "all => all.map(x => x.getBoundingClientRect().right)"
        )
        assert max(widths) <= PHONE["width"], tab


def test_submission_is_evaluated_and_appears_in_the_ranking(browser, hub, checkpoint, runs, calls, tmp_path):
    out = tmp_path / "runs"
    shutil.copytree(runs / "org--best", out / "org--best")
    hub.add("org/pickled", {"config.json": "{}", "pytorch_model.bin": b"x"})
    with serve_leaderboard(results=str(out)) as url, open_page(browser, url) as page:
        open_tab(page, "Submit")
        page.get_by_label("Training data").fill(MARKUP)
        select_option(page, "Corpora of this benchmark that it was trained on, in any split", "calls")
        page.keyboard.press("Escape")
        for model, message in (
            ("org/pickled", "no model.safetensors"),
            ("org/tiny", f"pinned to commit {checkpoint[:7]}"),
            ("org/tiny", "already in the queue"),
        ):
            page.get_by_label("Model on the Hub").fill(model)
            page.get_by_role("button", name="Submit", exact=True).click()
            expect(page.locator("#submitted")).to_contain_text(message)
        expect(page.locator("#queue tbody")).to_contain_text("pending")
        assert_markup_stayed_text(page, "#queue")

        assert (
            main(["queue", "run", str(out / "submissions"), "--dataset", str(calls), "--out", str(out)]) == 0
        )
        page.reload()
        row = page.locator("#ranking").get_by_role("row", name=f"tiny ({checkpoint[:7]})")
        expect(row).to_contain_text("possibly contaminated")
        open_tab(page, "Submit")
        expect(page.locator("#queue tbody")).to_contain_text("finished")
