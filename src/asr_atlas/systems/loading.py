"""Plans and loads a checkpoint on any engine, with a fallback from the optimized route to the stock one."""

import gc
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import override

from asr_atlas.audio.waveform import Waveform
from asr_atlas.systems.base import LanguageChoice, System, SystemPlan
from asr_atlas.systems.catalogue import CatalogueEntry
from asr_atlas.systems.checkpoint import Checkpoint
from asr_atlas.systems.contamination import TRAINING_INDEX_FILE
from asr_atlas.systems.devices import Placement, is_out_of_memory
from asr_atlas.systems.model_card import find_training_file
from asr_atlas.systems.options import ModelOptions
from asr_atlas.utils.errors import AtlasError, InputError, Option
from asr_atlas.utils.redaction import redact_secrets

logger = logging.getLogger(__name__)

type AdapterFactory = Callable[[Checkpoint, Placement, ModelOptions], System]

_FALLBACK_WARNING = "The optimized route failed (%s). Using the stock route, which is slower."


def validate_supported_options(model: str, options: ModelOptions, supported: Collection[str] = ()) -> None:
    """Raise InputError for int8, and for beam search unless `supported` has "beams".

    Ignoring such an option would label the results with a setting that had no effect.
    """
    if options.beams > 1 and "beams" not in supported:
        raise InputError(f"{model} has no beam search. Omit ", Option("beams"), ".")
    if options.dtype == "int8":
        raise InputError(Option("dtype", "int8"), f" is for CTranslate2, not {model}. Use ctranslate2:ID.")


def build_variant(options: ModelOptions, labels: Sequence[str] = ()) -> tuple[str, ...]:
    """Return a `SystemPlan.variant`: the labels of non-default decoding `options`, and engine `labels`."""
    variant = [f"{options.beams} beams", *labels] if options.beams > 1 else [*labels]
    if options.detect_language:
        variant.append("detected language")
    return tuple(variant)


def plan_checkpoint(
    adapter: AdapterFactory,
    checkpoint: Checkpoint,
    entry: CatalogueEntry,
    placement: Placement,
    options: ModelOptions,
    settings: Mapping[str, object],
    labels: Sequence[str],
) -> SystemPlan:
    """Return the plan that runs `checkpoint` on `adapter`. `settings` and `labels` are engine-specific."""
    decoding = {"decoding": "greedy" if options.beams == 1 else "beam search", "beams": options.beams}
    checkpoint = replace(checkpoint, languages=entry.languages)

    def build_adapter(placement: Placement) -> System:
        return adapter(checkpoint, placement, options)

    return SystemPlan(
        model=entry.id,
        revision=checkpoint.full_revision,
        settings={**decoding, "detect_language": options.detect_language, **settings},
        load=lambda: CheckpointSystem(build_adapter, placement, entry),
        device=placement.device,
        variant=build_variant(options, labels),
        metadata=entry.to_metadata(),
        training_index_path=find_training_file(checkpoint, TRAINING_INDEX_FILE),
    )


@contextmanager
def wrap_load_errors(description: str) -> Iterator[None]:
    """Raise any failure in the block as an InputError that starts with "Cannot load `description`"."""
    try:
        yield
    except AtlasError:
        raise
    except SystemExit as error:
        raise InputError(
            f"Cannot load {description}: it called sys.exit({redact_secrets(repr(error.code))}) when "
            'imported. Put its command-line code under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:  # Each library has its own errors for a damaged or foreign checkpoint.
        reason = redact_secrets(str(error).strip())[:1000] or repr(error)
        if "trust_remote_code=True" in reason:
            message = f"Cannot load {description}: it needs code from its repository. Read that, then set "
            raise InputError(message, Option("trust_remote_code", True), ".") from error
        raise InputError(f"Cannot load {description}: {reason}") from error


def build_with_fallback[T](build: Callable[[Placement], T], placement: Placement) -> tuple[T, Placement]:
    """Return `build(placement)` and the placement that was used.

    If the optimized route fails, `build` is called again for the stock route, since optimizing modifies a
    model in place.
    """
    if not placement.is_optimized:
        return build(placement), placement
    try:
        from asr_atlas.inference.onednn import validate_operators

        if placement.device == "cpu" and placement.dtype == "float32":
            validate_operators()
        return build(placement), placement
    except (AtlasError, OSError):
        raise
    except Exception as error:  # A change in torch or transformers may raise anything.
        reason = _format_error(error)
    gc.collect()
    stock = replace(placement, route="stock")
    # The warning comes afterwards: if this raises too, the cause is the checkpoint and not the route.
    model = build(stock)
    logger.warning(_FALLBACK_WARNING, reason)
    return model, stock


class CheckpointSystem(System):
    """Wraps the adapter that `build` returns, and adds the language support that `entry` declares.

    If the first batch fails on the optimized route, the adapter is rebuilt on the stock route.
    """

    def __init__(
        self, build: Callable[[Placement], System], placement: Placement, entry: CatalogueEntry
    ) -> None:
        with wrap_load_errors(f"{entry.id} as a speech recognizer"):
            self.adapter, self._placement = build_with_fallback(build, placement)
        self.capacity, self.route = self.adapter.capacity, self._placement.route
        self._build, self._entry = build, entry
        self._may_fall_back, self._overhead_seconds = self._placement.is_optimized, 0.0

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        choice, declared = self.adapter.resolve_language(language), self._entry.supports(language)
        uses_fallback_code = choice.supported is False and choice.code is not None
        return choice if declared is None or uses_fallback_code else replace(choice, supported=declared)

    @override
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        started, self._overhead_seconds = time.perf_counter(), 0.0
        try:
            texts = self.adapter.transcribe(waveforms, language_code)
        except Exception as error:
            if not self._may_fall_back or isinstance(error, AtlasError) or is_out_of_memory(repr(error)):
                raise
            reason = _format_error(error)
        else:
            self._may_fall_back = False
            return texts
        self._may_fall_back = False
        # The optimized model is freed first, so that the weights are never in memory twice.
        del self.adapter
        gc.collect()
        with wrap_load_errors(f"{self._entry.id} on the stock route"):
            self.adapter, self.route = self._build(replace(self._placement, route="stock")), "stock"
        logger.warning(_FALLBACK_WARNING, reason)
        self._overhead_seconds = time.perf_counter() - started
        return self.adapter.transcribe(waveforms, language_code)

    @override
    def get_overhead_seconds(self) -> float:
        return self._overhead_seconds


def _format_error(error: Exception) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]
