import pytest
from support.recordings import make_waveform

from asr_atlas.audio.encoding import encode
from asr_atlas.cli.main import main


@pytest.fixture
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ["audio,text,language,speaker,split,text_origin,flags"]
    for n in range(8):
        (tmp_path / f"{n}.wav").write_bytes(encode(make_waveform(1, n)))
        origin, flags = "machine" if n < 2 else "human", "music" if n in (0, 7) else ""
        rows.append(f"{n}.wav,fraza {n},ro,s{n // 2},{'train' if n < 7 else 'test'},{origin},{flags}")
    (tmp_path / "clips.csv").write_text("\n".join(rows))


def run_split(line):
    return main(["dataset", "split", *line.split()])


def test_check_reports_a_leak_that_a_new_split_removes(manifest, capsys):
    assert run_split("clips.csv --check") == 1
    assert "1 clips of test share their speaker with train ('s3')" in capsys.readouterr().out
    assert run_split("clips.csv --check --together recording") == 0
    assert run_split("clips.csv --out folds") == 2
    assert "--folds 2/1/1" in capsys.readouterr().err
    assert run_split("clips.csv --out folds --folds 2/1/1 --leave-out flagged") == 0
    assert "1 flagged drafts were left out" in capsys.readouterr().out
    assert run_split("folds --check") == 0
