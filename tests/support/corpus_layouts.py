"""Small corpora in their publishers' layouts, as {path: bytes}. `FakeSystem` can transcribe them."""

import io
import struct
import tarfile
import zipfile

import numpy as np
import soundfile

from support.runs import make_sentence

COMMON_VOICE_HEADERS = {
    "2": "client_id path sentence up_votes down_votes age gender accent",
    "6.1": "client_id path sentence up_votes down_votes age gender accent locale segment",
    "13": "client_id path sentence up_votes down_votes age gender accents variant locale segment",
    "17": "client_id path sentence_id sentence sentence_domain up_votes down_votes age gender accents "
    "variant locale segment",
}
RELEASE = "cv-corpus-24.0-2025-12-05"
_SLR_PREFIXES = {"ca": ("caf", "cam"), "eu": ("euf", "eum"), "gl": ("glf", "gam")}


def encode_tone(number, kind="WAV", seconds=0.02, subtype="PCM_16"):
    """A file whose first two samples hold `number`."""
    samples = np.zeros(round(seconds * 16_000))
    samples[:2] = np.frombuffer(struct.pack("<hh", *divmod(number, 1024)), np.int16) / 32768
    file = io.BytesIO()
    soundfile.write(file, samples, 16_000, subtype, format=kind)
    return file.getvalue()


def _encode_lines(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows).encode()


def build_zip(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def build_tar(files, mode="w:gz"):
    """A value may be a TarInfo, for a link."""
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in files.items():
            if isinstance(data, tarfile.TarInfo):
                archive.addfile(data)
            else:
                info = tarfile.TarInfo(name)
                info.size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return content.getvalue()


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return directory


def build_openslr(language, sex, numbers):
    """Speaker numbers repeat across the sexes, as in the real corpora."""
    prefix = _SLR_PREFIXES[language][sex == "male"]
    ids = {f"{prefix}_{8784 + index % 3:05d}_{number:011d}": number for index, number in enumerate(numbers)}
    index = _encode_lines((name, f"{make_sentence(number)} ") for name, number in ids.items())
    return {"line_index.tsv": index} | {f"{name}.wav": encode_tone(number) for name, number in ids.items()}


def build_mediaspeech(code, numbers, kind="FLAC"):
    files = {}
    for number in numbers:
        stem = f"{code}/{number:08x}-04f2-4c5e-9d1b-000000000000"
        files |= {
            f"{stem}.{kind.lower()}": encode_tone(number, kind),
            f"{stem}.txt": make_sentence(number).encode(),
        }
    return files


def build_mls(numbers):
    meta = [" SPEAKER ", " GENDER ", " PARTITION ", " MINUTES ", " BOOK ID ", " TITLE ", " CHAPTER"]
    speakers = [
        [f" {3050 + n}   ", f"  {'FM'[n % 2]}  ", " test ", 12.5, 77, "Contos | Novelas", 1] for n in range(6)
    ]
    files = {"mls_portuguese/metainfo.txt": _encode_lines([meta, *speakers], "|")}
    for split, split_numbers in {"test": numbers, "train": [9000, 9001]}.items():
        ids = {f"{3050 + number % 6}_77_{number:06d}": number for number in split_numbers}
        files[f"mls_portuguese/{split}/transcripts.txt"] = _encode_lines(
            (n, make_sentence(k)) for n, k in ids.items()
        )
        for name, number in ids.items():
            files[f"mls_portuguese/{split}/audio/{name[:4]}/77/{name}.flac"] = encode_tone(number, "FLAC")
    return files


def build_common_voice(locale, numbers, header="17", cells=lambda number: {}, release=RELEASE):
    """The clips come before their lists. They are WAV under MP3's name, so that they keep their numbers."""
    names, directory = COMMON_VOICE_HEADERS[header].split(), f"{release}/{locale}"
    splits = {"train": [9100, 9101], "test": list(numbers)}
    files = {
        f"{directory}/clips/common_voice_{locale}_{n}.mp3": encode_tone(n)
        for ns in splits.values()
        for n in ns
    }
    for split, split_numbers in splits.items():
        rows = []
        for number in split_numbers:
            sexes = ("female_feminine", "male_masculine", "") if header == "17" else ("female", "male", "")
            row = {
                "client_id": f"c{number % 6}",
                "path": f"common_voice_{locale}_{number}.mp3",
                "locale": locale,
            }
            row |= {"sentence": make_sentence(number), "up_votes": 2, "down_votes": 0, "age": "fourties"}
            row |= {"gender": sexes[number % 3], "sentence_id": f"{number:x}"} | cells(number)
            rows.append([row.get(name, "") for name in names])
        files[f"{directory}/{split}.tsv"] = _encode_lines([names, *rows])
    return files


def build_fleurs(code, numbers):
    """As the Hub repository holds it. Two recordings share each sentence id."""
    rows = [
        (
            n // 2,
            f"{n}.wav",
            f'"{make_sentence(n).capitalize()}.',
            make_sentence(n),
            "u n o |",
            320,
            ("FEMALE", "MALE")[n % 2],
        )
        for n in numbers
    ]
    audio = {f"test/{number}.wav": encode_tone(number, subtype="FLOAT") for number in numbers}
    return {f"data/{code}/test.tsv": _encode_lines(rows), f"data/{code}/audio/test.tar.gz": build_tar(audio)}


def build_mtedx():
    spans = [
        ("talk1_0000", "talk1", 0.0, 0.5),
        ("talk1_0001", "talk1", 0.75, 2.0),
        ("t2_0000", "t2", 0.25, 1.0),
    ]
    files = {
        "pt-pt/data/test/txt/segments": _encode_lines(spans, " "),
        "pt-pt/data/test/txt/test.pt": (
            "Boa tarde.\n(Aplausos)\nÉ um (grande) prazer. (Risos da plateia)\n".encode()
        ),
        "pt-pt/data/test/vtt/talk1.pt.vtt": b"WEBVTT",
    }
    talks = ("test/wav/talk1", "test/wav/t2", "train/wav/other")
    return files | {f"pt-pt/data/{talk}.flac": encode_tone(1, "FLAC", seconds=2) for talk in talks}


def build_iberian(size=6):
    """The downloads of the six open parts by their paths on the publishers' hosts, and the German archive."""
    numbers = (range(start, start + size) for start in range(0, 100 * size, size))
    files = {
        f"resources/{resource}/{language}_es_{sex}.zip": build_zip(
            build_openslr(language, sex, next(numbers))
        )
        for resource, language in {69: "ca", 76: "eu", 77: "gl"}.items()
        for sex in ("female", "male")
    }
    files["resources/108/ES.tgz"] = build_tar(build_mediaspeech("ES", next(numbers)))
    files["resources/108/TR.tgz"] = build_tar(build_mediaspeech("TR", next(numbers), "WAV"))
    files["mls/mls_portuguese.tar.gz"] = build_tar(build_mls(next(numbers)))
    return files, build_tar(build_common_voice("de", next(numbers)))


def write_iberian_copies(directory, size=6):
    """Write all seven parts, and return their values for --copy, German last, with no server."""
    files, german = build_iberian(size)
    write_files(directory, files | {f"{RELEASE}-de.tar.gz": german})
    paths = {"slr69": "resources/69", "slr76": "resources/76", "slr77": "resources/77", "mls": "mls"}
    paths |= {"mediaspeech": "resources/108", "common-voice": f"{RELEASE}-de.tar.gz"}
    return [f"{corpus}={directory / path}" for corpus, path in paths.items()]
