from dataclasses import replace

import pytest
from support.fake_hub import hub  # noqa: F401
from support.leaderboard import FORMULA, MARKUP
from support.runs import FakeSystem, make_corpus, make_sentence
from support.submissions import checkpoint, tiny_whisper  # noqa: F401

from asr_atlas.api.evaluation import evaluate_model


class Erratic(FakeSystem):
    """Its first predictions are empty, looping, Cyrillic and markup. The others are reversed references."""

    def predict(self, number):
        failures = ["", "sol luna " * 30, "это совсем другой алфавит", MARKUP]
        if number < len(failures):
            return failures[number]
        return " ".join(reversed(make_sentence(number).split()))


class GoodAtBasque(FakeSystem):
    def predict(self, number):
        return FakeSystem(0.0 if number % 2 else 0.5).predict(number)


@pytest.fixture(scope="session", autouse=True)
def upload_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("uploads")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(directory))
        yield directory


@pytest.fixture(scope="session")
def calls(tmp_path_factory):
    """A manifest of 120 clips: even numbers are Spanish and odd ones Basque, with ten speakers each."""
    return make_corpus(tmp_path_factory.mktemp("data") / "calls", clips=120)


@pytest.fixture(scope="session")
def runs(tmp_path_factory, calls):
    """An output directory with four systems. Tests that modify it must copy it."""
    open_small = {"commercial_use": True, "open_weights": True, "parameters": 90_000_000, "license": "MIT"}
    plans = [
        replace(
            FakeSystem(0.05).build_plan("org/best"),
            metadata={"commercial_use": False, "parameters": 1_500_000_000},
        ),
        replace(
            GoodAtBasque().build_plan("org/basque"), metadata=open_small | {"training_corpora": ["calls"]}
        ),
        replace(Erratic().build_plan(MARKUP), metadata=open_small),
        FakeSystem(1.0).build_plan(FORMULA),
    ]
    out = tmp_path_factory.mktemp("runs")
    evaluate_model(plans, calls, out=out, progress=False)
    return out
