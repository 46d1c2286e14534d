"""The peer of the leaderboard's Try it and Score text tabs: the Gradio app that one writes in ten minutes."""

from pathlib import Path

import gradio as gr
from cases_scoring import score_with_jiwer
from transformers import pipeline

from asr_atlas.audio.decoding import decode

recognizer = pipeline("automatic-speech-recognition", "openai/whisper-tiny")


def transcribe(path: str, language: str) -> str:
    """Return the transcript of the audio file `path` in `language`."""
    waveform = decode(Path(path).read_bytes())
    return recognizer(waveform, generate_kwargs={"language": language, "num_beams": 1})["text"]


def score_text(references: str, predictions: str) -> str:
    """Return the WER and CER of the lines of `predictions`."""
    words, characters = score_with_jiwer(references.split("\n"), predictions.split("\n"))
    return f"WER {words.wer:.2%}, CER {characters.cer:.2%}"


page = gr.TabbedInterface(
    [
        gr.Interface(transcribe, [gr.Audio(type="filepath"), "text"], "text", flagging_mode="never"),
        gr.Interface(score_text, ["text", "text"], "text", flagging_mode="never"),
    ],
    analytics_enabled=False,
)
print(page.launch(quiet=True, prevent_thread_lock=True)[1], flush=True)
page.block_thread()
