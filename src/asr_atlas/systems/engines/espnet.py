"""ESPnet's packed models: OWSM and OWSM-CTC, and recognizers such as E-Branchformer with an n-gram model."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, override

import yaml

from asr_atlas.audio.waveform import Waveform, pad_waveform
from asr_atlas.systems.base import Capacity, LanguageChoice, System, SystemPlan
from asr_atlas.systems.checkpoint import Checkpoint, compute_files_digest, get_cache_keys, locate_checkpoint
from asr_atlas.systems.devices import Placement, choose_placement
from asr_atlas.systems.languages import choose_language
from asr_atlas.systems.loading import plan_checkpoint, validate_supported_options
from asr_atlas.systems.model_card import describe_checkpoint
from asr_atlas.systems.options import DEFAULT_NGRAM_WEIGHT, ModelOptions
from asr_atlas.utils.errors import InputError, Option, require_extra
from asr_atlas.utils.hashing import compute_digest


def plan_espnet(model: str, options: ModelOptions) -> SystemPlan:
    """Return the plan of `model`, a Hub id or directory with the meta.yaml of `espnet2.bin.pack`."""
    name = f"espnet:{model.rstrip('/')}"
    validate_supported_options(name, options, ["beams"])
    checkpoint, meta_path = locate_checkpoint(model, options.revision, ["meta.yaml"])
    files = _read_packed_files(meta_path)
    if checkpoint.is_local:
        paths = [meta_path.parent / path for path in files.values()]
        cache_keys = get_cache_keys(paths)
        checkpoint = replace(checkpoint, cache_keys=cache_keys, revision=compute_files_digest(paths))
    adapter_class = Owsm if "s2t_train_config" in files else Espnet
    task = adapter_class.task
    checkpoint = replace(checkpoint, config=_read_config(name, checkpoint, files[f"{task}_train_config"]))
    settings: dict[str, object] = {"engine": "espnet", "dtype": "float32"}
    labels = []
    if adapter_class is Owsm and checkpoint.config.get("model") == "espnet_ctc":
        # OWSM-CTC has neither a beam search nor an n-gram model.
        validate_supported_options(name, options)
    elif options.ngram:
        if not (ngram := Path(options.ngram).expanduser()).is_file():
            raise InputError(Option("ngram", options.ngram), " is not a file. Give a token-level KenLM file.")
        settings |= {"ngram": compute_digest(ngram), "ngram_weight": options.ngram_weight}
        labels.append(ngram.name)
        if options.ngram_weight != DEFAULT_NGRAM_WEIGHT:
            labels.append(f"weight {options.ngram_weight:g}")
    entry = describe_checkpoint(name, "ESPnet", checkpoint)
    adapter = partial(adapter_class, files[f"{task}_model_file"])
    placement = Placement(choose_placement(options).device, "float32")
    return plan_checkpoint(adapter, checkpoint, entry, placement, options, settings, labels)


class Espnet(System):
    """A model of the `asr` task. It is never batched, since ESPnet's padding changes the text."""

    capacity = Capacity(max_seconds=30)
    task = "asr"

    def __init__(
        self, weights_file: str, checkpoint: Checkpoint, placement: Placement, options: ModelOptions
    ) -> None:
        directory, self._options, self._config = checkpoint.fetch_directory(), options, checkpoint.config
        with require_extra("espnet"), tempfile.TemporaryDirectory() as temporary:
            config_path = Path(temporary, "config.yaml")
            config_path.write_text(yaml.safe_dump(_resolve_paths(self._config, directory)), encoding="utf-8")
            self.recognizer = self._build_recognizer(
                str(config_path),
                str(directory / weights_file),
                device=placement.device,
                beam_size=options.beams,
                ngram_file=options.ngram and str(Path(options.ngram).expanduser()),
                ngram_weight=options.ngram_weight,
            )
        _validate_weights(getattr(self.recognizer, f"{self.task}_model"), directory / weights_file)
        checkpoint.validate_unchanged()

    def _build_recognizer(self, *paths: str, **settings: Any) -> Any:
        from espnet2.bin.asr_inference import Speech2Text

        # A model trained with a CTC weight of 0 or 1 has only one head. Others get ESPnet's default, 0.5.
        weight = (self._config.get("model_conf") or {}).get("ctc_weight")
        return Speech2Text(*paths, **settings, ctc_weight=float(weight) if weight in (0, 1) else 0.5)

    @override
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        # Subsampling needs 0.25 s of audio. The text is the first field of the best hypothesis.
        return [self.recognizer(pad_waveform(waveform, 0.25))[0][0] for waveform in waveforms]


