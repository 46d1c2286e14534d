"""Counting the tokens and named entities of transcripts with spaCy, in parallel."""

from collections.abc import Sequence
from functools import cache
from itertools import batched, chain
from typing import Any, NamedTuple

from joblib import Parallel, cpu_count, delayed

from asr_atlas.text.languages import get_base_language
from asr_atlas.utils.errors import InputError, Option, require_extra

_NEWS_LANGUAGES = "ca da de el es fi fr hr it ja ko lt mk nb nl pl pt ro ru sl sv uk".split()
_GENRES = dict.fromkeys(_NEWS_LANGUAGES, "news") | {"en": "web", "zh": "web"}
# The parser is not among these, because its sentence boundaries limit the extent of entities.
_UNUSED_COMPONENTS = {"tagger", "morphologizer", "lemmatizer", "trainable_lemmatizer", "attribute_ruler"}
# Each process loads the pipeline, which takes as long as processing about this many texts.
_TEXTS_PER_PROCESS = 1000
_TEXTS_PER_TASK = 500


class Entities(NamedTuple):
    """The number of tokens in one text, and the label of each entity that `pipeline` found in it."""

    pipeline: str
    token_count: int
    labels: tuple[str, ...]


def get_default_pipeline(language: str) -> str:
    """Return the name of spaCy's pipeline for `language`, or of its multilingual one."""
    code = get_base_language(language)
    return f"{code}_core_{_GENRES[code]}_md" if code in _GENRES else "xx_ent_wiki_sm"


def count_entities(texts: Sequence[str], pipeline: str) -> list[Entities]:
    """Return the entities of each of `texts`. `pipeline` is an installed spaCy package or a directory."""
    distinct = sorted(set(texts), key=lambda text: (len(text), text))
    pool = Parallel(max(1, min(cpu_count(), len(distinct) // _TEXTS_PER_PROCESS)))
    results = pool(delayed(_count_batch)(batch, pipeline) for batch in batched(distinct, _TEXTS_PER_TASK))
    by_text = dict(zip(distinct, chain.from_iterable(results), strict=True))
    return [by_text[text] for text in texts]


def _count_batch(texts: Sequence[str], pipeline: str) -> list[Entities]:
    documents = _load_pipeline(pipeline).pipe(texts, batch_size=64)
    return [Entities(pipeline, len(doc), tuple(entity.label_ for entity in doc.ents)) for doc in documents]


@cache
def _load_pipeline(name: str) -> Any:
    with require_extra("curation"):
        import spacy

    try:
        pipeline = spacy.load(name)
    except (OSError, AttributeError, ImportError) as error:
        remedy = f"Install it with: python -m spacy download {name}"
        raise InputError(f"spaCy cannot load {name!r} ({error}). {remedy}") from error
    if not any("doc.ents" in pipeline.get_pipe_meta(component).assigns for component in pipeline.pipe_names):
        raise InputError(f"The pipeline {name!r} finds no entities. Use another ", Option("spacy_model"), ".")
    # A rule-based recognizer may match on the tags of `_UNUSED_COMPONENTS`, unlike a statistical one.
    if {"entity_ruler", "span_ruler"}.isdisjoint(pipeline.pipe_factories.values()):
        pipeline.select_pipes(disable=sorted(_UNUSED_COMPONENTS.intersection(pipeline.pipe_names)))
    return pipeline
