"""Benchmarks as declarations: which corpora, which protocol, and what their papers published."""

from asr_atlas.benchmarks.declarations import Benchmark, Part, PublishedColumn, PublishedRow, PublishedTable
from asr_atlas.benchmarks.loader import find_benchmark, find_run_benchmark, list_benchmarks

__all__ = [
    "Benchmark",
    "Part",
    "PublishedColumn",
    "PublishedRow",
    "PublishedTable",
    "find_benchmark",
    "find_run_benchmark",
    "list_benchmarks",
]
