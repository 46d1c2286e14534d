import json
import os
import random
import resource
import shutil
import signal
import time
from dataclasses import replace
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest
from support.recordings import make_clip
from support.runs import FakeSystem, decode_clip_number, make_corpus, make_sentence, write_clip

from asr_atlas import InputError, evaluate_model
from asr_atlas.api.selecting import DataOptions, select
from asr_atlas.runs import prefetch
from asr_atlas.runs.directory import lock_directory
from asr_atlas.runs.record import Selection
from asr_atlas.runs.stored_run import load_runs
from asr_atlas.systems.base import Capacity
from asr_atlas.utils.errors import RunError


@pytest.fixture
def corpus(tmp_path):
    return make_corpus(tmp_path / "corpus")


@pytest.fixture
def run(corpus, tmp_path):
    def evaluate(plan, **options):
        return evaluate_model(plan, corpus, out=tmp_path / "out", progress=False, **options)["systems"][0]

    return evaluate


@pytest.fixture
def transcripts(tmp_path):
    return tmp_path / "out" / "fake" / "transcripts.jsonl"


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


class FailingSystem(FakeSystem):
    def __init__(self, should_fail, error):
        super().__init__()
        self.should_fail, self.error = should_fail, error

    def transcribe(self, waveforms, code):
        if self.should_fail(self, [decode_clip_number(waveform) for waveform in waveforms]):
            raise self.error
        return super().transcribe(waveforms, code)


@pytest.mark.slow
def test_run_writes_its_files_in_corpus_order(run, transcripts, tmp_path):
    system = run(FakeSystem().build_plan())
    assert system["wer"] == 0
    assert system["complete"]
    assert system["macro"]["languages"] == ["es", "eu"]
    assert [(line["id"], line["prediction"]) for line in read_jsonl(transcripts)] == [
        (str(number), make_sentence(number)) for number in range(40)
    ]
    record = json.loads(transcripts.with_name("run.json").read_text())
    assert record["audio_seconds"] == pytest.approx(sum(160 + n % 7 * 16 for n in range(40)) / 16_000)
    assert record["inference_seconds"] > 0
    assert record["dataset"]["fingerprint"]
    assert record["versions"]["torch"]
    assert record["hardware"]["name"]
    # The decoder and resampler.
    assert record["versions"]["av"] == version("av")
    assert json.loads((tmp_path / "out" / "scores.json").read_text())["systems"][0]["wer"] == 0
    assert "fake" in (tmp_path / "out" / "report.html").read_text()


def test_finished_run_loads_no_model_and_keeps_its_timings(run):
    first, resumed = run(FakeSystem().build_plan()), FakeSystem()
    assert run(resumed.build_plan())["speed"] == first["speed"]
    assert resumed.load_count == 0


def test_speed_excludes_loading_the_model_and_decoding_the_audio(run, monkeypatch):
    clock = [0.0]

    def add_delay(seconds, function):
        def call(*arguments):
            clock[0] += seconds
            return function(*arguments)

        return call

    fake = FakeSystem()
    monkeypatch.setattr("asr_atlas.runs.batching.time", SimpleNamespace(perf_counter=lambda: clock[0]))
    monkeypatch.setattr(
        prefetch, "decode_audio", add_delay(1, lambda *_: (np.zeros(160_000, np.float32), None))
    )
    fake.transcribe = add_delay(1, fake.transcribe)
    speed = run(replace(fake.build_plan(), load=add_delay(1, lambda: fake)), latency=True, limit=4)["speed"]
    assert (speed["audio_seconds"], speed["inference_seconds"], speed["median_rtfx"]) == (40, 4, 10)


def test_slow_batch_is_synced_to_disk_before_the_next_starts(run, transcripts, monkeypatch):
    class SlowSystem(FakeSystem):
        def transcribe(self, waveforms, code):
            assert not self.batches or synced[-1] == len(self.transcribed_numbers)
            time.sleep(0.03)
            return super().transcribe(waveforms, code)

    def record_sync(_):
        if transcripts.exists():
            synced.append(len(read_jsonl(transcripts)))

    synced = []
    monkeypatch.setattr(os, "fsync", record_sync)
    assert run(SlowSystem().build_plan())["complete"]


