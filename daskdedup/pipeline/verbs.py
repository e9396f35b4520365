"""`read`, and the verbs that chain from it."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from daskdedup.errors import InputError
from daskdedup.formats.files import resolve
from daskdedup.formats.source import is_path
from daskdedup.kernels.arrays import Array
from daskdedup.pipeline.run import Run, open_run
from daskdedup.pipeline.steps import ON_INVALID, Filter, Input, Map, Step
from daskdedup.stages.options import Options, require_choice

if TYPE_CHECKING:
    from daskdedup.stages.plan import Plan

Path = str | os.PathLike[str]


def read(
    source: Any,
    *,
    vectors: str | None = None,
    ids: str | Sequence[int] | Sequence[str] | Array | None = None,
    ids_file: Path | None = None,
    on_invalid: str = "error",
) -> "Pipeline":
    """Start a pipeline from embeddings. Nothing is opened until it runs.

    `source` is a file, folder, glob or fsspec URL, a list of them, or a NumPy, Dask or Zarr
    array. `vectors` names the column that holds the embeddings, where that is not clear. `ids`
    names a column or gives the ids themselves; `ids_file` holds one a line, or is a .npy file.
    Rows that are NaN, infinite, zero or null are an "error", or are never compared and
    `on_invalid` says whether to "drop" or "keep" them.
    """
    require_choice("on_invalid", on_invalid, ON_INVALID)
    if ids is not None and ids_file is not None:
        raise InputError("give ids or an ids file, not both")
    if is_path(source):
        source = [source]
    if isinstance(source, list | tuple):
        if not source:
            raise InputError("the list of inputs is empty")
        source = tuple(map(resolve, source)) if all(map(is_path, source)) else list(source)
    file = None if ids_file is None else resolve(ids_file)
    return Pipeline(Input(source, vectors, ids, file, on_invalid))


@dataclass(frozen=True, repr=False)
class Pipeline:
    """An immutable chain of verbs, made by `read`. Each sees the rows that the others left."""

    _input: Input
    _steps: tuple[Step, ...] = ()

    def __repr__(self) -> str:
        given = self._input.given
        verbs = [
            f"dedup(eps={s.eps}, keep={s.keep!r})"
            if isinstance(s, Options)
            else f"{type(s).__name__.lower()}({getattr(s.function, '__name__', '...')})"
            for s in self._steps
        ]
        shown = ", ".join(map(repr, given)) if isinstance(given, tuple) else type(given).__name__
        return ".".join([f"read({shown})", *verbs])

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
