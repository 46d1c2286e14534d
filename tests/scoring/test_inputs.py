import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from asr_atlas import InputError, score
from asr_atlas.scoring.clips import score_clips
from asr_atlas.scoring.diagnostics import find_failures
from asr_atlas.scoring.protocol import Protocol

REFERENCES, PREDICTIONS = ["a b", "c d"], ["a b", "c x"]
ENTRY_POINTS = {
    "score": lambda references, predictions: score(references, predictions, language="en"),
    "score_clips": lambda references, predictions: score_clips(
        references, predictions, {"language": ["en", "es"]}, Protocol()
    ),
    "find_failures": find_failures,
}
NON_COLUMNS = {
    "DataFrame": lambda texts: pd.DataFrame({"text": texts, "note": texts}),
    "record array": lambda texts: pd.DataFrame({"id": ["u1", "u2"], "text": texts}).to_records(index=False),
    "Arrow table": lambda texts: pa.table({"text": texts, "note": texts}),
    "Dataset": lambda texts: datasets.Dataset.from_dict({"text": texts}),
    "dict": lambda texts: dict(zip(("u1", "u2"), texts, strict=True)),
    "set": set,
    "zero-dimensional array": lambda _: np.array("ab"),
}
COLUMNS = {
    "Series with a reversed index": lambda texts: pd.Series(texts, index=[1, 0]),
    "Series with attribute names as labels": lambda texts: pd.Series(texts, index=["columns", "to_list"]),
    "Arrow column": lambda texts: pa.table({"text": texts})["text"],
    "iterator": iter,
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
@pytest.mark.parametrize("kind", NON_COLUMNS)
def test_a_table_or_unordered_collection_is_rejected(entry_point, kind):
    with pytest.raises(InputError, match=r"`references` is .* Give"):
        ENTRY_POINTS[entry_point](NON_COLUMNS[kind](REFERENCES), NON_COLUMNS[kind](PREDICTIONS))


@pytest.mark.parametrize("kind", COLUMNS)
def test_columns_pair_by_position(kind):
    wrap = COLUMNS[kind]
    assert score(wrap(REFERENCES), wrap(PREDICTIONS), language="en").rate == 0.25
    clips = score_clips(wrap(REFERENCES), PREDICTIONS, {"language": wrap(["en", "es"])}, Protocol())
    assert clips.word[:, :3].sum(axis=1).tolist() == [0, 1]
    assert clips.select([1]).columns["language"] == ["es"]


def test_labels_in_a_list_become_text():
    columns = {"language": ["en", "en"], "speaker": [7, None]}
    assert score_clips(REFERENCES, PREDICTIONS, columns, Protocol()).columns["speaker"] == ["7", ""]


@pytest.mark.parametrize("length", [1, 3])
def test_a_list_of_labels_with_the_wrong_length_is_rejected(length):
    with pytest.raises(InputError, match=f"`language` has {length} values for 2 predictions"):
        score_clips(REFERENCES, PREDICTIONS, {"language": ["en"] * length}, Protocol())


def test_a_two_dimensional_array_holds_alternative_references():
    assert score(np.array([["a b", "z"], ["c d", "c x"]]), PREDICTIONS, language="en").errors == 0


@pytest.mark.parametrize(("index", "other"), [("ab", "ba"), ((0, 1), (1, 0)), ("ab", "bc")])
def test_series_whose_labels_disagree_with_their_positions_are_rejected(index, other):
    with pytest.raises(InputError, match="index labels at different positions"):
        score(pd.Series(REFERENCES, list(index)), pd.Series(PREDICTIONS, list(other)), language="en")


def test_a_filtered_series_pairs_with_a_new_one():
    assert score(pd.Series(REFERENCES, [1, 5]), pd.Series(PREDICTIONS), language="en").rate == 0.25
