"""A finished run as an input: its vectors, its removals so far, and the columns of its records.

The new run links to the earlier one's files where it can, and does not need that folder afterwards.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile
from typing import Any

import numpy as np
from msgspec import structs

from daskdedup.errors import InputError
from daskdedup.execute.restate import restate
from daskdedup.execute.stage import Runner
from daskdedup.formats import changes
from daskdedup.formats.parts import Chain, Columns, LazyColumns, TablePart
from daskdedup.formats.records import Stamped
from daskdedup.ingest.append import Joined, Side, append_arrays, append_ids, link
from daskdedup.ingest.source import Source
from daskdedup.ingest.vectors import source_layout
from daskdedup.kernels.arrays import Array
from daskdedup.results.manifest import Arrays, Manifest
from daskdedup.results.result import Result
from daskdedup.store.arrays import StoredArray, entries
from daskdedup.store.dataset import Dataset, State
from daskdedup.store.folder import Folder
from daskdedup.store.ids import Ids
from daskdedup.store.layout import Layout
from daskdedup.store.manifest import fingerprint
from daskdedup.store.records import TableEntry, table_name
from daskdedup.store.units import Output

# A deduplication's arrays that do not have an entry for each row.
_WHOLE = ("centroids", "axes")
_LINKING_UNITS = 16


@dataclass(frozen=True, kw_only=True)
class Earlier(Source):
    result: Result
    #: The files in which its columns are.
    tables: list[Stamped]

    @property
    def altered(self) -> bool:
        """Whether a step changed its vectors, or assigned their texts anew, after the model."""
        from daskdedup.ingest.stored_columns import stored_names

        manifest, texts = self.result.manifest, self.records.text if self.records else ()
        read = {name for text in texts for name in (text, text.partition(".")[0])}
        holders = {entry.path for entry in manifest.columns if read & set(stored_names(entry))}
        later = dropwhile(lambda s: not manifest.vectors.path.startswith(s.path), manifest.stages)
        return any(stage.name == "map" for stage in manifest.stages) or any(
            stage.name == "assign" and stage.path in holders for stage in later
        )


@dataclass(frozen=True)
class _Rows:
    name: str
    rows: int
    cuts: None = None


def open_earlier(result: Result) -> Earlier:
    manifest, dataset, rows = result.manifest, result.dataset, result.layout.rows
    origin, stored = manifest.source, [entry.path for entry in manifest.columns]
    # A stage checks the files whose stamps are in its key. Changed ones are not read at all.
    read = () if stored and changes.first_changed(origin.tables) else origin.tables
    identity = [dataset.key, [file.stamp for file in read], stored]
    return Earlier(
        Chain((_Rows(result.root.path, rows),) * bool(rows)),
        dataset.key,
        dataset.width,
        dataset.vectors.dtype,
        table=LazyColumns(partial(_columns, result), identity),
        model=origin.model,
        records=origin.records,
        way=origin.way,
        kind=manifest.kind,
        truncated=manifest.truncated,
        result=result,
        tables=origin.tables,
    )


def _columns(result: Result) -> Chain[TablePart]:
    from daskdedup.export.originals import source_columns  # These need Arrow.
    from daskdedup.ingest.stored_columns import with_all_stored

    try:
        table = source_columns(result)
    except InputError as error:
        if not (held := result.manifest.columns):
            raise
        # The run's own columns still serve. The error about any other starts with this name.
        lost = _NoColumns(f"{error}. The run itself", result.layout.rows)
        table = with_all_stored(Columns(Chain((lost,)), None), result.root, held)
    return table.chain if table else Chain((_NoColumns(result.root.path, result.layout.rows),))


class _NoColumns(_Rows):
    """The table of a run that was made from vectors alone."""

    @property
    def schema(self) -> Any:
        import pyarrow as pa

        return pa.schema([])

    def records(self, start: int, stop: int, columns: Any) -> Any:
        return iter(())


def carry(runner: Runner, source: Earlier, reopen: bool) -> tuple[Dataset, Ids, Manifest]:
    """The run's rows, ids and manifest in this folder. With `reopen`, its last dedup is undone."""
    result, layout = source.result, source_layout(source)
    old, before = result.dataset, result.manifest
    undone = before.dedups[-1] if reopen and before.ends_with_dedup else None
    dedups, counts = before.dedups[: -1 if undone else None], before.summary
    take = partial(_carried, runner, result, layout)
    own = take({"vectors": before.vectors, "state": before.state})
    alive = counts.kept - counts.invalid * before.keep_invalid
    key = fingerprint(old.key, layout.block)
    dataset = Dataset(layout, own["vectors"], own["state"], alive, key, old.kind)
    if undone and undone.duplicates:
        partners = take({"duplicate_of": undone.arrays["duplicate_of"]}, scratch=True)
        states = partial(_reopened, dataset.state, partners["duplicate_of"])
        dataset = restate(runner.stage("reopen", dataset.key), dataset, states)
    stays = (
        f"the duplicates that {result.root.path} removed stay removed, since steps came after its "
        "dedup: to choose among them again, give a run that ends with its dedup"
    )
    manifest = structs.replace(
        before,
        warnings=before.warnings + [stays] * bool(reopen and dedups and not undone),
        matches=before.matches and entries(runner.root, take(before.matches)),
        prunes=[structs.replace(one, arrays={}) for one in before.prunes],
        extends=None,
        dedups=[
            structs.replace(one, arrays=entries(runner.root, take(one.arrays))) for one in dedups
        ],
        columns=[_carried_table(runner, result.root, entry) for entry in before.columns],
        # An extension needs more of a dedup than is carried.
        ends_with_dedup=False,
    )
    ids = Ids(None, layout)
    if layout.rows:
        ids = append_ids(runner, layout, result.ids, Ids(None, Layout(0, 1)))
    return dataset, ids, manifest


def _reopened(state: StoredArray, partners: StoredArray, block: int) -> Array:
    states = state.read(block)
    return np.where((states == State.DUPLICATE) & (partners.read(block) >= 0), State.ALIVE, states)


def _carried(
    runner: Runner, result: Result, layout: Layout, arrays: Arrays, scratch: bool = False
) -> dict[str, StoredArray]:
    stored = {name: result.array(entry) for name, entry in arrays.items()}
    key = result.manifest.key, sorted(entry.path for entry in arrays.values()), layout.block
    joins = {
        name: Joined(Side(array), Side(None), array.dtype, array.shape[1:])
        for name, array in stored.items()
        if name not in _WHOLE
    }
    carried = append_arrays(runner, key, layout, layout.rows, joins, scratch)[0] if joins else {}
    if small := {name: array for name, array in stored.items() if name in _WHOLE}:
        folder = runner.stage("carry", key).run([partial(_copy, small)]).folder
        carried |= {name: replace(array, folder=folder, name=name) for name, array in small.items()}
    return carried


def _copy(arrays: dict[str, StoredArray], output: Output) -> None:
    for name, array in arrays.items():
        output.array(name, array.read())


def _carried_table(runner: Runner, root: Folder, entry: TableEntry) -> TableEntry:
    stage, names = runner.stage("carry-columns", entry.path), list(map(table_name, entry.starts))
    step = len(names) // _LINKING_UNITS + 1
    work = partial(_link_all, root / entry.path)
    stage.run([partial(work, names[at : at + step]) for at in range(0, len(names), step)])
    return structs.replace(entry, path=stage.path)


def _link_all(folder: Folder, names: list[str], output: Output) -> None:
    for name in names:
        link(folder, name, output, name)
