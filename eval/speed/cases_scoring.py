"""From raw text to WER with S, D and I, and CER, beside Whisper's basic normalizer plus jiwer.

The texts are synthetic: invented words with the frequencies and lengths of Spanish ones, and
common Han characters.
"""

import random
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path

import jiwer
from harness import Case
from transformers.models.whisper.english_normalizer import BasicTextNormalizer

from asr_atlas.scoring.alignment import count_pairs
from asr_atlas.text import normalizers

SYLLABLES = "a e de la en ca co ra re to ta ma na do es mi lo sa ti par con tra cio ño rí más gú lle".split()


def generate_number(rng: random.Random) -> str:
    """Return a random number in one of several written forms."""
    small, large = rng.randrange(100), rng.randrange(1, 1000)
    forms = [small, small, large, 1800 + large % 230, f"{large}.000", f"{small},{large % 10} %", f"{large} €"]
    return str(rng.choice(forms))


def generate_pairs(count: int, words: int, numbers: float, seed: int = 0) -> tuple[list[str], list[str]]:
    """Return distinct pairs with about one word in eight wrong, and `numbers` numbers each on average."""
    rng = random.Random(seed)
    vocabulary = [
        "".join(rng.choices(SYLLABLES, k=min(1 + rank // 15, rng.randint(2, 4)))) for rank in range(30_000)
    ]
    weights = list(accumulate(1 / rank for rank in range(1, len(vocabulary) + 1)))
    references, predictions = [], []
    for _ in range(count):
        reference = rng.choices(
            vocabulary, cum_weights=weights, k=rng.randint(words * 2 // 3, words * 4 // 3)
        )
        prediction = [
            word
            if rng.random() > 1 / 8
            else rng.choice([word + "s", word[1:], "", f"{word} y", rng.choice(vocabulary)])
            for word in reference
        ]
        for _ in range(int(numbers + rng.random())):
            index = rng.randrange(len(reference))
            prediction[index] = generate_number(rng)
            reference[index] = rng.choice(normalizers.readings(prediction[index], "es")[:2])
        reference[len(reference) // 2] += ","
        references.append(" ".join(reference).capitalize() + ".")
        predictions.append(" ".join(filter(None, prediction)).capitalize() + ".")
    return references, predictions


def generate_chinese_pairs(count: int) -> tuple[list[str], list[str]]:
    """Return sentences of 6 to 16 traditional characters, with about one in eight wrong."""
    rng = random.Random(0)
    codes = [bytes([first, second]) for first in range(0xA4, 0xC6) for second in range(0xA1, 0xFF)]
    characters = rng.sample([code.decode("big5") for code in codes], len(codes))
    weights = list(accumulate(1 / rank for rank in range(10, len(characters) + 10)))
    references, predictions = [], []
    for _ in range(count):
        size = rng.randint(6, 16)
        reference, others = (rng.choices(characters, cum_weights=weights, k=size) for _ in range(2))
        prediction = [
            expected if rng.random() > 1 / 8 else rng.choice([other, other, "", expected + other])
            for expected, other in zip(reference, others, strict=True)
        ]
        reference[size // 2] += "，"
        references.append("".join(reference) + "。")
        predictions.append("".join(prediction))
    return references, predictions


def score_with_atlas(language: str, references: list[str], predictions: list[str]) -> object:
    """Count errors with a new normalizer, so that no repeat finds its numbers cached."""
    return count_pairs(references, predictions, language=language, normalizer=normalizers.Fair(language))


def score_with_jiwer(references: list[str], predictions: list[str]) -> object:
    """Count errors with Whisper's basic normalizer and jiwer."""
    basic = BasicTextNormalizer()
    texts = [basic(text) for text in references], [basic(text) for text in predictions]
    return jiwer.process_words(*texts), jiwer.process_characters(*texts)


def build_cases(work_directory: Path) -> Iterator[Case]:
    """Yield the scoring cases."""
    sizes = {
        "100 pairs": ("es", generate_pairs(100, 10, 0.05)),
        "30,000 pairs, a twentieth with digits": ("es", generate_pairs(30_000, 10, 0.05)),
        "30,000 pairs, no digits": ("es", generate_pairs(30_000, 10, 0)),
        "30,000 Chinese pairs": ("zh-TW", generate_chinese_pairs(30_000)),
        "an hour of speech, 300 numbers": ("es", generate_pairs(1, 10_000, 300)),
    }
    feature, peer_name = "WER and CER under fair", "Whisper's basic normalizer + jiwer"
    for size, (language, texts) in sizes.items():
        call, peer_call = partial(score_with_atlas, language, *texts), partial(score_with_jiwer, *texts)
        yield Case(
            feature, "Python", size, call, peer_name, peer_call, repeats=31 if size == "100 pairs" else 3
        )
    rng = random.Random(0)
    lines = [[" y ".join(generate_number(rng) for _ in range(200))] for _ in range(2)]
    yield Case(feature, "Python", "a line of 200 numbers, all wrong", partial(score_with_atlas, "es", *lines))