class Owsm(Espnet):
    """A model of the `s2t` task, which takes a language token and was trained on whole windows."""

    task = "s2t"

    @override
    def _build_recognizer(self, *paths: str, **settings: Any) -> Any:
        from espnet2.bin.s2t_inference import Speech2Text

        self._window_seconds = self._config["preprocessor_conf"]["speech_length"]
        self.capacity = Capacity(max_seconds=self._window_seconds)
        return Speech2Text(*paths, **settings)

    @override
    def resolve_language(self, language: str) -> LanguageChoice:
        codes = [token for token in self.recognizer.converter.token_list if token.startswith("<")]
        return choose_language(language, codes, detect=self._options.detect_language)

    @override
    def transcribe(self, waveforms: Sequence[Waveform], language_code: str | None) -> list[str]:
        decode = self.recognizer.best_path if self.recognizer.ctc_only else self.recognizer
        prompt = {"lang_sym": language_code or "<nolang>", "task_sym": "<asr>"}
        windows = (pad_waveform(waveform, self._window_seconds) for waveform in waveforms)
        # The fourth field of a hypothesis is its text without the prompt.
        return [decode(window, **prompt)[0][3] for window in windows]


def _read_packed_files(meta_path: Path) -> dict[str, str]:
    """Return the relative paths in the meta.yaml at `meta_path`, by role, such as "asr_model_file"."""
    try:
        meta = yaml.safe_load(meta_path.read_bytes())
        files = {name: str(path) for name, path in (meta["files"] | meta["yaml_files"]).items()}
        if not any({f"{task}_model_file", f"{task}_train_config"} <= files.keys() for task in ("asr", "s2t")):
            raise KeyError("asr_model_file")
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{meta_path} does not describe an ESPnet speech recognizer ({error!r}). "
            "Give a model that `espnet2.bin.pack` packed for asr or s2t."
        ) from error
    return files


def _read_config(model: str, checkpoint: Checkpoint, file_name: str) -> dict[str, Any]:
    if (path := checkpoint.fetch_file(file_name)) is None:
        raise InputError(f"{model} has no {file_name}, which its meta.yaml names. Fetch the model again.")
    try:
        # The pure Python parser takes seconds for OWSM's token list.
        config = dict(yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not an ESPnet configuration ({error}). Fetch it again.") from error
    if "use_rope" in (config.get("encoder_conf") or {}):
        raise InputError(
            f"{model} comes from a fork of ESPnet: its encoder has use_rope, which stock encoders lack. "
            "Run it in its authors' environment, as the model command:LINE."
        )
    return config


def _resolve_paths(value: Any, directory: Path) -> Any:
    """Return the configuration `value`, with each name of a file in `directory` replaced by its full path."""
    if isinstance(value, dict):
        return {key: _resolve_paths(child, directory) for key, child in value.items()}
    is_file = isinstance(value, str) and len(value) < 255 and (directory / value).is_file()
    return str(directory / value) if is_file else value


def _validate_weights(model: Any, path: Path) -> None:
    """Raise ValueError if `path` lacks a parameter of `model`, which ESPnet would leave random."""
    import torch

    saved = torch.load(path, map_location="meta", weights_only=True)
    saved = saved.get("module", saved.get("state_dict", saved))
    if missing := dict(model.named_parameters()).keys() - saved.keys():
        raise ValueError(f"its weights lack {len(missing)} tensors, such as {min(missing)}")
