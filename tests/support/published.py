"""Small corpora to publish, and a way to search everything that was sent."""

import base64
import csv
import io
import itertools
import json

import numpy as np
import pyarrow.parquet as pq
import soundfile

from asr_atlas.systems.base import Capacity, System, SystemPlan

COMMIT = "0123456789abcdef0123456789abcdef01234567"
WORDS = "uno dos tres cuatro cinco seis siete ocho".split()


def write_manifest(directory, clips=24, name="clips.csv", **columns):
    """Each of `columns` is a function of the clip's number. Every clip is a tone of its own length."""
    columns = {"id": "clip{}".format, "text": lambda n: " ".join(WORDS[: 3 + n % 5]), **columns}
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / name).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["audio", *columns])
        for number in range(clips):
            audio = f"{columns['id'](number)}.wav"
            soundfile.write(directory / audio, 0.1 * np.sin(np.arange(4000 + number) / 5), 16000)
            writer.writerow([audio, *(cell(number) for cell in columns.values())])
    return directory / name


class _Counter(System):
    capacity = Capacity(max_batch_size=8)

    def __init__(self, modulus, extra_words):
        self.modulus, self.extra_words = modulus, extra_words

    def transcribe(self, clips, code):
        return [
            " ".join([*WORDS[: 3 + len(write_clip) % self.modulus], *self.extra_words])
            for write_clip in clips
        ]


def build_system_plan(model="org/counter", modulus=4, extra_words=(), revision=COMMIT, settings=(), **fields):
    """Recites number words, with errors that depend on the clip and on `modulus`."""
    return SystemPlan(
        model, revision, dict(settings), lambda: _Counter(modulus, extra_words), "cpu", **fields
    )


def decode_file(content):
    """A file as text. Parquet is compressed, so a search of its bytes would prove nothing."""
    if not content.startswith(b"PAR1"):
        return content.decode(errors="replace")
    table = pq.read_table(io.BytesIO(content))
    return f"{table.schema.metadata} {table.to_pydict()}"


def format_requests(hub):
    """Every address, body, file name and file that reached the fake Hub, as one text."""
    texts = []
    for request in hub.requests:
        texts += [request.path, decode_file(request.body)]
        if "/commit/" in request.path:
            changes = [json.loads(line)["value"] for line in request.body.splitlines()]
            texts += [
                decode_file(base64.b64decode(change["content"])) for change in changes if "content" in change
            ]
    return "\n".join(texts)


def write_iberian(directory):
    """Two clips of each Iberian corpus in its publisher's layout. Return their --copy options."""
    numbers = itertools.count(4000)

    def write_clip(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, 0.1 * np.sin(np.arange(next(numbers)) / 5), 16000)

    def write_index(path, lines):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    for corpus, prefix in (("slr69", "caf"), ("slr76", "euf"), ("slr77", "glf")):
        ids = [f"{prefix}_0000{speaker}_0001" for speaker in (1, 2)]
        for name in ids:
            write_clip(directory / corpus / f"{name}.wav")
        write_index(directory / corpus / "line_index.tsv", [f"{name}\tuno dos tres" for name in ids])
    for code, name in zip(("ES", "ES", "TR", "TR"), "abcd", strict=True):
        write_clip(directory / "mediaspeech" / code / f"{name}.flac")
        write_index(directory / "mediaspeech" / code / f"{name}.txt", ["uno dos tres"])
    for number in (1, 2):
        write_clip(directory / f"mls/test/audio/7/9/7_9_{number}.flac")
        write_clip(directory / f"common-voice/de/clips/common_voice_de_{number}.mp3")
    write_index(directory / "mls/test/transcripts.txt", [f"7_9_{number}\tuno dos tres" for number in (1, 2)])
    write_index(directory / "mls/metainfo.txt", ["SPEAKER | GENDER | PARTITION", "7 | F | test"])
    rows = [f"c{number}\tcommon_voice_de_{number}.mp3\teins zwei drei\t2\t0\tde" for number in (1, 2)]
    write_index(
        directory / "common-voice/de/test.tsv",
        ["client_id\tpath\tsentence\tup_votes\tdown_votes\tlocale", *rows],
    )
    return [word for path in sorted(directory.iterdir()) for word in ("--copy", f"{path.name}={path}")]
