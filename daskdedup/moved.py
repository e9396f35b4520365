"""The module paths of earlier releases, so that their pickles still load.

A pickle names the module of each class in it, and users keep pickles of runs, pipelines, datasets
and samplers in their checkpoints. Nothing is imported here until such a path is asked for.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, cast

#: For each module of release 0.1.0 that has gone, the module that has its names now.
MOVED = {
    "execute.cluster": "execute.clusters.choice",
    "pipeline.opening": "pipeline.pickles",
    "pipeline.planning": "dedup.plan",
    "pipeline.raw_input": "pipeline.pickles",
    "pipeline.reading": "pipeline.start",
    "pipeline.result": "pipeline.pickles",
    "pipeline.steps": "pipeline.pickles",
    "pipeline.storing": "embedding.write_store",
    "pipeline.verbs": "pipeline.chain",
    "stages": "dedup",
    "stages.embed_store": "embedding.store",
    "stages.neighbors_files": "sampling.neighbors.files",
    "stages.neighbors_options": "sampling.neighbors.options",
    "stages.options": "pipeline.pickles",
    "stages.plan": "dedup.plan",
    "stages.sift": "verbs.filter",
    "stages.weights": "sampling.weights",
}
_PREFIX = f"{__package__}."


class _Finder:
    """Imports an old path as an empty module that looks its names up in the new one.

    It is its own loader. The base classes in `importlib.abc` take as long to import as click.
    """

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        known = name.startswith(_PREFIX) and name.removeprefix(_PREFIX) in MOVED
        return ModuleSpec(name, cast(Any, self), is_package=True) if known else None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave it to Python to make the empty module."""

    def exec_module(self, module: ModuleType) -> None:
        home = importlib.import_module(_PREFIX + MOVED[module.__name__.removeprefix(_PREFIX)])
        vars(module)["__getattr__"] = home.__getattribute__


sys.meta_path.append(_Finder())
