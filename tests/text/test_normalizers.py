"""The papers' normalizers, custom normalizers, equivalence files and language tags."""

import shutil
import subprocess
import sys
from functools import partial

import jiwer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asr_atlas.scoring.alignment import count_pairs
from asr_atlas.scoring.counts import Counts
from asr_atlas.text.custom import load_normalizer
from asr_atlas.text.languages import canonicalize_language
from asr_atlas.text.normalizers import NORMALIZER_NAMES, get_normalizer, normalize
from asr_atlas.utils.errors import InputError

TABLE_5 = (
    "de la întâi ianuarie salariul minim va fi trei mii de lei brut iar în mână un angajat ar urma să "
    "primească o mie opt sute șaizeci și trei de lei"
)
VATIS = (
    "De la 1 ianuarie, salariul minim va fi 3.000 lei brut, iar în mână un angajat ar urma să primească "
    "1.863 lei."
)
MICROSOFT = VATIS.replace("lei", "RON")


def count_word_errors(reference, prediction, language, normalizer="fair", **options):
    counts = count_pairs([reference], [prediction], language=language, normalizer=normalizer, **options)
    return Counts.from_rows(counts.word)


@pytest.mark.parametrize(("prediction", "errors"), [(VATIS, 12), (MICROSOFT, 14)])
def test_ro_n3ws_reproduces_table_5_of_its_paper(prediction, errors):
    # The paper prints 12/31 as 0.387 and 14/31 as 0.451.
    for strict in (
        count_word_errors(TABLE_5, prediction, "ro", "whisper-basic"),
        count_word_errors([TABLE_5, TABLE_5], prediction, "ro", "ro-n3ws"),
    ):
        assert strict.errors == errors
        assert strict.reference_length == 31
    assert count_word_errors(TABLE_5, prediction, "ro") == Counts(reference_length=31)
    assert count_word_errors(TABLE_5, prediction, "ro", "ro-n3ws") == Counts(reference_length=22)


@pytest.mark.parametrize(
    ("reference", "prediction", "errors"),
    [
        ("nouăzeci de mii de lei", "90.000 de lei", 0),
        ("trei virgulă cinci la sută", "3,5%", 0),
        ("două milioane de euro", "2 milioane de euro", 0),
        ("douăzeci de euro", "20€", 0),
        ("al doilea tren", "Al 2-lea tren", 0),
        ("o mie opt sute șaizeci și trei", "1.864", 1),
        ("cinci de la noi", "5 la noi", 1),
        ("doi trei", "5", 2),
    ],
)
def test_ro_n3ws_accepts_numbers_in_digits(reference, prediction, errors):
    assert count_word_errors(reference, prediction, "ro", "ro-n3ws").errors == errors
    assert "variants-generated" in get_normalizer("ro-n3ws", "ro").signature


@pytest.mark.parametrize(
    ("normalizer", "language", "text", "expected"),
    [
        ("iberian", "es", "¡Son 3.000, o 21.000!", "son tres mil o veintiuno mil"),
        ("iberian", "ca", "L'any 21", "lany vintiun"),
        ("iberian", "pt-BR", "17", "dezessete"),
        ("iberian", "pt", "17", "dezassete"),
        ("iberian", "tr", "42 Kişi.", "42 kişi"),
        ("iberian", "eu", "42 lagun", "42 lagun"),
        (
            "camoes",
            "pt-PT",
            "Eh, o [ruído] projecto, hum, é <unk> o 16.º (risos)",
            "o projecto é o décimo sexto",
        ),
        (
            "camoes",
            "pt-PT",
            "Um guarda-chuva: 1.017,05 €",
            "um guarda chuva mil e dezassete vírgula zero cinco euros",
        ),
        ("taigi", "nan", "2024年，COVID有３０％。", "二零二四年covid有百分之三十"),
        ("taigi", "nan", "天气", "天气"),
        ("none", "es", " ¿Qué? ", "¿Qué?"),
    ],
)
def test_paper_normalizers_follow_their_descriptions(normalizer, language, text, expected):
    assert normalize(text, language, normalizer) == expected


def test_iberian_signature_marks_languages_without_num2words():
    unspelled_tags = {
        tag for tag in "es ca gl eu pt de tr".split() if "alone" in get_normalizer("iberian", tag).signature
    }
    assert unspelled_tags == {"gl", "eu", "tr"}


def test_camoes_skips_pairs_whose_normalized_reference_is_empty():
    references = ["[ruído] eh", "sim", ["hum", "não sei"]]
    counts = count_pairs(references, ["olá", "sim", "não"], language="pt-PT", normalizer="camoes")
    assert counts.skipped.tolist() == [True, False, False]
    assert counts.word.tolist() == [[0, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 2]]


@pytest.fixture(scope="module")
def whisper_normalizer():
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer

    return BasicTextNormalizer()


@pytest.mark.slow
@given(texts=st.lists(st.text("aİß ()[]<>½\u0301·,5ℌΣ\n\t") | st.text(), min_size=1))
def test_whisper_basic_equals_the_normalizer_in_transformers(whisper_normalizer, texts):
    expected = [whisper_normalizer(text).strip() for text in texts]
    assert get_normalizer("whisper-basic", "en")(texts * 50) == expected * 50


