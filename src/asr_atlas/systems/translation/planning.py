"""Adds a translator, which is a command or a transformers model, to a system's plan."""

from dataclasses import replace
from functools import partial

from asr_atlas.systems.base import SystemPlan, Translate
from asr_atlas.systems.checkpoint import Checkpoint, find_checkpoint
from asr_atlas.systems.dependencies.log import TRANSLATOR_DEPENDENCIES_FILE
from asr_atlas.systems.engines.custom import STARTUP_SECONDS, Command
from asr_atlas.systems.loading import wrap_load_errors
from asr_atlas.systems.options import ModelOptions
from asr_atlas.utils.redaction import redact_model_name


def add_translator(plan: SystemPlan, translator: str, target: str, options: ModelOptions) -> SystemPlan:
    """Return `plan` with a step that translates into `target`. `translator` is a model or `command:LINE`."""
    name, dependencies = redact_model_name(translator), None
    if translator.startswith("command:"):
        command = Command(translator.removeprefix("command:"), TRANSLATOR_DEPENDENCIES_FILE)
        revision, dependencies = command.revision, command.dependencies
        build = partial(_wrap_command, command)
    else:
        checkpoint = find_checkpoint(translator, None, "translator")
        revision, build = checkpoint.full_revision, partial(_load_model, checkpoint)

    def load() -> Translate:
        with wrap_load_errors(f"{name} as a translator"):
            translate = build(target, options)
        return lambda text, language: translate(text, str(plan.metadata.get("output_language") or language))

    return replace(
        plan,
        settings={**plan.settings, "translate": {"model": name, "revision": revision, "to": target}},
        load_translator=load,
        translator_dependencies=dependencies,
        variant=(*plan.variant, f"translated by {name}"),
        metadata={**plan.metadata, "output_language": target},
    )


def _wrap_command(command: Command, target: str, options: ModelOptions) -> Translate:
    def translate(text: str, source: str) -> str:
        timeout = options.timeout or STARTUP_SECONDS
        if translation := command.run(f"{text}\n".encode(), timeout, source=source, target=target):
            return translation
        raise RuntimeError("the translator returned nothing")

    return translate


def _load_model(checkpoint: Checkpoint, target: str, options: ModelOptions) -> Translate:
    from asr_atlas.systems.translation.model import Translator

    return Translator(checkpoint, target, options).translate
