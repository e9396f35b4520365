"""What a pipeline is held against: another input, or a run's kept rows. Neither is changed."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from daskdedup.errors import InputError
from daskdedup.execute.restate import restate
from daskdedup.execute.stage import Runner
from daskdedup.formats.naming import NoVectorsError
from daskdedup.formats.parts import encoding_warnings
from daskdedup.formats.raw import looks_raw
from daskdedup.ingest.input import Input
from daskdedup.results.result import open_result
from daskdedup.results.selected import Selected, select
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.manifest import is_run
from daskdedup.verbs.read import load, open_input


@dataclass(frozen=True)
class Opened:
    """A reference whose shape is known, and whose rows have not been read yet."""

    #: The paths that the user named, and those that the workers read.
    given: tuple[str, ...]
    paths: tuple[str, ...]
    rows: int
    width: int
    dtype: str
    model: str | None
    #: Gives its rows, of which those that count are alive.
    load: Callable[[Runner], Dataset]
    is_run: bool = False
    warnings: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return ", ".join(self.given) or "a reference in memory"

    def require_comparable(self, width: int | None, model: str | None) -> None:
        """Refuse rows of another width or from another model, where those are known."""
        if self.rows and width not in (None, self.width):
            raise InputError(
                f"{self.name} has {self.width} values a row, and the input has {width}: "
                "embed both with one model"
            )
        if None not in (model, self.model) and model != self.model:
            raise InputError(
                f"{self.name} was embedded with {self.model}, and the input with {model}: "
                "their vectors cannot be compared, so embed both with one model"
            )


def open_reference(given: Any, like: Input) -> Opened:
    """Open the reference of an `Against`. Paths and arrays take their options from `like`."""
    if isinstance(given, Selected):
        return of_run(given)
    if isinstance(given, tuple) and len(given) == 1 and is_run(Folder(given[0])):
        return of_run(select(open_result(given[0])))
    with _as_reference():
        if isinstance(given, tuple):
            return _of_paths(given, like)
        plain = Input((), given, on_invalid=like.on_invalid)
        return _of_input(given if isinstance(given, Input) else plain)


@contextlib.contextmanager
def _as_reference() -> Iterator[None]:
    """Say that an error is the reference's, since readers call any array "the array"."""
    try:
        yield
    except InputError as error:
        raise InputError(f"the reference cannot be read: {error}") from None


def _of_paths(paths: tuple[str, ...], like: Input) -> Opened:
    """Paths are read as the input is, or failing that as plain vectors."""
    try:
        return _of_input(replace(like, paths=paths, data=None, ids=None, ids_file=None))
    except InputError:
        try:
            return _of_input(Input(paths, on_invalid=like.on_invalid))
        except InputError as error:
            unembedded = isinstance(error, NoVectorsError) or looks_raw(paths)
        if unembedded and not like.raw:
            raise InputError(
                f"no vectors were found in {', '.join(paths)}, and it is embedded only where the "
                "input is: run `daskdedup embed` on it with the input's model, and give that store"
            ) from None
        raise


def _of_input(given: Input) -> Opened:
    source = open_input(given)

    def stored(runner: Runner) -> Dataset:
        with _as_reference():
            return load(runner, source, given.on_invalid)[0]

    paths = tuple(found.path for found in source.found)
    shape, warnings = (
        (source.rows, source.width, source.dtype),
        encoding_warnings(source.chain.parts),
    )
    return Opened(given.paths, paths, *shape, source.model, stored, warnings=tuple(warnings))


def of_run(selected: Selected) -> Opened:
    manifest, paths = selected.result.manifest, (selected.result.root.path,)
    (rows, width), dtype = manifest.vectors.shape, manifest.vectors.dtype
    stored = partial(_kept_rows, selected)
    return Opened(paths, paths, rows, width, dtype, manifest.source.model, stored, is_run=True)


def _kept_rows(selected: Selected, runner: Runner) -> Dataset:
    dataset = selected.result.dataset
    if selected.cut is None:
        return dataset
    stage = runner.stage("reference", dataset.key, selected.cut)
    return restate(stage, dataset, selected.states)
