"""Building and opening datasets, compared with the `datasets` library doing the same job.

Run by itself, it builds HOURS of audio with the command and prints the speed and the peak memory:

    python eval/speed/cases_datasets.py 10 [DIRECTORY]

DIRECTORY holds the clips to repeat. By default they are the demo's, as 48 kHz MP3.
"""

import csv
import io
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import cycle
from pathlib import Path

import numpy as np
import soundfile
from harness import Case

from asr_atlas import build_dataset, load_clips
from asr_atlas.utils.paths import AUDIO_SUFFIXES


def write_demo_clips(directory: Path, suffix: str) -> list[Path]:
    """Write the demo's clips at 48 kHz, the rate of Common Voice and OpenSLR, and return their paths."""
    directory.mkdir(parents=True)
    for clip in load_clips("demo"):
        soundfile.write(directory / f"{clip.id}{suffix}", np.repeat(clip.load_waveform(), 3), 48_000)
    return sorted(directory.iterdir())


def write_manifest(directory: Path, clips: Sequence[Path], hours: float) -> Path:
    """Write a manifest of `hours` of audio that cycles through links to `clips`, and return its path."""
    directory.mkdir()
    lengths = {path: soundfile.info(path).duration for path in clips}
    remaining_seconds = hours * 3600
    with (directory / "metadata.csv").open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["file_name", "text", "language", "speaker"])
        for index, path in enumerate(cycle(clips)):
            (directory / f"{index}{path.suffix}").symlink_to(path.absolute())
            writer.writerow([f"{index}{path.suffix}", f"la frase número {index}", "es", f"s{index % 50}"])
            if (remaining_seconds := remaining_seconds - lengths[path]) <= 0:
                break
    return directory / "metadata.csv"


def build_with_atlas(manifest: Path, work_directory: Path) -> Path:
    """Build the dataset of `manifest` in a new directory, and return that directory."""
    output_directory = Path(tempfile.mkdtemp(dir=work_directory))
    build_dataset(manifest, output_directory)
    return output_directory


def build_with_datasets(manifest: Path, work_directory: Path) -> None:
    """Build the same result with `datasets`: embedded audio that is known to decode, with its duration."""
    import datasets

    def embed(row: dict[str, str]) -> dict[str, object]:
        content = (manifest.parent / row["file_name"]).read_bytes()
        samples, rate = soundfile.read(io.BytesIO(content), dtype="float32")
        return {"audio": {"bytes": content, "path": row["file_name"]}, "duration": len(samples) / rate}

    output_directory = tempfile.mkdtemp(dir=work_directory)
    rows = datasets.Dataset.from_csv(str(manifest), cache_dir=output_directory).map(embed)
    rows.cast_column("audio", datasets.Audio(decode=False)).to_parquet(f"{output_directory}/test.parquet")


def read_with_atlas(directory: Path) -> int:
    """Read all audio of the dataset in `directory`, and return its size in bytes."""
    return sum(len(clip.audio.fetch()) for clip in load_clips(directory))


def read_with_datasets(directory: Path, work_directory: Path) -> int:
    """Do the same as `read_with_atlas` with `datasets`."""
    import datasets

    rows = datasets.load_dataset(str(directory), split="test", cache_dir=tempfile.mkdtemp(dir=work_directory))
    return sum(len(row["audio"]["bytes"]) for row in rows.cast_column("audio", datasets.Audio(decode=False)))


def run_build_command(manifest: Path, work_directory: Path) -> None:
    """Build the dataset of `manifest` with the CLI."""
    arguments = ["dataset", "build", manifest, "--out", tempfile.mkdtemp(dir=work_directory)]
    subprocess.run([sys.executable, "-m", "asr_atlas", *arguments], check=True, capture_output=True)


def build_cases(work_directory: Path) -> Iterator[Case]:
    """Yield the cases for building and reading datasets."""
    import datasets

    datasets.disable_progress_bars()
    for suffix, hours in ((".mp3", 1), (".wav", 0.5)):
        manifest = write_manifest(
            work_directory / suffix[1:],
            write_demo_clips(work_directory / f"{suffix[1:]}-clips", suffix),
            hours,
        )
        size, built = f"{hours} h of {suffix[1:].upper()}", build_with_atlas(manifest, work_directory)
        call, peer = (
            partial(build_with_atlas, manifest, work_directory),
            partial(build_with_datasets, manifest, work_directory),
        )
        yield Case("Build a dataset", "Python", size, call, "datasets + soundfile", peer)
        read_call, peer_read_call = (
            partial(read_with_atlas, built),
            partial(read_with_datasets, built, work_directory),
        )
        yield Case("Read a built dataset", "Python", size, read_call, "load_dataset", peer_read_call)
    yield Case("Build a dataset", "CLI", "20 clips", partial(run_build_command, Path("demo"), work_directory))


def main(hours: str, directory: str | None = None) -> None:
    """Build `hours` of audio from the clips in `directory`, and print the time and peak memory."""
    with tempfile.TemporaryDirectory() as name:
        work_directory = Path(name)
        clip_paths = (
            sorted(path for path in Path(directory).rglob("*") if path.suffix in AUDIO_SUFFIXES)
            if directory
            else []
        )
        manifest = write_manifest(
            work_directory / "corpus",
            clip_paths or write_demo_clips(work_directory / "clips", ".mp3"),
            float(hours),
        )
        started = time.perf_counter()
        run_build_command(manifest, work_directory)
        seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)
    print(
        f"{hours} h in {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} s of CPU): "
        f"{float(hours) * 3600 / seconds:,.0f} RTFx, peak {peak:,.0f} MiB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