@pytest.mark.parametrize("name", NORMALIZER_NAMES)
def test_a_normalizer_gives_the_same_rates_in_jiwer(name):
    normalizer = get_normalizer(name, "pt")
    references, predictions = ["Bom dia, Ana!", "Até já."], ["bom dia ana", "até logo"]
    counts = count_pairs(references, predictions, language="pt", normalizer=name)
    composed = jiwer.Compose([normalizer, jiwer.ReduceToListOfListOfWords()])
    for transform in (composed, normalizer.for_jiwer()):
        assert jiwer.wer(references, predictions, transform, transform) == Counts.from_rows(counts.word).rate
    by_character = normalizer.for_jiwer("char")
    expected_cer = jiwer.cer(references, predictions, by_character, by_character)
    assert Counts.from_rows(counts.char).rate == expected_cer


def test_a_function_is_a_custom_normalizer():
    assert count_word_errors("Bon Dia", "bon dia", "ca", str.lower).errors == 0
    assert get_normalizer(str.lower, "ca").signature == "own/lower"
    with pytest.raises(InputError, match="returned a list"):
        count_word_errors("a", "b", "ca", str.split)


def test_the_signature_of_a_partial_depends_on_its_arguments():
    spanish, catalan = (
        get_normalizer(partial(normalize, language=tag), "es").signature for tag in ("es", "ca")
    )
    assert spanish.startswith("own/normalize-")
    assert spanish != catalan


def test_a_list_is_not_a_language():
    with pytest.raises(InputError, match="not a language"):
        normalize("a", ["es"])


def test_a_class_is_loaded_from_a_file(tmp_path):
    path = tmp_path / "pt_normalizer.py"
    path.write_text(
        "import re\nclass Official:\n  def __call__(self, t): return re.sub('eh', '', t.lower())\n"
    )
    function = load_normalizer(f"{path}:Official+skip-empty")
    counts = count_pairs(["Eh", "Sim"], ["olá", "sim"], language="pt", normalizer=function)
    assert counts.skipped.tolist() == [True, False]
    assert Counts.from_rows(counts.word) == Counts(reference_length=1)
    assert tmp_path.name not in counts.signature
    path.write_text("def Official(t): return t\n")
    assert get_normalizer(load_normalizer(f"{path}:Official+skip-empty"), "pt").signature != counts.signature
    for specifier in (f"{path}:Missing", f"{tmp_path}/absent.py:f", "no_such_module:f", "nameless:"):
        with pytest.raises(InputError):
            load_normalizer(specifier)


def test_a_name_never_loads_code():
    with pytest.raises(InputError, match="Unknown normalizer"):
        get_normalizer("string:capwords", "en")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("separator", [" = ", "\t=\t", "\t", ",", ";"])
def test_equivalences_are_read_in_any_encoding_and_separator(tmp_path, encoding, separator):
    groups = [["Señor", "Sr."], ["okay", "OK", "o.k."], ["COVID-19", "coronavirus"]]
    path = tmp_path / "same.txt"
    path.write_text("# titles\r\n\r\n" + "\r\n".join(map(separator.join, groups)), encoding)
    counts = count_word_errors("señor o k el covid 19", "Sr. okay, el coronavirus", "es", equivalences=path)
    assert counts.errors == 0
    assert count_word_errors("señor", "okay", "es", equivalences=path).errors == 1
    assert count_word_errors("señora", "Sra.", "es", equivalences=path).errors == 1
    assert get_normalizer("fair", "es", path).signature.startswith("fair/1+equivalences-")


def test_spellings_equal_to_the_at_sign_are_dropped(tmp_path):
    path = tmp_path / "same.txt"
    path.write_text("@ = uh = um  # hesitations", "utf-8")
    assert count_word_errors("Uh, yes, um.", "yes", "en", equivalences=path) == Counts(reference_length=1)


def test_equivalences_apply_to_unspaced_scripts(tmp_path):
    path = tmp_path / "same.txt"
    path.write_text("軟體 = 软件", "utf-8")
    assert not count_pairs(["好軟體"], ["好软件"], language="zh-TW", equivalences=path).char[0, :3].any()


def test_invalid_equivalence_files_are_rejected(tmp_path):
    path = tmp_path / "same.txt"
    with pytest.raises(InputError, match="Cannot read"):
        get_normalizer("fair", "es", path)
    path.write_text("a = b\nokay ok\n")
    with pytest.raises(InputError, match="line 2"):
        get_normalizer("fair", "es", path)
    path.write_text("# nothing yet\n")
    with pytest.raises(InputError, match="no spellings"):
        get_normalizer("fair", "es", path)


@pytest.mark.parametrize(
    ("given_name", "tag"),
    [
        ("EUS", "eu"),
        ("pt_br", "pt-BR"),
        ("es_419", "es-419"),
        ("cmn_hans_cn", "zh-Hans-CN"),
        ("nan", "nan"),
        ("Basque", "eu"),
        ("swahili", "sw"),
        ("Brazilian Portuguese", "pt-BR"),
        ("Taigi", "nan"),
    ],
)
def test_tags_and_names_are_canonicalized(given_name, tag):
    assert canonicalize_language(given_name) == tag


@pytest.mark.parametrize("tag", ["", "Baskish", "xx", None])
def test_unknown_languages_are_rejected(tag):
    with pytest.raises(InputError, match="not a language"):
        canonicalize_language(tag)


@pytest.mark.slow
def test_scoring_works_when_copied_out_of_the_package(repository, tmp_path):
    for package in ("utils", "text", "scoring"):
        shutil.copytree(repository / "src/asr_atlas" / package, tmp_path / "copy_alone" / package)
    script = (
        "import sys; from copy_alone.scoring.alignment import count_pairs;"
        "assert count_pairs(['tres mil'], ['3.000'], language='es').word.tolist() == [[0, 0, 0, 2]];"
        "assert not {'asr_atlas', 'torch', 'opencc', 'num2words'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