def test_windows_have_bounded_duration_and_do_not_depend_on_the_threads(corpus, monkeypatch):
    clips = select([corpus], DataOptions())[0].clips
    monkeypatch.setattr(prefetch, "_MAX_WINDOW_SECONDS", 0.05)

    def preprocess(waveform, seed):
        time.sleep(0.002)
        return [waveform]

    def list_windows(cores):
        monkeypatch.setattr(os, "cpu_count", lambda: cores)
        windows = prefetch.prefetch_clips(clips, preprocess, 8, overlap=True)
        return [[decode_clip_number(decoded.chunks[0]) for decoded in window] for window in windows]

    single_threaded = list_windows(2)
    assert list_windows(16) == single_threaded
    assert [number for window in single_threaded for number in window] == list(range(40))
    assert max(map(len, single_threaded)) == 5


def test_interrupted_run_is_incomplete_and_resumes_without_repeating_a_clip(run, transcripts, tmp_path):
    first = FailingSystem(lambda system, _: len(system.batches) == 2, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        run(first.build_plan())
    (stopped,) = load_runs(tmp_path / "out")
    assert not stopped.is_complete
    assert stopped.pending_count == 24
    timings = {line["id"]: line["seconds"] for line in read_jsonl(transcripts)}
    with transcripts.open("ab") as file:
        file.write('{"id": "39", "prediction": "cortá'.encode()[:-1])

    second = FakeSystem()
    assert run(second.build_plan())["complete"]
    assert sorted(first.transcribed_numbers + second.transcribed_numbers) == list(range(40))
    assert timings.items() <= {line["id"]: line["seconds"] for line in read_jsonl(transcripts)}.items()


def test_run_resumes_after_a_full_disk_without_losing_transcripts(run):
    first, second = FakeSystem(), FakeSystem()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (8000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            run(first.build_plan())
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    system = run(second.build_plan())
    assert system["complete"]
    assert (system["wer"], system["clips"]) == (0, 40)
    assert set(first.transcribed_numbers) & set(second.transcribed_numbers) <= set(first.batches[-1])


@pytest.mark.parametrize(
    ("change", "expected_name"), [({"revision": "2"}, "revision"), ({"beams": 5}, "beams")]
)
def test_another_revision_or_setting_neither_reuses_nor_overwrites(run, transcripts, change, expected_name):
    run(FakeSystem().build_plan())
    before, changed = transcripts.read_bytes(), FakeSystem(0.5)
    with pytest.raises(InputError, match=f"{expected_name} was .*overwrite=True"):
        run(changed.build_plan(**change))
    assert transcripts.read_bytes() == before
    assert run(changed.build_plan(**change), overwrite=True)["wer"] > 0.3
    assert changed.transcribed_numbers == list(range(40))


def test_changed_system_in_memory_replaces_its_results_but_never_those_of_a_stored_model(run, caplog):
    run(FakeSystem().build_plan(in_memory=True))
    assert run(FakeSystem(0.5).build_plan(revision="2", in_memory=True))["wer"] > 0.3
    assert "its results are replaced" in caplog.text
    run(FakeSystem().build_plan("stored"))
    with pytest.raises(InputError, match="cannot be continued"):
        run(FakeSystem().build_plan("stored", in_memory=True))


def test_run_without_a_timestamps_setting_resumes(run):
    run(FakeSystem().build_plan())
    resumed = FakeSystem()
    assert run(resumed.build_plan(timestamps="never"))["complete"]
    assert resumed.load_count == 0


def test_overwriting_keeps_the_old_results_if_the_model_does_not_load(run, transcripts):
    def fail_to_load():
        raise InputError("no weights")

    run(FakeSystem().build_plan())
    with pytest.raises(InputError, match="no weights"):
        run(replace(FakeSystem().build_plan(), load=fail_to_load), overwrite=True)
    assert len(read_jsonl(transcripts)) == 40


def test_only_changed_audio_is_transcribed_again(run, corpus, transcripts):
    run(FakeSystem().build_plan())
    changed, status = corpus.with_name("7.wav"), corpus.with_name("7.wav").stat()
    write_clip(changed, 99)
    os.utime(changed, ns=(status.st_atime_ns, status.st_mtime_ns))
    corpus.with_name("8.wav").touch()
    corpus.write_text(corpus.read_text().replace(make_sentence(3), "otra cosa"))

    resumed = FakeSystem()
    run(resumed.build_plan())
    assert resumed.transcribed_numbers == [99]
    assert read_jsonl(transcripts)[3]["reference"] == "otra cosa"
    (unused,) = read_jsonl(transcripts.with_name("set-aside.jsonl"))
    assert unused["prediction"] == make_sentence(7)


def test_identical_audio_is_transcribed_once(run, corpus):
    for number in (2, 38):
        shutil.copy(corpus.with_name("0.wav"), corpus.with_name(f"{number}.wav"))
    fake = FakeSystem()
    assert run(fake.build_plan())["clips"] == 40
    assert fake.transcribed_numbers == sorted(set(range(40)) - {2, 38})


def test_failed_clips_count_as_deletions_and_only_they_are_retried(run, corpus, transcripts):
    corpus.with_name("4.wav").write_text("not audio")
    system = run(FailingSystem(lambda _, numbers: 9 in numbers, RuntimeError("boom")).build_plan())
    assert not system["complete"]
    assert system["failed"] == 2
    assert system["word"]["deletions"] == len(f"{make_sentence(4)} {make_sentence(9)}".split())
    errors = {line["id"]: line["error"] for line in read_jsonl(transcripts) if line["error"]}
    assert errors["9"] == "RuntimeError: boom"
    assert "not readable as audio" in errors["4"]

    write_clip(corpus.with_name("4.wav"), 4)
    resumed = FakeSystem()
    assert run(resumed.build_plan())["complete"]
    assert resumed.transcribed_numbers == [4, 9]


def test_batches_stay_smaller_after_an_out_of_memory_error(run):
    rejected_sizes = []

    def is_too_large(_, numbers):
        if len(numbers) > 2:
            rejected_sizes.append(len(numbers))
        return len(numbers) > 2

    system = FailingSystem(is_too_large, RuntimeError("CUDA out of memory"))
    assert run(system.build_plan())["complete"]
    assert rejected_sizes == [8, 4]


def test_batches_stay_within_the_budget_of_padded_audio(run):
    fake = FakeSystem()
    fake.capacity = Capacity(max_batch_size=100, max_padded_seconds=1000 / 16_000)
    run(fake.build_plan())
    padded = [len(batch) * max(160 + number % 7 * 16 for number in batch) for batch in fake.batches]
    assert 800 < max(padded) <= 1000


def test_latency_run_transcribes_one_clip_at_a_time_after_a_warm_up(run):
    fake = FakeSystem()
    speed = run(fake.build_plan(), latency=True)["speed"]
    assert [len(batch) for batch in fake.batches] == [1] * 41
    assert speed["definition"] == "latency"
    assert speed["median_rtf"] * speed["median_rtfx"] == pytest.approx(1, rel=0.2)


def test_limit_is_seeded_stratified_and_reused_by_the_full_run(run, corpus, transcripts):
    sample, rest = FakeSystem(), FakeSystem()
    run(sample.build_plan(), limit=20)
    assert len({(line["language"], line["speaker"]) for line in read_jsonl(transcripts)}) == 20

    rows = corpus.read_text().splitlines()
    random.Random(0).shuffle(rows)
    corpus.write_text("\n".join(rows))
    run(rest.build_plan(), limit=20)
    assert rest.transcribed_numbers == []
    run(rest.build_plan())
    assert sorted(sample.transcribed_numbers + rest.transcribed_numbers) == list(range(40))


def test_locked_directory_is_rejected(run, transcripts):
    with lock_directory(transcripts.parent), pytest.raises(InputError, match="Another process is writing"):
        run(FakeSystem().build_plan())


def test_results_on_other_data_are_rejected(run, tmp_path):
    run(FakeSystem().build_plan())
    other = make_corpus(tmp_path / "other", 4, ["ro"])
    with pytest.raises(InputError, match="results on other data"):
        evaluate_model(FakeSystem().build_plan("second"), other, out=tmp_path / "out")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "accent"}, "no column 'accent'"),
        ({"normalizer": "strict"}, "strict"),
        ({"language": "ro"}, "no clips in 'ro'"),
        ({"condition": "rain"}, "condition"),
        ({"equivalences": {"a": "b"}}, "`equivalences` cannot be of type dict"),
        ({"margin": 1, "limit": 10}, "Give one of them"),
        ({"margin": 1, "average_by": "speaker"}, "average_by='language'"),
    ],
)
def test_invalid_options_are_rejected_before_a_model_loads(run, options, message):
    fake = FakeSystem()
    with pytest.raises(InputError, match=message):
        run(fake.build_plan(), **options)
    assert fake.load_count == 0


