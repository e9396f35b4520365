"""What a pipeline is held against: another input, or a run's kept rows. Neither is changed."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from daskdedup.embedding.models import is_named
from daskdedup.embedding.precedent import Precedent
from daskdedup.errors import InputError
from daskdedup.execute.restate import restate
from daskdedup.execute.stage import Runner
from daskdedup.formats.naming import NoVectorsError
from daskdedup.formats.parts import encoding_warnings
from daskdedup.formats.raw import looks_raw
from daskdedup.ingest.input import Input, Recipe
from daskdedup.ingest.source import Source
from daskdedup.results.manifest import Manifest
from daskdedup.results.result import open_result
from daskdedup.results.selected import Selected, select
from daskdedup.store.dataset import Dataset, Kind
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import is_run
from daskdedup.verbs import read
from daskdedup.verbs.base import Outlook, Shape
from daskdedup.verbs.rerun import open_earlier

if TYPE_CHECKING:
    from daskdedup.embedding.job import Job

_NAME_IT = "; to name the reference's own column, give text= to against (--against-text)"


@dataclass(frozen=True)
class Opened:
    """A reference whose shape is known, and whose rows have not been read yet."""

    #: The paths that the user named, and those that the workers read.
    given: tuple[str, ...]
    paths: tuple[str, ...]
    source: Source
    #: Gives its rows, of which those that count are alive, and its source as workers can read it.
    load: Callable[[Runner], tuple[Dataset, Source]]
    #: What embeds it, if it has no vectors of its own.
    job: "Job | None" = None
    is_run: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ", ".join(self.given) or "a reference in memory"

    @property
    def shape(self) -> Shape:
        if job := self.job:
            return Shape(job.row_width, job.dtype, job.kind)
        return Shape(self.source.width, self.source.dtype, self.source.kind)

    @property
    def made(self) -> Precedent | None:
        if job := self.job:
            return Precedent(self.name, job.model.name, job.way)
        return read.precedent(self.source, self.name)

    def require_comparable(
        self, width: int | None, other: Precedent | None = None, kind: Kind | None = None
    ) -> None:
        """Refuse rows of another width, model or kind, where those are known."""
        own, made = self.shape, self.made
        if made and other:
            made.require_model_of(other, "the input")
        known = self.source.rows
        if known and width not in (None, own.width):
            raise InputError(
                f"{self.name} has {own.width} values a row, and the input has {width}: "
                "embed both with one model"
            )
        if known and width and kind not in (None, own.kind):
            raise InputError(
                f"only one of {self.name} and the input holds the vectors of minhash as it made "
                "them: embed both with one model"
            )

    def doubts(self, now: Manifest) -> list[str]:
        """Warnings of how it was read, beside an input with that manifest."""
        truncated, made = now.truncated + self.source.truncated, self.made
        unlike = made.doubts(now.source.way, truncated) if made and now.source.model else []
        empty = [f"{self.name} has no rows, so nothing matches it"] * (not self.source.rows)
        return [*encoding_warnings(self.source.chain.parts), *unlike, *empty, *self.warnings]


def _run_of(given: Any) -> Selected | None:
    if isinstance(given, Input) and not given.recipe:
        given = given.paths
    if isinstance(given, tuple) and len(given) == 1 and is_run(Folder(given[0])):
        return select(open_result(given[0]))
    return given if isinstance(given, Selected) else None


def precedent_of(given: Any) -> Precedent | None:
    """How the reference was embedded, if it is a run or a store."""
    if selected := _run_of(given):
        return of_run(selected).made
    paths = given.paths if isinstance(given, Input) and not given.raw else given
    with contextlib.suppress(InputError):
        if isinstance(paths, tuple) and read.with_zarr(paths):
            return _of_input(Input(paths), None).made
    return None


def open_reference(given: Any, text: tuple[str, ...], outlook: Outlook, by_words: bool) -> Opened:
    """Open the reference of an `Against`. Paths and arrays take their options from the input."""
    if selected := _run_of(given):
        return of_run(selected)
    made, recipe = outlook.made, outlook.recipe
    if recipe is None and made and is_named(made.model):
        recipe = Recipe(text=outlook.text)
    own_model = isinstance(given, Input) and given.recipe
    if own_model or not (recipe and text) or len(text) == max(1, len(outlook.text)):
        return _open(given, text, outlook, recipe, by_words)
    unlike = (
        f"the input was embedded from {max(1, len(outlook.text))} of its columns, "
        f"and {len(text)} of the reference's {'is' if len(text) == 1 else 'are'} named"
    )
    opened = _open(given, text, outlook, None, True)
    if opened.shape.kind != "none":
        return opened
    if not by_words:
        raise InputError(f"{unlike}: name as many, or compare words with ngram (--against-ngram)")
    return replace(opened, warnings=(f"{unlike}, so only their words were compared",))


def _open(
    given: Any, text: tuple[str, ...], outlook: Outlook, recipe: Recipe | None, by_words: bool
) -> Opened:
    made, recipe = outlook.made, recipe and replace(recipe, text=text or recipe.text, media=None)
    with as_reference():
        if isinstance(given, tuple):
            return _of_paths(given, outlook, recipe, by_words)
        if not isinstance(given, Input):
            given = Input((), given, on_invalid=outlook.given.on_invalid)
        own = given.recipe and replace(given.recipe, text=text or given.recipe.text)
        return _of_input(replace(given, recipe=own or recipe) if given.raw else given, made)


@contextlib.contextmanager
def as_reference() -> Iterator[None]:
    """Say that an error is the reference's, since readers call any array "the array"."""
    try:
        yield
    except InputError as error:
        raise InputError(f"the reference cannot be read: {error}") from None


