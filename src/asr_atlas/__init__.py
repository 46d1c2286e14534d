"""Which speech recognizer should I use for my language, and how sure can I be?

docs/api.md describes each name. They load on first use, so that `asr-atlas --help` imports no large library.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .api.comparison import compare as compare
    from .api.datasets import build_dataset as build_dataset
    from .api.datasets import load_clips as load_clips
    from .api.evaluation import evaluate_model as evaluate_model
    from .api.finetuning import FinetuneResult as FinetuneResult
    from .api.finetuning import finetune as finetune
    from .api.results import load_results as load_results
    from .corpora.clip import Clip as Clip
    from .reports.html import write_report as write_report
    from .results.model import Results as Results
    from .scoring.score import Score as Score
    from .scoring.score import score as score
    from .text.normalizers import normalize as normalize
    from .utils.errors import AtlasError as AtlasError
    from .utils.errors import InputError as InputError
    from .utils.errors import RunError as RunError
    from .utils.errors import ServiceError as ServiceError

__version__ = "0.1.0"

_EXPORTS = {
    "api.comparison": ["compare"],
    "api.datasets": ["build_dataset", "load_clips"],
    "api.evaluation": ["evaluate_model"],
    "api.finetuning": ["FinetuneResult", "finetune"],
    "api.results": ["load_results"],
    "corpora.clip": ["Clip"],
    "reports.html": ["write_report"],
    "results.model": ["Results"],
    "scoring.score": ["Score", "score"],
    "text.normalizers": ["normalize"],
    "utils.errors": ["AtlasError", "InputError", "RunError", "ServiceError"],
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = list(_MODULES)


if not TYPE_CHECKING:  # A type checker that sees `__getattr__` accepts any misspelled name.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
