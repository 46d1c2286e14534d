"""The review page. It is one custom component, because Gradio's built-in ones lag behind a fast typist."""

from base64 import b64encode
from collections import defaultdict
from dataclasses import asdict
from typing import Any

import gradio as gr

from asr_atlas.app.server import read_static
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.waveform import AudioError
from asr_atlas.curation.columns import FLAG_REASONS
from asr_atlas.curation.review.decisions import MAX_CHARACTERS, REJECTION_REASONS, Action, Review
from asr_atlas.curation.review.hints import GUIDELINES, HintFinder
from asr_atlas.utils.errors import InputError


def build_review_page(review: Review, reviewer: str, *, settling: bool = False) -> gr.Blocks:
    """Return the page on which `reviewer` works. It shows others' decisions only when `settling` disputes."""
    session = _ReviewSession(review, reviewer, settling)

    def handle_request(request: dict[str, Any]) -> dict[str, Any]:
        try:
            return session.respond(request)
        except (InputError, OSError) as error:
            return {"error": str(error)}

    with gr.Blocks(title="Review · ASR Atlas", analytics_enabled=False) as page:
        gr.HTML(
            html_template=read_static("review.html"),
            css_template=read_static("review.css"),
            js_on_load=read_static("review.js"),
            server_functions=[handle_request],
            apply_default_css=False,
        )
    return page


class _ReviewSession:
    """The server side of review.js, for one reviewer."""

    def __init__(self, review: Review, reviewer: str, settling: bool) -> None:
        self._review, self._reviewer, self._settling = review, reviewer, settling
        self._languages = [clip.text_language or clip.language for clip in review.clips]
        texts = defaultdict(list)
        for language, clip, state in zip(self._languages, review.clips, review.states, strict=True):
            decision = state.final_decision
            texts[language].append(decision.text if decision and decision.text else clip.text)
        self._hint_finders = {language: HintFinder(language, texts[language]) for language in texts}

    def respond(self, request: dict[str, Any]) -> dict[str, Any]:
        command, index, text = request["command"], request.get("index"), str(request.get("text", ""))
        if command == "start":
            session = {"reviewer": self._reviewer, "settling": self._settling}
            return {**session, "reasons": REJECTION_REASONS, "guidelines": GUIDELINES, **self._show_next(-1)}
        if type(index) is not int or not 0 <= index < len(self._review.clips):
            raise InputError("There is no such clip. Reload the page.")
        hint_finder = self._hint_finders[self._languages[index]]
        if command == "show":
            return self._show_clip(index)
        if command == "type":
            self._review.record(index, "type", self._reviewer, text)
            return {"hints": hint_finder.find_hints(text)}
        if command == "save":
            action: Action = "settle" if self._settling else "review"
            self._review.record(index, action, self._reviewer, text, request.get("rejection") or "")
            hint_finder.count_spellings([text])
        return self._show_next(index)

    def _show_next(self, after: int) -> dict[str, Any]:
        index = self._review.find_next_index(self._reviewer, after, settling=self._settling)
        if index is None:
            return {"index": None, "progress": self._format_progress()}
        return self._show_clip(index)

    def _show_clip(self, index: int) -> dict[str, Any]:
        clip, state, language = self._review.clips[index], self._review.states[index], self._languages[index]
        saved = state.settlement if self._settling else state.decisions.get(self._reviewer)
        versions = list(state.decisions.values()) if self._settling else []
        saved_texts = (decision.text for decision in (saved, *versions) if decision and decision.text)
        text = state.unconfirmed_texts.get(self._reviewer, next(saved_texts, clip.text))
        flags = list(filter(None, clip.extra.get(FLAG_REASONS, "").split("; ")))
        try:
            audio = f"data:audio/wav;base64,{b64encode(encode(clip.load_waveform())).decode()}"
        except (AudioError, OSError) as error:
            audio, flags = "", [*flags, f"unreadable: {error}"]
        if saved:
            label = f"You rejected this for {saved.rejection}" if saved.rejection else "Saved"
        elif versions:
            label = "Disputed"
        else:
            label = "Machine draft" if clip.text_origin == "machine" else "To check"
        return {
            "index": index,
            "title": f"Clip {index + 1:,} of {len(self._review.clips):,}: {clip.id}",
            "language": language,
            "state": label,
            "audio": audio,
            "text": text,
            "flags": flags,
            "versions": list(map(asdict, versions)),
            "hints": self._hint_finders[language].find_hints(text[:MAX_CHARACTERS]),
            "progress": self._format_progress(),
        }

    def _format_progress(self) -> str:
        counts = self._review.status_counts
        return " · ".join(f"{count:,} {status}" for status, count in counts.items() if count)
