"""The Try it tab: a recording, an upload or an example, transcribed by up to three models."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from textwrap import shorten
from typing import Any, NamedTuple

import gradio as gr

from asr_atlas.api.datasets import load_clips
from asr_atlas.app.rendering import (
    create_language_dropdown,
    create_panel,
    get_listed_tag,
    is_taigi,
    render,
    render_notice,
)
from asr_atlas.app.server import UPLOAD_TTL_SECONDS, UploadCache
from asr_atlas.app.settings import Settings
from asr_atlas.app.tabs.controls import UNQUEUED_EVENT
from asr_atlas.audio.decoding import decode
from asr_atlas.audio.encoding import encode
from asr_atlas.audio.waveform import AudioError, get_duration
from asr_atlas.corpora.clip import Clip
from asr_atlas.corpora.sources.local import DEMO
from asr_atlas.results.formatting import get_language_name
from asr_atlas.runs.batching import transcribe_clips
from asr_atlas.runs.model_pool import ModelPool
from asr_atlas.runs.options import RunOptions
from asr_atlas.runs.record import describe_hardware
from asr_atlas.scoring.alignment import align
from asr_atlas.scoring.score import score
from asr_atlas.systems.resolver import is_service
from asr_atlas.text.languages import canonicalize_language, get_base_language
from asr_atlas.utils.errors import AtlasError, InputError, Option, format_values
from asr_atlas.utils.messages import format_for_browser

type GpuDecorator = Callable[[Callable[..., Transcription]], Callable[..., Transcription]]

_MAX_MODELS = 3
_MAX_EXAMPLES = 200
_MAX_REFERENCE_LENGTH = 20_000
# The label of the control for each option.
_LABELS = {"language": "Spoken language", "model": f"Models (up to {_MAX_MODELS})"}


class Transcription(NamedTuple):
    """One model's result. It has only plain values, because ZeroGPU returns it from another process."""

    model: str
    text: str = ""
    error: str | None = None
    seconds: float | None = None
    hardware: str = ""
    is_language_supported: bool | None = None


@dataclass(frozen=True)
class _UploadedAudio:
    content: bytes

    def fetch(self) -> bytes:
        return self.content

    def get_cache_key(self) -> str:
        return ""


def add_try_it(settings: Settings, uploads: UploadCache, on_gpu: GpuDecorator | None) -> None:
    """Add the tab's components to the current context. `on_gpu` wraps each call of a local model."""
    services = [model for model in settings.models if is_service(model)]
    if services and not settings.allow_paid_services:
        problem = f"Users would spend your credit on {format_values(services)}."
        raise InputError(f"{problem} Add ", Option("allow_paid_services", True), ", or remove it.")
    examples = load_examples(settings.examples)
    pool = ModelPool(settings.memory_gb, settings.device)

    def run_model(model: str, content: bytes, language: str) -> Transcription:
        return _transcribe_upload(pool, model, content, language)

    run_local_model = on_gpu(run_model) if on_gpu else run_model

    def transcribe(path: str | None, language: str, models: list[str], reference: str) -> Iterator[str]:
        try:
            if path is None:
                raise InputError("Record or upload a clip, or select an example.")
            content, language = uploads.read(path), canonicalize_language(language)
            _validate_request(models or [], reference or "")
            seconds = measure_upload_seconds(content, settings.upload_seconds)
            cards: list[dict[str, Any]] = []
            values = {"cards": cards, "models": models, "seconds": seconds, "tag": language}
            for model in models:
                yield render("transcriptions", **values)
                run = run_model if model in services else run_local_model
                cards.append(_build_card(run(model, content, language), reference or "", language))
            yield render("transcriptions", **values)
        except AtlasError as error:
            yield render_notice(format_for_browser(error, _LABELS), "error")

    def load_example(label: str) -> tuple[bytes, str, str]:
        clip = examples[label]
        return encode(clip.load_waveform()), get_listed_tag(clip.language), clip.text

    def clear_example(label: str | None, reference: str) -> tuple[None, Any]:
        # The user's clip must not be scored against the reference of an example.
        is_example_reference = label in examples and reference == examples[label].text
        return None, ("" if is_example_reference else gr.skip())

    with gr.Row():
        with gr.Column(scale=2, min_width=320):
            audio = gr.Audio(
                sources=["upload", "microphone"],
                type="filepath",
                label="Your clip",
                editable=False,
                buttons=[],
                elem_id="clip",
            )
            example = gr.Dropdown(list(examples), value=None, label="Or pick an example")
            example_tags = (clip.language for clip in examples.values())
            language = create_language_dropdown(_LABELS["language"], example_tags)
            models = gr.Dropdown(
                list(settings.models),
                value=[model for model in settings.models if model not in services][:1],
                multiselect=True,
                max_choices=_MAX_MODELS,
                label=_LABELS["model"],
            )
            reference = gr.Textbox(label="Reference (optional)", lines=2, placeholder="Gives an error rate")
            button = gr.Button("Transcribe", variant="primary")
        with gr.Column(scale=3, min_width=320):
            panel = create_panel(render("try_intro"), "transcriptions")
            create_panel(render("try_limits", settings=settings, ttl=UPLOAD_TTL_SECONDS, services=services))

    example.input(load_example, example, [audio, language, reference], api_visibility="private", queue=False)
    audio_changes = [audio.upload, audio.start_recording, audio.clear]
    gr.on(audio_changes, clear_example, [example, reference], [example, reference], **UNQUEUED_EVENT)
    button.click(transcribe, [audio, language, models, reference], panel, show_progress="minimal")


