"""What a pipeline is held against: another input, or a run's kept rows. Neither is changed."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from daskdedup.embedding.job import Raw
from daskdedup.errors import InputError
from daskdedup.execute.stage import Facts, Runner, fingerprint
from daskdedup.formats.naming import NoVectorsError
from daskdedup.formats.raw import looks_raw
from daskdedup.ingest.source import Source
from daskdedup.paths import lies_in, real
from daskdedup.pipeline.run import open_run
from daskdedup.pipeline.selection import Selection
from daskdedup.pipeline.steps import Against
from daskdedup.results.result import Result
from daskdedup.store.arrays import METADATA, StoredArray
from daskdedup.store.dataset import Dataset
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output
from daskdedup.verbs.read import Input


@dataclass(frozen=True)
class Reference:
    """An opened reference: a `selection`, or else an `input` with its source."""

    name: str
    rows: int
    width: int
    dtype: str
    model: str | None
    paths: tuple[str, ...]
    selection: Selection | None = None
    input: tuple[Input, Source] | None = None

    def require_comparable(self, width: int | None, model: str | None) -> None:
        """`width` and `model` are those of the rows to compare, where they are known."""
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

    def require_apart(self, out: Folder) -> None:
        """Refuse to write into a run that is being read."""
        is_run = self.selection is not None
        if is_run and (real(out.path) == real(self.name) or lies_in(out.path, self.name)):
            raise InputError(
                f"{out.path} is the earlier run {self.name}, or lies inside it, and that run "
                "is never changed: give a new folder"
            )

    def load(self, runner: Runner) -> Dataset:
        """The reference's rows; those that count are alive."""
        if self.input is not None:
            given, source = self.input
            with _as_reference():
                return given.load(runner, source, None).dataset
        assert self.selection is not None
        dataset, cut = dataset_of(self.selection._result), self.selection._cut
        if cut is None:
            return dataset
        stage = runner.stage("reference", dataset.key, cut)
        state = stage.array("state", dataset.layout, "uint8")
        done = stage.run([partial(_store_states, self.selection, state)])
        key = fingerprint(dataset.key, done.digest)
        return replace(dataset, state=state, alive=self.selection.kept, key=key)


@contextlib.contextmanager
def _as_reference() -> Iterator[None]:
    """Say that an error is the reference's, since readers call any array "the array"."""
    try:
        yield
    except InputError as error:
        raise InputError(f"the reference cannot be read: {error}") from None


def _store_states(selection: Selection, state: StoredArray, output: Output) -> Facts:
    for block, states, _ in selection._blocks():
        output.block(state, block, np.asarray(states))
    return {}


def dataset_of(result: Result) -> Dataset:
    """A run's rows, where they lie. Invalid rows that it kept are counted, but are not alive."""
    manifest = result.manifest
    key = fingerprint(manifest["key"], manifest["state"], manifest["vectors"])
    vectors, state = result.array(manifest["vectors"]), result.array(manifest["state"])
    return Dataset(result.layout, vectors, state, manifest["summary"]["kept"], key)


def of_run(selection: Selection) -> Reference:
    result = selection._result
    vectors, path = result.manifest["vectors"], result.root.path
    model = result.manifest["source"]["model"]
    rows, width = vectors["shape"]
    return Reference(path, rows, width, vectors["dtype"], model, (path,), selection)


def open_reference(step: Against, like: Input) -> Reference:
    """`like` is the pipeline's input, whose options paths and arrays take."""
    given = step.reference
    if isinstance(given, Selection):
        return of_run(given)
    if isinstance(given, tuple) and len(given) == 1 and _is_run(Folder(given[0])):
        return of_run(open_run(given[0]).select())
    with _as_reference():
        if isinstance(given, tuple):
            return _of_paths(given, like)
        return _of_input(given if isinstance(given, Input) else _plain(given, like))


def _plain(given: Any, like: Input) -> Input:
    return Input(given, None, None, None, like.on_invalid)


def _of_paths(given: tuple[str, ...], like: Input) -> Reference:
    """Paths are read as the input is, or failing that as plain vectors."""
    paths = replace(like.given, paths=given, dataset=None) if isinstance(like.given, Raw) else given
    try:
        return _of_input(replace(like, given=paths, ids=None, ids_file=None))
    except InputError:
        try:
            return _of_input(_plain(given, like))
        except InputError as error:
            unembedded = isinstance(error, NoVectorsError) or looks_raw(given)
        if unembedded and not isinstance(like.given, Raw):
            raise InputError(
                f"no vectors were found in {', '.join(given)}, and it is embedded only where the "
                "input is: run `daskdedup embed` on it with the input's model, and give that store"
            ) from None
        raise


def _is_run(folder: Folder) -> bool:
    with contextlib.suppress(OSError, KeyError, TypeError):
        return "daskdedup_format" in folder.read_json(METADATA)["attributes"]
    return False


def _of_input(given: Input) -> Reference:
    source = given.open()
    named = given.given.paths if isinstance(given.given, Raw) else given.given
    name = ", ".join(named) if isinstance(named, tuple) and named else "a reference in memory"
    shape, paths = (source.rows, source.width, source.dtype), tuple(f.path for f in source.found)
    return Reference(name, *shape, given.model(source), paths, input=(given, source))
