"""`compare` and `score` on transcript files: missing and empty outputs, drafts, and other languages."""

import csv
import json
import random

import pytest
from support.runs import make_sentence

from asr_atlas.cli.main import main

CATALAN = [
    "Demà al matí anirem al mercat a comprar fruita i verdura.",
    "El meu germà treballa en un hospital des de fa molts anys.",
    "No sé si podré venir.",
    "Aquesta setmana ha plogut molt a les muntanyes i els rius baixen plens d'aigua.",
    "Els nens juguen al pati de l'escola.",
    "Hem de tancar les finestres abans que es faci fosc.",
    "La seva àvia li explicava contes cada vespre, asseguda vora el foc de la cuina.",
    "Què vols per sopar?",
]
SPANISH = [
    "Mañana por la mañana iremos al mercado a comprar fruta y verdura.",
    "Mi hermano trabaja en un hospital desde hace muchos años.",
    "No sé si podré ir.",
    "Esta semana ha llovido mucho en las montañas y los ríos bajan llenos de agua.",
    "Los niños juegan en el patio de la escuela.",
    "Tenemos que cerrar las ventanas antes de que oscurezca.",
    "Su abuela le contaba cuentos cada noche, sentada junto al fuego de la cocina.",
    "¿Qué quieres para cenar?",
]
MANDARIN = [
    "我們明天要去市場買菜",
    "他不在這裡",
    "你吃飯了嗎",
    "這個東西很漂亮",
    "他們都不知道那件事",
    "你在做什麼",
]
TAIGI_HAN = ["阮明仔載欲去市場買菜", "伊無佇遮", "你食飯矣未", "這个物件真媠", "𪜶攏毋知彼件代誌", "你咧創啥"]
TAIGI_LATIN = [
    "guán bîn-á-tsài beh khì tshī-tiûnn bé tshài",
    "i bô tī tsia",
    "lí tsia̍h-pn̄g--ah buē",
    "tsit ê mi̍h-kiānn tsin suí",
    "in lóng m̄ tsai hit kiānn tāi-tsì",
    "lí teh tshòng siánn",
]


@pytest.fixture
def compare_texts(tmp_path, capsys):
    """Write each system's predictions and the references to files, and return the output of `compare`."""

    def write_table(name, column, texts):
        with (tmp_path / f"{name}.csv").open("w", newline="", encoding="utf-8") as file:
            rows = [(f"c{index}", text) for index, text in enumerate(texts) if text is not None]
            csv.writer(file).writerows([("id", column), *rows])
        return str(tmp_path / f"{name}.csv")

    def compare(references, systems, *options, language="es"):
        files = [write_table(name, "prediction", texts) for name, texts in systems.items()]
        options = ["--references", write_table("references", "reference", references), *options]
        assert main(["compare", *files, *options, "--language", language]) == 0
        output = capsys.readouterr().out
        return json.loads(output) if "--json" in options else output

    return compare


def corrupt_texts(texts, error_rate, seed=0):
    rng = random.Random(seed)
    return [
        " ".join(word[::-1] + "a" if rng.random() < error_rate else word for word in text.split())
        for text in texts
    ]


def get_exclusions(result):
    return {rank["name"]: rank["excluded"] for rank in result["comparison"]["systems"]}


def test_clips_that_a_file_lacks_do_not_decide_the_test(compare_texts):
    references = list(map(make_sentence, range(200)))
    systems = {
        "partial": corrupt_texts(references, 0.03)[:50] + [None] * 150,
        "whole": corrupt_texts(references, 0.15, 1),
    }
    (pair,) = compare_texts(references, systems, "--json")["comparison"]["pairs"]
    assert (pair["second"], pair["clips"], pair["different"]) == ("partial", 50, None)
    assert pair["difference"] == pytest.approx(0.12, abs=0.04)
    row = compare_texts(references, systems, "--table", "pairs").splitlines()[3]
    assert row.split()[3] == "50"
    assert row.endswith("undecided")


def test_empty_and_looping_outputs_are_counted_in_the_ranking(compare_texts):
    references = list(map(make_sentence, range(60)))
    erratic = [""] * 7 + ["gracias por ver " * 9] * 2 + references[9:]
    systems = {"erratic": erratic, "steady": corrupt_texts(references, 0.1)}
    rows = csv.DictReader(compare_texts(references, systems, "--format", "csv").splitlines())
    assert [(row["System"], row["Empty"], row["Looping"]) for row in rows] == [
        ("steady", "0", "0"),
        ("erratic", "7", "2"),
    ]
    conclusion = compare_texts(references, systems, "--json")["verdict"]
    assert "erratic has 7 empty outputs and 2 looping outputs" in conclusion
    assert "This assumes independent clips, since none has a speaker or recording label" in conclusion


def test_a_file_is_not_ranked_against_its_own_drafts(compare_texts):
    drafts = list(map(make_sentence, range(30)))
    systems = {"author": [text.upper() for text in drafts], "other": corrupt_texts(drafts, 0.3)}
    result = compare_texts(drafts, systems, "--machine-references", "--json")
    assert get_exclusions(result) == {"other": None, "author": "own drafts"}
    assert "All results are marked machine references" in result["verdict"]
    assert get_exclusions(compare_texts(drafts, systems, "--json")) == {"author": None, "other": None}


@pytest.mark.slow
def test_a_translation_is_unranked_and_a_poor_recognizer_is_ranked(compare_texts):
    systems = {
        "good": corrupt_texts(CATALAN, 0.1),
        "poor": corrupt_texts(CATALAN, 0.6),
        "constant": ["Thank you very much for watching this video, and see you next time."] * len(CATALAN),
        "translated": SPANISH,
    }
    result = compare_texts(CATALAN, systems, "--json", language="ca")
    assert get_exclusions(result) == {
        "good": None,
        "poor": None,
        "constant": None,
        "translated": "other language",
    }
    assert "cannot be ranked against translated (not comparable)" in result["verdict"]


@pytest.mark.parametrize(
    ("references", "ranked"), [(MANDARIN, "mandarin"), (TAIGI_HAN, "han"), (TAIGI_LATIN, "latin")]
)
def test_only_output_in_the_written_language_of_taigi_references_is_ranked(compare_texts, references, ranked):
    systems = {"mandarin": MANDARIN, "han": TAIGI_HAN, "latin": TAIGI_LATIN}
    result = compare_texts(references, systems, "--json", language="nan-TW")
    assert [name for name, exclusion in get_exclusions(result).items() if not exclusion] == [ranked]
    assert [pair["different"] for pair in result["comparison"]["pairs"]] == [None] * 3


def test_a_declared_output_language_replaces_detection(compare_texts):
    systems = {"first": SPANISH, "second": corrupt_texts(CATALAN, 0.1)}
    options = ["--output-language", "ca", "--output-language", "second=oc", "--json"]
    result = compare_texts(CATALAN, systems, *options, language="ca")
    assert get_exclusions(result) == {"first": None, "second": "other language"}


@pytest.mark.slow
def test_a_long_loop_with_numbers_is_counted_whole(compare_texts):
    systems = {"loop": ["gracias por ver 21 veces. " * 2_000], "right": ["gracias por ver veintiuna veces"]}
    result = compare_texts(["gracias por ver 21 veces"], systems, "--json")
    assert [system["word"]["errors"] for system in result["systems"]] == [0, 5 * 1_999]
