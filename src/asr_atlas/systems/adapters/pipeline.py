"""Any other model that transformers' speech recognition pipeline accepts."""

from collections.abc import Sequence
from typing import Any, override

from transformers import pipeline

from asr_atlas.audio.encoding import resample
from asr_atlas.audio.waveform import Waveform, pad_waveform
from asr_atlas.systems.adapters.loading import hide_loading_bar
from asr_atlas.systems.base import Capacity, System
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.devices import Placement
from asr_atlas.systems.in_memory import InMemoryCheckpoint
from asr_atlas.systems.options import ModelOptions


class Pipeline(System):
    """Transcribes one short waveform at a time, since the model's handling of padding is unknown."""

    capacity = Capacity(max_seconds=30)

    def __init__(self, checkpoint: Checkpoint, placement: Placement, options: ModelOptions) -> None:
        arguments: dict[str, Any] = {"trust_remote_code": options.trust_remote_code}
        if isinstance(checkpoint, InMemoryCheckpoint):
            arguments |= {"model": checkpoint.copy_model(placement), **checkpoint.copy_components()}
        else:
            # The pipeline finds the base model of a PEFT adapter by itself.
            target = checkpoint.peft or checkpoint
            arguments |= {"model": target.source, "dtype": placement.dtype, **target.loading_arguments}
        with hide_loading_bar():
            self._pipeline = pipeline("automatic-speech-recognition", device=placement.device, **arguments)
        checkpoint.validate_unchanged()
        if self._pipeline.feature_extractor is None:
            raise ValueError("it takes no audio")
        # The pipeline's default is 5 beams.
        decoding = {"generate_kwargs": {"num_beams": options.beams, "do_sample": False}}
        self._arguments = decoding if self._pipeline.model.can_generate() else {}

    @override
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        rate = self._pipeline.feature_extractor.sampling_rate
        inputs = (resample(pad_waveform(waveform, 0.25), rate) for waveform in waveforms)
        return [self._pipeline(waveform, **self._arguments)["text"] for waveform in inputs]