def _of_paths(
    paths: tuple[str, ...], outlook: Outlook, recipe: Recipe | None, by_words: bool
) -> Opened:
    """Paths are read as the input is. Failing that they are plain vectors, or else records."""
    like, made = outlook.given, outlook.made
    plain = Input(paths, on_invalid=like.on_invalid)
    records = replace(plain, raw=True, numbered=True, recipe=recipe)
    as_records = like.raw or outlook.recipe is not None
    hinted = replace(plain, vectors=like.vectors, dim=like.dim, dtype=like.dtype)
    try:
        return _of_input(records if as_records else hinted, made)
    except InputError as first:
        try:
            return _of_input(plain, made)
        except InputError as error:
            if as_records or not (isinstance(error, NoVectorsError) or _is_raw(paths)):
                raise first from None
    if recipe or by_words:
        return _of_input(records, made)
    raise InputError(
        f"no vectors were found in {', '.join(paths)}, and it is embedded only where the input's "
        "model is known: run `daskdedup embed` on it with that model, and give that store"
    )


def _is_raw(paths: tuple[str, ...]) -> bool:
    from daskdedup.formats.media.finding import tars_in  # It needs Arrow.

    return looks_raw(paths) or bool(tars_in(paths))


def _of_input(given: Input, made: Precedent | None) -> Opened:
    source, job = read.open_input(given), None
    if given.recipe:
        from daskdedup.embedding.job import open_job
        from daskdedup.embedding.media_choice import choose_media

        if not source.itemised and not choose_media(source, given.recipe, made):
            reference_text(source, given.recipe.text)
        job = open_job(source, given.recipe, made and replace(made, name=""))
    paths = tuple(found.path for found in source.found)
    return Opened(given.paths, paths, source, partial(_loaded, given, source, job), job)


def reference_text(source: Source, named: tuple[str, ...]) -> tuple[str, ...]:
    from daskdedup.embedding.job import choose_text

    try:
        return choose_text(source, named)
    except InputError as error:
        raise InputError(f"{error}{_NAME_IT}") from None


def _loaded(
    given: Input, source: Source, job: "Job | None", runner: Runner
) -> tuple[Dataset, Source]:
    with as_reference():
        source = read.stored(runner, given, source)[0]
        if job is None:
            return read.load(runner, source, given.on_invalid), source
        from daskdedup.embedding.stage import embed

        source = replace(source, room=Shape(job.row_width, job.dtype, job.kind).row_bytes)
        blank = read.load(runner, source, given.on_invalid)
        return embed(runner, job, source, blank, given.on_invalid)[:2]


def of_run(selected: Selected) -> Opened:
    paths, source = (selected.result.root.path,), open_earlier(selected.result)
    return Opened(paths, paths, source, partial(_kept_rows, selected, source), is_run=True)


def _kept_rows(selected: Selected, source: Source, runner: Runner) -> tuple[Dataset, Source]:
    dataset = selected.result.dataset
    runner.watched.add(selected.result.manifest.source.tables)
    if (key := selected.key) is None:
        return dataset, source
    return restate(runner.stage("reference", dataset.key, key), dataset, selected.alone), source
