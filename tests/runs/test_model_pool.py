import weakref
from dataclasses import replace

import pytest
from support.runs import FakeSystem

from asr_atlas.runs.model_pool import ModelPool
from asr_atlas.systems.base import SystemPlan
from asr_atlas.utils.errors import InputError


def test_the_least_recently_used_model_is_freed_before_another_loads(monkeypatch):
    alive, live_counts = weakref.WeakSet(), []

    def load():
        system = FakeSystem()
        alive.add(system)
        live_counts.append(len(alive))
        return system

    plan = SystemPlan("", None, {"dtype": "float32"}, load, "cpu")
    sizes = {"a": 10**8, "b": 10**8, "c": 10**8, "huge": 10**9}
    monkeypatch.setattr(
        "asr_atlas.runs.model_pool.plan_system",
        lambda name, _: replace(plan, metadata={"parameters": sizes[name]}),
    )
    pool = ModelPool(memory_gb=1)
    for name in "abac":
        with pool.acquire(name):
            pass
    assert pool.loaded_names == ["a", "c"]
    assert live_counts == [1, 2, 2]
    with pytest.raises(InputError, match="needs 4 GB"), pool.acquire("huge"):
        pass
    assert pool.loaded_names == ["a", "c"]
