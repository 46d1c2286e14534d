"""Real run directories with no model: each clip is a few milliseconds of audio that encodes its number."""

import json
import random
import struct
import wave

from asr_atlas import evaluate_model
from asr_atlas.systems.base import Capacity, System, SystemPlan

WORDS = "uno casa perro mar sol luna pan agua monte calle noche verde alto libro mesa viento".split()


def write_clip(path, number, samples=160):
    """Write a WAV file of `samples` samples, whose first two encode `number`."""
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(struct.pack("<hh", *divmod(number, 1024)) + bytes(2 * samples - 4))


def decode_clip_number(waveform):
    """Return the number that `write_clip` encoded in `waveform`."""
    return round(waveform[0] * 32768) * 1024 + round(waveform[1] * 32768)


def make_sentence(number):
    """Return the reference of the clip with `number`."""
    rng = random.Random(number)
    return " ".join(rng.choices(WORDS, k=rng.randint(6, 12)))


def make_corpus(directory, clips=40, languages=("es", "eu"), speakers=10):
    """Write `clips` numbered clips to `directory`, and return the path of their manifest."""
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / "manifest.jsonl").open("w") as manifest:
        for number in range(clips):
            write_clip(directory / f"{number}.wav", number, 160 + number % 7 * 16)
            speaker = number // len(languages) % speakers
            row = {"audio": f"{number}.wav", "text": make_sentence(number), "speaker": f"s{speaker}"}
            row |= {"language": languages[number % len(languages)], "sex": ("female", "male")[speaker % 2]}
            print(json.dumps(row), file=manifest)
    return directory / "manifest.jsonl"


class FakeSystem(System):
    """Predicts each clip's reference with `error_rate` substitutions. `batches` logs the clip numbers."""

    capacity = Capacity(max_batch_size=8)

    def __init__(self, error_rate=0.0):
        self.error_rate, self.batches, self.load_count = error_rate, [], 0

    def transcribe(self, waveforms, code):
        self.batches.append([decode_clip_number(waveform) for waveform in waveforms])
        return [self.predict(number) for number in self.batches[-1]]

    def predict(self, number):
        rng = random.Random(f"{number} {self.error_rate}")
        words = make_sentence(number).split()
        return " ".join("ruido" if rng.random() < self.error_rate else word for word in words)

    @property
    def transcribed_numbers(self):
        return sorted(number for batch in self.batches for number in batch)

    def build_plan(self, name="fake", revision="1", **settings):
        def load():
            self.load_count += 1
            return self

        return SystemPlan(model=name, revision=revision, settings=settings, load=load, device="cpu")


def make_runs(out, error_rates=None, clips=40, languages=("es", "eu"), speakers=10, **options):
    """Evaluate a `FakeSystem` for each name and rate in `error_rates`, and return the results."""
    manifest = make_corpus(out.with_name(f"{out.name}-corpus"), clips, languages, speakers)
    rates = error_rates or {"good": 0.05, "poor": 0.4}
    plans = [FakeSystem(rate).build_plan(name) for name, rate in rates.items()]
    return evaluate_model(plans, manifest, out=out, progress=False, **options)
