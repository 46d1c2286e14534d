import json
import re
import shutil
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import make_clip, make_waveform

from asr_atlas.cli.main import main
from asr_atlas.corpora.writer import write_dataset
from asr_atlas.curation.number_forms import formatting_variants
from asr_atlas.text.normalizers import readings


@pytest.mark.parametrize(
    ("language", "text", "variant"),
    [
        ("ro", "va fi trei mii de lei, o mie opt sute șaizeci și trei de lei", "va fi 3.000 lei, 1.863 lei"),
        ("ro", "o casă cu trei virgulă cinci la sută", "o casă cu 3,5%"),
        ("es", "Dos millones y, luego, veinte, dos", "2 millones y, luego, 20, 2"),
        ("eu", "bi mila eta hogeita lau urtean", "2024 urtean"),
        ("de", "Dreitausendzweihundertelf und ein Haus", "3211 und ein Haus"),
        ("tr", "yüzde yirmi beş", "%25"),
        ("zh-TW", "一共兩萬三千零五十人，十分好", "一共23050人，十分好"),
        ("ca", "21 cases", "vint i un cases"),
    ],
)
def test_variants_include_expected_form(language, text, variant):
    assert variant in formatting_variants(text, language)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [("es", "el veinte de mayo", "el 20 de mayo"), ("ca", "trenta dels alumnes", "30 dels alumnes")],
)
def test_only_romanian_drops_the_word_after_a_number(language, text, expected):
    assert formatting_variants(text, language) == [expected]


def test_text_without_numbers_or_rules_has_no_variants():
    assert formatting_variants("un om și o casă", "ro") == formatting_variants("kaksi", "fi") == []


@pytest.mark.slow
@given(st.sampled_from("ro es eu de tr ca gl pt-PT pt-BR zh-TW".split()), st.integers(11, 10**8))
def test_spelling_and_reading_back_gives_the_number(language, number):
    assert formatting_variants(readings(str(number), language)[0], language)[0] == str(number)


def test_export_rejects_drafts_and_is_readable_by_sclite(tmp_path, capsys):
    clips = [make_clip("a_1", make_waveform(1, 0), text="trei mii de lei brut", text_origin="machine")]
    write_dataset(clips, tmp_path / "in")
    command = ["dataset", "references", str(tmp_path / "in"), "--out", str(tmp_path / "out")]
    assert main(command) == 2
    assert "machine draft" in capsys.readouterr().err
    assert main([*command, "--machine-references"]) == 0
    line = json.loads((tmp_path / "out/references.jsonl").read_text())
    assert line["references"][:2] == ["trei mii de lei brut", "3000 de lei brut"]

    if not shutil.which("sctk"):
        pytest.skip("sctk is not installed")
    (tmp_path / "predictions.trn").write_text("3.000 lei brut (a_1)\n")
    sclite = "sctk sclite -r out/references.trn trn -h predictions.trn trn -i spu_id -o pra stdout".split()
    report = subprocess.run(sclite, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert re.search(r"Scores: \(#C #S #D #I\) 3 0 0 0", report)
