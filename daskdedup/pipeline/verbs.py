"""The verbs that chain into a pipeline."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.formats.files import resolve
from daskdedup.formats.source import is_path
from daskdedup.kernels.arrays import Array
from daskdedup.pipeline.opening import ON_INVALID, Input
from daskdedup.pipeline.run import Run, open_run
from daskdedup.pipeline.steps import Filter, Map, Step
from daskdedup.stages.options import Options, require_choice

if TYPE_CHECKING:
    from daskdedup.stages.plan import Plan

Path = str | os.PathLike[str]


@dataclass(frozen=True, repr=False)
class Pipeline:
    """An immutable chain of verbs, made by `read`. Each sees the rows that the others left."""

    _input: Input
    _steps: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        verbs = [
            f"dedup(eps={s.eps}, keep={s.keep!r})"
            if isinstance(s, Options)
            else f"{type(s).__name__.lower()}({getattr(s.function, '__name__', '...')})"
            for s in self._steps
        ]
        return ".".join([repr(self._input), *verbs])

    def _then(self, step: Step) -> "Pipeline":
        if not isinstance(step, Options) and not callable(step.function):
            raise InputError(f"{step.function!r} is not a function")
        return replace(self, _steps=(*self._steps, step))

    def map(self, function: Callable[[Array], Any], *, version: str | None = None) -> "Pipeline":
        """Replace the vectors: `function` takes a 2-D block and returns one vector for each row.

        It runs again on every run, unless `version` says that it has not changed.
        """
        return self._then(Map(function, version))

    def filter(
        self, function: Callable[[Mapping[str, Array]], Any], *, version: str | None = None
    ) -> "Pipeline":
        """Keep the rows for which `function` returns True.

        It takes a block of metadata, as NumPy arrays by column name with `row` and `id` among
        them. It runs again on every run, unless `version` says that it has not changed.
        """
        return self._then(Filter(function, version))

    def dedup(
        self,
        eps: float = 0.05,
        *,
        keep: str = "hard",
        within: str | None = None,
        seed: int = 0,
        search: str = "auto",
        recall: float = 0.99,
        clusters: int | None = None,
        centroids: Path | Array | None = None,
        on_invalid: str | None = None,
    ) -> "Pipeline":
        """Remove each row whose cosine with a row earlier in priority is above `1 - eps`.

        `keep` is the priority: "hard", "easy", "random", "first", or columns such as
        "quality:desc,date:asc". Only rows that agree in the column `within` are compared.
        `search` is "exact", "probe" (which finds the share `recall`), "cluster" or "auto".
        `clusters` sets the k of k-means, and `centroids` replaces k-means. `on_invalid` replaces
        the setting of `read`.
        """
        own: Any = centroids
        if centroids is not None:
            own = resolve(own) if is_path(own) else np.array(own)
        pipeline = self._then(Options(eps, keep, within, seed, search, recall, clusters, own))
        if on_invalid is None:
            return pipeline
        require_choice("on_invalid", on_invalid, ON_INVALID)
        return replace(pipeline, _input=replace(self._input, on_invalid=on_invalid))

    def plan(self, **where: Any) -> "Plan":
        """Estimate what `run` would do with the same keywords, from the input's shape alone."""
        from daskdedup.execute.cluster import Where
        from daskdedup.pipeline import driver

        return driver.plan(self._input, self._steps, Where(**where))

    def run(self, folder: Path, *, progress: bool = True, **where: Any) -> Run:
        """Run into `folder`, reusing whatever an earlier run there finished.

        Work goes to `client=` (or a scheduler's address), else to the current client, else to
        threads in this process. `workers=` or `memory_limit=` (for each worker) starts local
        processes instead.
        """
        from daskdedup.execute.cluster import Where
        from daskdedup.pipeline import driver

        driver.run(self._input, self._steps, folder, Where(**where), progress)
        return open_run(folder)
