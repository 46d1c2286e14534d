import json

import pytest

from asr_atlas.tables.transcripts import read_transcripts


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes a text, or a list of objects as JSON Lines, and returns the path."""

    def write_content(name, content, encoding="utf-8"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else "".join(f"{json.dumps(row)}\n" for row in content)
        path.write_bytes(text.encode(encoding))
        return path

    return write_content


@pytest.fixture
def read_contents(write_file):
    """Return a function that writes predictions and optional references, and reads them as English."""

    def read_pairs(predictions, references=None, suffix=".txt", **options):
        reference_paths = [] if references is None else [write_file(f"ref{suffix}", references)]
        path = write_file(f"hyp{suffix}", predictions)
        return read_transcripts(path, reference_paths, language="en", **options)

    return read_pairs
