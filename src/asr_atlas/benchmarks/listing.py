"""The declared benchmarks and corpora as text for a terminal."""

from asr_atlas.benchmarks.declarations import Benchmark
from asr_atlas.benchmarks.loader import list_benchmarks
from asr_atlas.corpora.declarations import Corpus, get_corpora
from asr_atlas.tables.grid import Grid
from asr_atlas.tables.terminal import to_text, wrap_paragraphs


def format_overview() -> str:
    """Return a table of the built-in benchmarks and one of the corpora that are not closed."""
    benchmark_rows = []
    for benchmark in list_benchmarks():
        access = ", ".join(dict.fromkeys(map(_describe_access, benchmark.corpora)))
        benchmark_rows.append([benchmark.name, " ".join(benchmark.languages), benchmark.normalizer, access])
    corpus_rows = [
        [name, " ".join(corpus.languages) or "any", corpus.license or "unknown", _describe_access(corpus)]
        for name, corpus in get_corpora().items()
        if not corpus.closed
    ]
    benchmarks = Grid(["Benchmark", "Languages", "Normalizer", "Data"], benchmark_rows, key_columns=4)
    corpora = Grid(["Corpus", "Languages", "Licence", "Data"], corpus_rows, key_columns=4)
    return f"{to_text(benchmarks)}\n{to_text(corpora)}\n`asr-atlas dataset list BENCHMARK` describes one."


def format_benchmark(benchmark: Benchmark) -> str:
    """Return the description, the protocol, the parts, the limits and the citation of `benchmark`."""
    rows = []
    for part in benchmark.parts:
        domain = f"{part.domain} (apart)" if part.apart else part.domain
        sizes = ["-" if size is None else f"{size:,g}" for size in (part.clips, part.hours)]
        access = "yours" if part.source else _describe_access(part.declaration)
        rows.append([part.corpus, part.language, domain, *sizes, access])
    protocol = f"Normalizer: {benchmark.normalizer}. Average: {benchmark.protocol.averaging}."
    headings = ["Corpus", "Language", "Domain", "Clips", "Hours", "Data"]
    blocks = [
        wrap_paragraphs(f"{benchmark.title}. {benchmark.description}", protocol),
        to_text(Grid(headings, rows, key_columns=3, text_columns=["Data"])),
        wrap_paragraphs(*(f"- {limit}" for limit in benchmark.limits)),
        wrap_paragraphs(benchmark.citation),
    ]
    return "\n\n".join(block.rstrip() for block in blocks if block.strip())


def _describe_access(corpus: Corpus) -> str:
    if corpus.is_downloadable:
        return "download"
    return "closed" if corpus.closed else "your copy"
