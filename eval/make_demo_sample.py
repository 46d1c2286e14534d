"""Make the embedded demo sample: sentences written for this project, spoken by espeak-ng.

The speech is synthetic. It shows that everything runs, and says little about accuracy on people.
Needs espeak-ng on the PATH.
"""

import csv
import subprocess

from asr_atlas.audio.decoding import decode
from asr_atlas.audio.encoding import encode
from asr_atlas.corpora.sources.local import DEMO_MANIFEST

VOICES = (("m3", "male"), ("f3", "female"))
WORDS_PER_MINUTE = 145
SENTENCES = {
    "es": [
        "Buenos días, quiero reservar una mesa para cuatro personas.",
        "El tren de Madrid llega a las ocho de la tarde.",
        "Mi hermana tiene veintiún años y estudia medicina.",
        "Mañana vamos a comprar pan y fruta en el mercado.",
    ],
    "ca": [
        "Bon dia, avui fa molt de sol a Barcelona.",
        "La biblioteca obre a les nou del matí.",
        "El meu germà treballa en un col·legi de la ciutat.",
        "Aquesta setmana hem comprat tres llibres nous.",
    ],
    "eu": [
        "Egun on, gaur eguraldi ona dago Bilbon.",
        "Nire amak hogeita bost liburu erosi ditu.",
        "Bihar goizean mendira joango gara lagunekin.",
        "Etxe berria itsasotik oso gertu dago.",
    ],
    "pt-PT": [
        "Bom dia, o comboio para o Porto parte às dez horas.",
        "A minha avó faz uma sopa muito boa.",
        "Hoje temos dezasseis alunos na sala de aula.",
        "No domingo vamos passear junto ao rio.",
    ],
    "ro": [
        "Bună ziua, astăzi este o zi foarte frumoasă.",
        "Biletul de tren costă cincizeci de lei.",
        "Copiii merg la școală în fiecare dimineață.",
        "Mâine plecăm la munte cu prietenii noștri.",
    ],
}


def synthesize_speech(text: str, voice: str) -> bytes:
    """Return `text`, spoken by the espeak-ng `voice`, as an Opus file."""
    command = ["espeak-ng", "-v", voice, "-s", str(WORDS_PER_MINUTE), "--stdout", text]
    return encode(decode(subprocess.run(command, check=True, capture_output=True).stdout), "opus")


def main() -> None:
    """Write the demo's clips and manifest."""
    with DEMO_MANIFEST.open("w", newline="", encoding="utf-8") as manifest:
        writer = csv.writer(manifest, lineterminator="\n")
        writer.writerow(["file_name", "text", "language", "speaker", "sex", "split", "synthetic", "license"])
        for language, sentences in SENTENCES.items():
            for number, text in enumerate(sentences):
                variant, sex = VOICES[number % len(VOICES)]
                name = f"{language}-{number + 1}.opus"
                (DEMO_MANIFEST.parent / name).write_bytes(
                    synthesize_speech(text, f"{language.split('-')[0]}+{variant}")
                )
                writer.writerow([name, text, language, f"espeak-{variant}", sex, "test", "true", "CC0-1.0"])


if __name__ == "__main__":
    main()
