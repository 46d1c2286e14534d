"""The tasks in eval.yaml, which makes a dataset a benchmark on the Hub."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import yaml

from asr_atlas.benchmarks import Benchmark, Part
from asr_atlas.corpora.metadata import ALL_LANGUAGES

EVAL_FILE = "eval.yaml"


class Task(NamedTuple):
    """A column of the benchmark's table: a `group` of its outermost level, or None for the average."""

    id: str
    group: str | None
    config: str
    metric: str
    parts: Sequence[Part]


def list_tasks(benchmark: Benchmark) -> list[Task]:
    """Return the task of the average, then one for each group if there are several."""
    groups: dict[str, list[Part]] = defaultdict(list)
    if benchmark.levels and benchmark.levels[0] in ("language", "corpus", "domain"):
        for part in benchmark.parts:
            groups[getattr(part, benchmark.levels[0])].append(part)

    def build_task(group: str | None, parts: Sequence[Part]) -> Task:
        metric = "wer" if benchmark.protocol.get_unit(part.language for part in parts) == "word" else "cer"
        # eval.yaml has no field for the metric, so the id names it.
        task_id = re.sub(r"[^\w-]", "", f"{group or 'mean'}_{metric}")
        return Task(task_id, group, group or ALL_LANGUAGES, metric, parts)

    average = build_task(None, [part for part in benchmark.parts if not part.apart])
    group_tasks = [build_task(group, parts) for group, parts in groups.items() if group]
    return [average, *group_tasks] if len(groups) > 1 else [average]


def format_eval_file(benchmark: Benchmark, configs: Collection[str]) -> str:
    """Return the content of eval.yaml. A task names its config only if that is among `configs`."""
    fields = {
        "name": benchmark.title,
        "description": f"{benchmark.description} Error rates are in percent; lower is better.".strip(),
        "evaluation_framework": "asr-atlas",
        "tasks": [
            {"id": task.id, **({"config": task.config, "split": "test"} if task.config in configs else {})}
            for task in list_tasks(benchmark)
        ],
    }
    return yaml.safe_dump(fields, sort_keys=False, allow_unicode=True)
