"""The verbs that chain into a pipeline."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Unpack

import numpy as np

from daskdedup.arguments import column_names, require_choice, require_share, require_whole
from daskdedup.dedup.options import DEFAULT_EPS, Options
from daskdedup.dedup.plan import Plan
from daskdedup.errors import InputError
from daskdedup.execute.keywords import WhereKeywords, where_of
from daskdedup.ingest.input import ON_INVALID, Input
from daskdedup.kernels.arrays import Array
from daskdedup.paths import Path, absolute, is_path
from daskdedup.pipeline import driver
from daskdedup.pipeline.inputs import recipe, reference_of
from daskdedup.pipeline.run import Run, open_run
from daskdedup.pipeline.selection import Selection
from daskdedup.pipeline.split import Part, Split
from daskdedup.results.selected import choose_size
from daskdedup.store.folder import Folder, tidy_parents
from daskdedup.verbs.against.verb import Against
from daskdedup.verbs.assign import Assign
from daskdedup.verbs.base import Verb
from daskdedup.verbs.dedup import Dedup
from daskdedup.verbs.embed import Embed
from daskdedup.verbs.extend.verb import CHANGED, Extend
from daskdedup.verbs.filter import Filter
from daskdedup.verbs.map import Map
from daskdedup.verbs.prune import Prune

_LONGEST_NGRAM = 1000


@dataclass(frozen=True, repr=False)
class Pipeline:
    """An immutable chain of verbs, from `read` or `records`. Each sees the rows that are left."""

    _input: Input
    _steps: tuple[Verb, ...] = ()

    def __repr__(self) -> str:
        return ".".join([repr(self._input), *map(str, self._steps)])

    def _then(self, verb: Verb) -> "Pipeline":
        verbs = (*self._steps, verb)
        for one in verbs:
            one.require_place(verbs)
        return replace(self, _steps=verbs)

    def embed(
        self,
        model: Path | Callable[..., Any] | None = None,
        *,
        text: str | Sequence[str] | None = None,
        long: str | None = None,
        roles: str | Sequence[str] | None = None,
        version: str | None = None,
        batch_size: int | None = None,
        dim: int | None = None,
        dtype: Any = None,
        image: str | None = None,
        video: str | None = None,
        frames: int | None = None,
    ) -> "Pipeline":
        """Give the rows that are left a vector each, from their text, their image or their clip.

        `model` is "minhash" for copies of a text, "dinov2-copies" for copies of an image, or the
        name or folder of a sentence-transformers or transformers model; texts and images each have
        a default. It can also be a callable that turns a list of items into a 2-D array, a torch
        module, or a class whose instance is either, which each worker makes once. A callable or a
        map-style dataset is embedded again on every run, unless `version` says that it has not
        changed.

        `image` or `video` names a column of files' bytes or paths. A clip's vector is the mean over
        `frames` of its frames, 8 unless given. Decoding adds the columns `width`, `height`,
        `pixels`, `bytes` and `fidelity`, which is highest for the best of an image's copies.

        `text` names the columns to embed. Several are embedded apart, made unit length and joined.
        `long` is "whole", so that what the model cannot read of a text counts too, or "head". Of
        a chat, the turns of `roles` count; by default all but the system's. Where a later `extend`
        or `against` names a run or a store, what is left out here follows that.

        `dim` gives the model's width, so that it need not be tried first. `dtype` is "float32" or
        "float16". An unreadable image and a null text are invalid rows.
        """
        own = recipe(
            model, text, long, roles, version, batch_size, dim, dtype, image, video, frames
        )
        given = self._input
        if given.raw and not given.recipe and not self._steps:
            return replace(self, _input=replace(given, recipe=own))
        return self._then(Embed(own))

    def assign(self, /, *, version: Any = None, **functions: Callable[[Any], Any]) -> "Pipeline":
        """Add or replace columns, for later steps. Each function is called as `filter` calls its.

        It returns one value for each row, and sees the columns that are assigned before it.
        """
        if callable(version):
            functions, version = {**functions, "version": version}, None
        if not functions:
            raise InputError("assign was given no column: name one, as in assign(body=function)")
        pipeline = self
        for column, function in functions.items():
            pipeline = pipeline._then(Assign(function, version, column))
        return pipeline

    def map(self, function: Callable[[Array], Any], *, version: str | None = None) -> "Pipeline":
        """Replace the vectors: `function` takes a 2-D block and returns one vector for each row.

        It runs again on every run, unless `version` says that it has not changed.
        """
        return self._then(Map(function, version))

    def filter(
        self, function: Callable[[Mapping[str, Array]], Any], *, version: str | None = None
    ) -> "Pipeline":
        """Keep the rows for which `function` returns True.

        It takes a block of metadata, as NumPy arrays by column name or dotted path, with `row`
        and `id` among them. It runs again on every run, unless `version` says that it has not
        changed.
        """
        return self._then(Filter(function, version))

    def dedup(
        self,
        eps: float | None = None,
        *,
        count: int | None = None,
        fraction: float | None = None,
        keep: str = "hard",
        rule: str = "earlier",
        within: str | None = None,
        seed: int = 0,
        search: str = "auto",
        recall: float = 0.99,
        clusters: int | None = None,
        centroids: Path | Array | None = None,
        on_invalid: str | None = None,
    ) -> "Pipeline":
        """Remove each row whose cosine with a row earlier in priority is above `1 - eps`.

        `eps` is 0.05 unless given. `count` or `fraction` instead keeps exactly that much of the
        whole input, and removes the highest scores first. Under the `rule` "earlier" a removed row
        still removes later ones; under "greedy" only kept rows do.

        `keep` is the priority: "hard", "easy", "random", "first", or columns such as
        "quality:desc,date:asc", ascending unless they say. Only rows that agree in the column
        `within` are compared.

        `search` is "exact", "probe" (which finds the share `recall`), "cluster" or "auto".
        `clusters` sets the k of k-means, and `centroids` replaces k-means. `on_invalid` replaces
        the setting of `read`.
        """
        verb = Dedup(
            size=choose_size(eps, count, fraction),
            eps=DEFAULT_EPS if eps is None else eps,
            keep=keep,
            rule=rule,
            within=within,
            seed=seed,
            search=search,
            recall=recall,
            clusters=clusters,
            centroids=_centroids(centroids),
        )
        pipeline = self._then(verb)
        if on_invalid is None:
            return pipeline
        require_choice("on_invalid", on_invalid, ON_INVALID)
        return replace(pipeline, _input=replace(self._input, on_invalid=on_invalid))

    def against(
        self,
        reference: Any,
        eps: float = DEFAULT_EPS,
        *,
        text: str | Sequence[str] | None = None,
        ngram: int | None = None,
        recall: float = 1.0,
    ) -> "Pipeline":
        """Remove each row whose cosine with any row of `reference` is above `1 - eps`.

        `reference` is a run, its folder or a selection, whose kept rows count; a part of a split;
        an input, as `read` takes it; or a pipeline with no steps. Paths are read, and texts or
        images embedded, as this pipeline's are. The reference is never changed. Every pair is
        covered, unless `recall` is under 1: the much quicker "probe" search then finds that share
        of the matches.

        `text` names the reference's own columns. With `ngram`, a row also goes if it holds that
        many consecutive words of a reference row, whatever their case and punctuation. Before any
        `embed`, only the words are compared.
        """
        eps, columns = require_share("eps", eps), tuple(column_names("text", text))
        recall = Options(recall=recall).recall
        ngram = None if ngram is None else require_whole("ngram", ngram, 1, _LONGEST_NGRAM)
        if isinstance(reference, list | tuple) and any(
            isinstance(one, Pipeline | Run | Selection | Part) for one in reference
        ):
            raise InputError("the reference is a list of runs or pipelines: call against for each")
        if isinstance(reference, Split):
            raise InputError(f"the reference is a split: give one part, of {', '.join(reference)}")
        if isinstance(reference, Pipeline):
            if reference._steps:
                raise InputError(f"the reference {reference} has steps: run it, and give the run")
            reference = reference._input
        elif isinstance(reference, Run):
            reference = reference.select()._selected
        elif isinstance(reference, Selection | Part):
            reference = reference._selected
        else:
            reference = reference_of(reference, bool(columns or ngram), self._input.on_invalid)
        return self._then(Against(reference, eps, columns, ngram, recall))

    def prune(
        self,
        keep_fraction: float,
        method: str = "prototypes",
        *,
        seed: int = 0,
        clusters: int | None = None,
        centroids: Path | Array | None = None,
    ) -> "Pipeline":
        """Cluster the rows that are left afresh, and keep exactly `keep_fraction` of them.

        "prototypes" drops the rows nearest their centroids, and "outliers" the farthest. "even"
        cuts the largest clusters down to one size, at random. The keywords are those of `dedup`.
        """
        clustering = Options(seed=seed, clusters=clusters, centroids=_centroids(centroids))
        return self._then(Prune(keep_fraction, method, clustering))

    def extend(self, run: Run | Path, *, changed: str = "check") -> "Pipeline":
        """Append the unseen rows to an earlier run, and deduplicate them with its options.

        Its rows keep their numbers and decisions, and come first in priority. A row is unseen if
        the run lacks its id or, without ids, did not read its file. The result holds the union, and
        does not need the earlier folder.

        A row with a seen id may have `changed`. To "check" is to compare such rows, or a sample
        where they must be embedded, with the stored vectors: a few that differ are left out with a
        warning, and many are refused. "new" adds those that differ, and "skip" compares nothing.
        Apart from that check, the steps before this one see only the unseen rows.
        """
        if not isinstance(run, Run) and not is_path(run):
            raise InputError(f"the run to extend is a {type(run).__name__}: give a run or a folder")
        require_choice("changed", changed, CHANGED)
        return self._then(Extend(run.path if isinstance(run, Run) else absolute(run), changed))

    def plan(self, **where: Unpack[WhereKeywords]) -> Plan:
        """Estimate what `run` would do with the same keywords, from the input's shape alone."""
        return driver.plan(self._input, self._steps, where_of("plan", where))

    def run(self, folder: Path, *, progress: bool = True, **where: Unpack[WhereKeywords]) -> Run:
        """Run into `folder`, reusing whatever an earlier run there finished.

        Work goes to `client=` (or a scheduler's address), else to the current client, else to
        threads in this process. `workers=` or `memory_limit=` (for each worker) starts local
        processes instead, and `slurm=` (settings, or their YAML file) starts SLURM jobs. `device=`
        is "auto", "cpu" or "cuda". `performance_report=` names an HTML file for Dask's report.
        """
        folder = absolute(folder, "the run folder")
        with tidy_parents(folder):
            driver.run(self._input, self._steps, Folder(folder), where_of("run", where), progress)
        return open_run(folder)


def _centroids(given: Any) -> Any:
    if given is None:
        return None
    return absolute(given) if is_path(given) else np.array(given)