def test_record_has_the_column_types_on_which_the_datasets_agree():
    first = make_clip("a", extra={"snr": "1", "room": "2"}, extra_types={"snr": "int", "room": "int"})
    second = make_clip("b", extra={"snr": "3", "room": "hall"}, extra_types={"snr": "int"})
    selection = Selection(clips=[first, second], available=[first, second], sources=[])
    assert selection.to_record()["column_types"] == {"snr": "int"}


def test_unknown_option_is_rejected(run):
    with pytest.raises(TypeError, match="'beam'"):
        run(FakeSystem().build_plan(), beam=5)


def test_machine_drafts_are_references_only_with_the_option(run, corpus):
    corpus.write_text(corpus.read_text().replace('"speaker"', '"text_origin": "machine", "speaker"', 1))
    with pytest.raises(InputError, match="1 references are unreviewed machine output"):
        run(FakeSystem().build_plan())
    assert run(FakeSystem().build_plan(), machine_references=True)["complete"]


@pytest.mark.slow
def test_margin_stops_early_on_shared_clips_that_a_full_run_reuses(tmp_path):
    corpus, out = make_corpus(tmp_path / "corpus", 1500, ["es"], speakers=30), tmp_path / "out"
    good, poor, rest = FakeSystem(0.05), FakeSystem(0.25), FakeSystem(0.05)
    plans = [good.build_plan("good"), poor.build_plan("poor")]
    estimated = evaluate_model(plans, corpus, out=out, margin=4, progress=False)["systems"][0]
    assert set(good.transcribed_numbers) <= set(poor.transcribed_numbers)
    assert len(good.transcribed_numbers) == estimated["clips"] < 1200
    estimate = estimated["dataset"]["estimate"]["languages"]["es"]
    assert estimate["rate"] == pytest.approx(estimated["wer"])

    for options in ({"margin": 4}, {}, {"margin": 4}):
        results = evaluate_model(rest.build_plan("good"), corpus, out=out, progress=False, **options)
    full = results["systems"][0]
    assert sorted(good.transcribed_numbers + rest.transcribed_numbers) == list(range(1500))
    assert (full["clips"], full["dataset"]["estimate"]) == (1500, None)
    assert estimate["low"] <= full["wer"] <= estimate["high"] <= estimate["rate"] + 0.04


def test_finished_chunks_of_a_long_clip_are_not_repeated(tmp_path):
    class LengthSystem(FakeSystem):
        capacity = Capacity(max_seconds=2)

        def transcribe(self, waveforms, code):
            self.batches.append(len(waveforms[0]))
            if len(self.batches) == 3:
                raise TimeoutError
            return [str(len(waveforms[0]))]

    write_clip(tmp_path / "long.wav", 1, samples=7 * 16_000)
    (tmp_path / "long.txt").write_text("hola")
    system, out = LengthSystem(), tmp_path / ".out"
    with pytest.raises(RunError, match="TimeoutError"):
        evaluate_model(system.build_plan(), tmp_path, language="es", out=out)
    chunk_count = len(system.batches)
    assert evaluate_model(system.build_plan(), tmp_path, language="es", out=out)["systems"][0]["complete"]
    assert len(system.batches) == chunk_count + 1
    (line,) = read_jsonl(out / "fake" / "transcripts.jsonl")
    assert sum(map(int, line["prediction"].split())) == 7 * 16_000
    assert not (out / "fake" / "pieces.jsonl").exists()
