"""Semantic deduplication on Dask, and index streams for distributed PyTorch training."""

import importlib
from typing import TYPE_CHECKING, Any

from daskdedup import moved as _moved  # noqa: F401
from daskdedup.errors import DamageError, DaskdedupError, InputError
from daskdedup.version import __version__

if TYPE_CHECKING:
    from daskdedup import streams
    from daskdedup.dedup.plan import Plan
    from daskdedup.pipeline.chain import Pipeline
    from daskdedup.pipeline.run import Run, open_run
    from daskdedup.pipeline.selection import Selection
    from daskdedup.pipeline.split import Part, Split
    from daskdedup.pipeline.start import embed, read, records
    from daskdedup.report import write_report
    from daskdedup.sampling.weights import weight_table
    from daskdedup.store.tables import open_weight_table
    from daskdedup.streams.weights import WeightTable

__all__ = [
    "DamageError",
    "DaskdedupError",
    "InputError",
    "Part",
    "Pipeline",
    "Plan",
    "Run",
    "Selection",
    "Split",
    "WeightTable",
    "__version__",
    "embed",
    "open_run",
    "open_weight_table",
    "read",
    "records",
    "streams",
    "weight_table",
    "write_report",
]

# Imported on first use, so that `--help` and a loader's workers do not wait for Dask.
_HOMES = {
    "Part": "pipeline.split",
    "Pipeline": "pipeline.chain",
    "Plan": "dedup.plan",
    "Run": "pipeline.run",
    "Selection": "pipeline.selection",
    "Split": "pipeline.split",
    "WeightTable": "streams.weights",
    "embed": "pipeline.start",
    "open_run": "pipeline.run",
    "open_weight_table": "store.tables",
    "read": "pipeline.start",
    "records": "pipeline.start",
    "weight_table": "sampling.weights",
    "write_report": "report",
}


def __getattr__(name: str) -> Any:
    if name == "streams":
        return importlib.import_module(f"{__name__}.streams")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
