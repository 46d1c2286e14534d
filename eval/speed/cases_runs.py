"""Start-up, audio decoding, and the runner around a system that takes no time."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import librosa
from harness import Case

from asr_atlas import evaluate_model
from asr_atlas.audio.decoding import decode
from asr_atlas.audio.encoding import encode
from asr_atlas.corpora.sources.local import DEMO_MANIFEST

CLIP_COUNT = 40_000
# Codec and rate. The MP3 matches Common Voice's.
FORMATS = {
    "mp3": ("libmp3lame", 48_000),
    "wav": ("pcm_s16le", 16_000),
    "flac": ("flac", 16_000),
    "opus": ("libopus", 16_000),
}
SYSTEM = """
def transcribe(waveform, language):
    return f"el tren {len(waveform) % 89} llega a las ocho de la tarde"
"""


def run_python(*arguments: object) -> None:
    """Run the interpreter with `arguments` in a new process."""
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def write_clip(path: Path, waveform) -> Path:
    """Write `waveform` to `path` in the format of its suffix, and return `path`."""
    codec, rate = FORMATS[path.suffix[1:]]
    frame = av.AudioFrame.from_ndarray(waveform[None], format="fltp", layout="mono")
    frame.sample_rate = 16_000
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, rate=rate, layout="mono")
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def write_corpus(directory: Path, clip_count: int) -> Path:
    """Write a manifest of distinct clips of a few milliseconds, so that only the runner is timed."""
    directory.mkdir()
    header = encode(decode(DEMO_MANIFEST.with_name("es-1.opus"))[:160])[:-4]
    with (directory / "manifest.jsonl").open("w") as manifest:
        for number in range(clip_count):
            (directory / f"{number}.wav").write_bytes(header + number.to_bytes(4, "little"))
            row = {"audio": f"{number}.wav", "text": f"El tren {number % 97} llega a las ocho de la noche."}
            row |= {"language": ("es", "ca", "gl", "eu")[number % 4], "speaker": str(number % 203)}
            print(json.dumps(row | {"sex": "fm"[number % 203 % 2]}), file=manifest)
    return directory / "manifest.jsonl"


def build_cases(work: Path) -> Iterator[Case]:
    """Yield the timing cases, whose files are written to `work`."""
    yield Case("Start-up", "CLI", "`--help`", partial(run_python, "-m", "asr_atlas", "--help"), repeats=7)

    waveforms = [decode(path) for path in sorted(DEMO_MANIFEST.parent.glob("*.opus"))]
    for suffix in FORMATS:
        files = [write_clip(work / f"{number}.{suffix}", clip) for number, clip in enumerate(waveforms)] * 10
        yield Case(
            "Decoding audio",
            "Python",
            f"{len(files)} {suffix.upper()} clips",
            lambda files=files: [decode(path) for path in files],
            "librosa.load",
            lambda files=files: [librosa.load(path, sr=16_000) for path in files],
            repeats=5,
        )

    (work / "system.py").write_text(SYSTEM)
    model, manifest, output_directory = (
        f"python:{work}/system.py:transcribe",
        write_corpus(work / "corpus", CLIP_COUNT),
        work / "out",
    )
    command = partial(
        run_python,
        "-m",
        "asr_atlas",
        "eval",
        "--model",
        model,
        "--dataset",
        manifest,
        "--out",
        output_directory,
    )
    yield Case("A run with an instant system", "CLI", f"{CLIP_COUNT:,} clips", command, repeats=1)
    yield Case("Repeating a finished run", "CLI", f"{CLIP_COUNT:,} clips", command)
    repeat = partial(evaluate_model, model, manifest, out=output_directory)
    yield Case("Repeating a finished run", "Python", f"{CLIP_COUNT:,} clips", repeat, repeats=1)
