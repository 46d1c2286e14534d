"""The options that determine how a model is loaded and decoded."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from asr_atlas.utils.option_model import Options
from asr_atlas.utils.options import Flag

DEFAULT_STREAMING_LATENCY = 1120
DEFAULT_NGRAM_WEIGHT = 0.9
# The frame length of a streaming encoder.
FRAME_MILLISECONDS = 80

Dtype = Literal["float32", "float16", "bfloat16", "int8"]
Route = Literal["tuned", "stock"]
Revision = Annotated[str | None, Flag("the model's branch, tag or commit")]


class ModelOptions(Options):
    """How a model runs. None leaves the choice to the device or the model.

    An option for one kind of system is ignored by the other systems of the same evaluation.
    """

    title = "running the model"

    revision: Revision = None
    device: Annotated[str | None, Flag("cpu, cuda, cuda:1 or mps (default: the best)", parse=str)] = None
    dtype: Annotated[
        Dtype | None,
        Flag("the precision; int8 is for CTranslate2 (default: 16 bits on CUDA, otherwise float32)"),
    ] = None
    beams: Annotated[PositiveInt, Flag("the beam width; 1 is greedy decoding")] = 1
    batch_size: Annotated[PositiveInt | None, Flag("clips per batch (default: as memory allows)")] = None
    route: Annotated[
        Route | None,
        Flag("stock always calls transformers' generate; tuned, the optimized code, gives the same text"),
    ] = None
    detect_language: Annotated[bool, Flag("do not pass the language to the model")] = False
    trust_remote_code: Annotated[bool, Flag("execute code from the model's repository")] = False
    translate: Annotated[
        str | None, Flag("translate transcripts with a Hub model, a directory or command:LINE", "MODEL")
    ] = None
    translate_to: Annotated[str, Flag("the target language of the translation", "TAG")] = "zh-TW"
    output_language: Annotated[
        str | None, Flag("the language that the model writes, if not the spoken language", "TAG")
    ] = None
    streaming_latency: Annotated[
        int,
        Field(gt=0, le=DEFAULT_STREAMING_LATENCY, multiple_of=FRAME_MILLISECONDS),
        Flag("Nemotron only: the latency in milliseconds, a multiple of 80", "MS"),
    ] = DEFAULT_STREAMING_LATENCY
    ngram: Annotated[str | None, Flag("ESPnet only: a KenLM n-gram model", "FILE")] = None
    ngram_weight: Annotated[NonNegativeFloat, Flag("ESPnet only: the n-gram's weight")] = DEFAULT_NGRAM_WEIGHT
    endpoint: Annotated[
        str | None, Flag("openai:NAME only: the server, such as http://localhost:8000/v1", "URL")
    ] = None
    concurrency: Annotated[
        PositiveInt | None, Flag("concurrent calls (default: 4 for services, 1 for commands and functions)")
    ] = None
    timeout: Annotated[
        PositiveFloat | None, Flag("the time limit of a call to a service, command or function", "SECONDS")
    ] = None
