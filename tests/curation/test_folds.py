from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.recordings import make_clip, make_waveform

from asr_atlas.curation.folds import Layout, select_first_folds, split_into_folds
from asr_atlas.curation.synthesis.mixes import MIXES, build_training_mix
from asr_atlas.utils.errors import InputError


def make_news_clips(recording_count=400, seed=0):
    rng = np.random.default_rng(seed)
    return [
        make_clip(
            f"{video}x{index}",
            recording=f"video{video}",
            domain="b" if video % 3 else "a",
            duration=rng.uniform(2, 10),
        )
        for video in range(recording_count)
        for index in range(rng.integers(1, 30))
    ]


def collect_folds(clips, field):
    folds = defaultdict(set)
    for clip in clips:
        folds[getattr(clip, field)].add(clip.extra["fold"])
    return folds


def test_each_source_is_split_85_10_5_by_duration_without_dividing_recordings():
    assigned = split_into_folds(make_news_clips())
    assert all(len(folds) == 1 for folds in collect_folds(assigned, "recording").values())
    fold_counts = {split: len(folds) for split, folds in collect_folds(assigned, "split").items()}
    assert fold_counts == {"train": 17, "validation": 2, "test": 1}
    for domain in "ab":
        seconds = Counter()
        for clip in assigned:
            if clip.domain == domain:
                seconds[clip.split] += clip.duration
        shares = [seconds[split] / seconds.total() for split in ("train", "validation", "test")]
        assert shares == pytest.approx([0.85, 0.10, 0.05], abs=0.005)


def test_folds_depend_on_seed_but_not_on_row_order():
    clips = make_news_clips(100)

    def assign_folds(clips, seed):
        return {clip.id: clip.extra["fold"] for clip in split_into_folds(clips, seed=seed)}

    assert assign_folds(clips, 1) == assign_folds(clips[::-1], 1)
    test_ids = [{name for name, fold in assign_folds(clips, seed).items() if fold == "20"} for seed in (1, 2)]
    assert test_ids[0] != test_ids[1]


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 60), st.floats(0.1, 500)), min_size=1))
def test_no_recording_or_speaker_is_in_two_folds_and_no_fold_is_empty(rows):
    clips = [
        make_clip(
            str(n), recording=f"r{recording}", speaker=f"s{speaker}", duration=seconds, domain="ab"[n % 2]
        )
        for n, (recording, speaker, seconds) in enumerate(rows)
    ]
    clips += [make_clip(f"alone{n}", duration=1.0) for n in range(3)]
    assigned = split_into_folds(clips, Layout(2, 1, 1))
    assert {clip.extra["fold"] for clip in assigned} == set("1234")
    for field in ("recording", "speaker"):
        assert all(len(folds) == 1 for name, folds in collect_folds(assigned, field).items() if name)


def test_one_huge_recording_goes_to_training():
    clips = [*make_news_clips(60), make_clip("huge", recording="marathon", domain="a", duration=50_000.0)]
    assert {split_into_folds(clips, seed=seed)[-1].split for seed in range(10)} == {"train"}


def test_duplicate_audio_stays_in_one_fold():
    clips = [make_clip(str(n), make_waveform(1, n // 2), text=f"text {n}") for n in range(8)]
    folds = [clip.extra["fold"] for clip in split_into_folds(clips, Layout(2, 1, 1))]
    assert folds[::2] == folds[1::2]
    with pytest.raises(InputError, match="reject the clips whose audio occurs twice"):
        split_into_folds(clips, Layout(6, 1, 1))
    silences = [make_clip(str(n), np.zeros(800, np.float32), text="") for n in range(4)]
    assert len({clip.extra["fold"] for clip in split_into_folds(silences, Layout(2, 1, 1))}) == 4


def test_too_few_groups_raise_error_with_remedy():
    with pytest.raises(InputError, match=r"there are 12.*folds=.10/1/1."):
        split_into_folds(make_news_clips(12))
    single_speaker = [replace(clip, speaker="anchor") for clip in make_news_clips(30)]
    with pytest.raises(InputError, match="together='recording'"):
        split_into_folds(single_speaker)
    assert len(split_into_folds(single_speaker, fields=["recording"])) == len(single_speaker)


def test_first_folds_are_nested_and_count_is_validated():
    train = [clip for clip in split_into_folds(make_news_clips(100)) if clip.split == "train"]
    five, ten, seventeen = ({clip.id for clip in select_first_folds(train, count)} for count in (5, 10, 17))
    assert five < ten < seventeen == {clip.id for clip in train}
    with pytest.raises(InputError, match="has 17"):
        select_first_folds(train, 18)


def test_mixes_have_requested_hours_and_no_repeated_sentence():
    natural = [make_clip(str(n), duration=6.0) for n in range(400)]
    synthetic = [
        replace(clip, id=f"tts{clip.id}", synthetic=True, duration=5.0, extra={"original_id": clip.id})
        for clip in natural
    ]
    sets = {name: build_training_mix(natural, synthetic, 0.5, share) for name, share in MIXES.items()}
    kinds = {name: Counter(clip.synthetic for clip in clips) for name, clips in sets.items()}
    assert kinds == {"natural": {False: 300}, "synthetic": {True: 360}, "mixed": {False: 150, True: 180}}
    assert len({clip.text for clip in sets["mixed"]}) == 330
    assert {clip.text for clip in sets["natural"]} < {clip.text for clip in sets["synthetic"]}
    with pytest.raises(InputError, match=r"0\.6 hours of synthetic speech are needed, and there are 0\.5556"):
        build_training_mix(natural, synthetic, 0.6, 1.0)