def load_examples(dataset: str | None) -> dict[str, Clip]:
    """Return the clips of the operator's `dataset` and then those of the demo, by their dropdown label."""
    try:
        clips = load_clips(dataset) if dataset else []
    except InputError as error:
        # The operator gave the dataset as `examples`.
        parts = (Option("examples") if part == Option("dataset") else part for part in error.args)
        raise InputError(*parts) from None
    if len(clips) > _MAX_EXAMPLES:
        raise InputError(
            Option("examples", dataset), f" has {len(clips):,} clips, over {_MAX_EXAMPLES}. Use fewer."
        )
    examples = {}
    counts: Counter[str] = Counter()
    for clip in (*clips, *load_clips(DEMO)):
        counts[clip.language] += 1
        examples[_format_example_label(clip, counts[clip.language])] = clip
    return examples


def _format_example_label(clip: Clip, number: int) -> str:
    label = f"{get_language_name(clip.language)} {number}"
    if clip.synthetic:
        label += ", synthetic"
    if clip.text_language and get_base_language(clip.text_language) != get_base_language(clip.language):
        label += f", {get_language_name(clip.text_language)} reference"
    excerpt = shorten(clip.text, 45, placeholder="…")
    # `shorten` treats unspaced text as one long word.
    return f"{label}: {clip.text[:20]}…" if excerpt == "…" else f"{label}: {excerpt}"


def _validate_request(models: list[str], reference: str) -> None:
    if not 1 <= len(models) <= _MAX_MODELS:
        raise InputError(f"Choose from one to {_MAX_MODELS} models.")
    if len(reference) > _MAX_REFERENCE_LENGTH:
        raise InputError(f"The reference is longer than {_MAX_REFERENCE_LENGTH:,} characters. Shorten it.")


def measure_upload_seconds(content: bytes, max_seconds: float) -> float:
    """Return the duration of the audio file `content`. Raises InputError once it exceeds `max_seconds`."""
    if not content:
        raise InputError("The file is empty. Record or upload it again.")
    try:
        return get_duration(decode(content, max_seconds=max_seconds))
    except AudioError as error:
        remedy = f"Give up to {max_seconds:g} s of speech as WAV, MP3, M4A, FLAC, Ogg or WebM."
        raise InputError(f"This clip cannot be used: {error}. {remedy}") from None


def _transcribe_upload(pool: ModelPool, model: str, content: bytes, language: str) -> Transcription:
    clip = Clip(id="clip", audio=_UploadedAudio(content), text="", language=language, corpus="upload")
    try:
        with pool.acquire(model) as (plan, system, _):
            (outcome,) = transcribe_clips(system, [clip], RunOptions(latency=True))
            is_supported = system.resolve_language(language).supported
    except AtlasError as error:
        return Transcription(model, error=format_for_browser(error, _LABELS))
    text, hardware = outcome.prediction or "", describe_hardware(plan.device)["name"]
    return Transcription(model, text, outcome.error, outcome.seconds, hardware, is_supported)


def _build_card(transcription: Transcription, reference: str, language: str) -> dict[str, Any]:
    if transcription.error or not reference.strip():
        return {"transcription": transcription, "score": None}
    text = transcription.text
    result = score([reference], [text], language=language, unit="char" if is_taigi(language) else None)
    edits = align(reference, text, language=language, unit=result.unit)
    return {"transcription": transcription, "score": result, "edits": edits}
