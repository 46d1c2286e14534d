"""The options of a run that apply to any system."""

from typing import Annotated

from pydantic import Field, field_validator

from asr_atlas.utils.option_model import Options
from asr_atlas.utils.options import Flag


class RunOptions(Options):
    """What is transcribed, how it is timed, and which stored results are discarded."""

    title = "the run"

    # With a warm-up and nothing else running, which gives the per-clip RTF of the Iberian paper.
    latency: Annotated[bool, Flag("time one clip at a time, and report the median RTF and RTFx")] = False
    vad: Annotated[bool, Flag("transcribe only detected speech, merged into spans of up to 30 s")] = False
    condition: Annotated[
        str | None, Flag("simulate a channel: telephone, or noise:<dB> such as noise:10", "KIND")
    ] = None
    margin: Annotated[
        float | None,
        Field(gt=0, lt=100),
        Flag("stop each language once its error rate is known to within these percentage points", "POINTS"),
    ] = None
    overwrite: Annotated[
        bool, Flag("replace these models' stored results, and edited or unrelated files")
    ] = False
    translate_again: Annotated[bool, Flag("discard stored translations, and keep the transcripts")] = False
    progress: Annotated[bool, Flag("whether to show a progress bar", is_hidden=True)] = True

    @field_validator("condition")
    @classmethod
    def _validate_condition(cls, condition: str | None) -> str | None:
        from asr_atlas.audio.conditions import parse_condition

        if condition is not None:
            parse_condition(condition)
        return condition
