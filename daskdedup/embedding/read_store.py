"""Reading the stores that `daskdedup embed` wrote, and through them their records."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from daskdedup.embedding.media.vectors import MEASURED
from daskdedup.embedding.precedent import Precedent
from daskdedup.embedding.store import IDS, VECTORS, Store, StoreColumns, attributes
from daskdedup.errors import InputError
from daskdedup.formats import changes, files
from daskdedup.formats.files import Found
from daskdedup.formats.parts import Chain, Columns, LazyColumns
from daskdedup.formats.records import Records, Way
from daskdedup.formats.table_files import open_tables
from daskdedup.ingest.source import Source
from daskdedup.ingest.stored_columns import beside
from daskdedup.store.folder import Folder
from daskdedup.wording import NO_ROWS


def open_stores(found: Sequence[Found], vectors: str | None) -> Source | None:
    """The input as one source, if it is nothing but stores."""
    marked = {one: attributes(Folder(one.path)) for one in found if one.zarr}
    facts = {one: own for one, own in marked.items() if own is not None}
    for one, own in facts.items():
        if "arrays" not in own:
            raise InputError(f"the store {one.path} is unfinished: run its embed command again")
    made = [
        Precedent(one.path, own["model"], msgspec.convert(own.get("way"), Way | None))
        for one, own in facts.items()
    ]
    # One that knows its weights, since two models can each have the name that an old store gives.
    known = max(made, key=lambda one: bool(one.way.weights), default=Precedent())
    for other in made:
        other.require_model_of(known, known.name)
    if not facts or not all(one in facts for one in found) or vectors not in (None, VECTORS):
        return None
    stamps = files.each(files.digest, found)
    every = [(Store(Folder(one.path), **facts[one]["arrays"]), facts[one]) for one in found]
    stores, each = zip(*([pair for pair in every if pair[0].rows] or every[:1]), strict=True)
    for store in stores:
        if store.width != stores[0].width:
            raise InputError(
                f"{store.name} has {store.width} values a row, earlier stores {stores[0].width}"
            )
    identity = {"stamps": stamps, "store": True}
    records = _joined(msgspec.convert([own["records"] for own in each], list[Records | None]))
    warnings = [warning for own in each for warning in own["warnings"] if warning != NO_ROWS]
    ways = msgspec.convert([own.get("way") for own in each], list[Way | None])
    first = Precedent(stores[0].name, each[0]["model"], ways[0])
    truncated = sum(own["truncated"] for own in each)
    warnings += dict.fromkeys(doubt for way in ways for doubt in first.doubts(way, truncated))
    id_column = each[0]["ids"] if all(own["ids"] for own in each) else None
    names = {id_column: IDS} if id_column else {}
    names |= {n: n for n in stores[0].columns if n != IDS and all(n in s.columns for s in stores)}
    note = ""
    if stale := changes.first_changed(records.files if records else []):
        note = f" (whose records in {stale} have moved or changed since it was embedded)"
        warnings.append(
            f"{stale} has moved or changed since it was embedded, so its columns and records "
            "cannot be reached: to use them, embed it again"
        )
    parts = tuple(StoreColumns(store, names, store.name + note) for store in stores if store.rows)
    own_columns = Columns(Chain(parts), identity)
    table = own_columns
    if records is not None and records.kind == "table" and not stale:
        paths, then = [f.path for f in records.files], [f.stamp for f in records.files]
        table = LazyColumns(lambda: open_tables(paths)[1].chain, then)
        if measured := {name: name for name in names if name in MEASURED}:
            more: Chain[Any] = Chain(tuple(replace(part, names=measured) for part in parts))
            table = LazyColumns(lambda: beside(open_tables(paths)[1].chain, more), [then, stamps])
    counts = [(path, rows) for own in each for path, rows in own.get("file_rows", ())]
    return Source(
        Chain(tuple(store for store in stores if store.rows)),
        identity,
        stores[0].width,
        np.result_type(*(store.dtype for store in stores)).name,
        tuple(found),
        tuple(stamps),
        file_rows=counts if all(own.get("file_rows") for own in each) else [],
        table=table,
        truncated=truncated,
        ids=own_columns if id_column else None,
        id_column=id_column,
        model=each[0]["model"],
        way=ways[0],
        kind=each[0].get("kind", "dense"),
        records=records,
        warnings=tuple(warnings),
        fault=next((own["fault"] for own in each if own["fault"]), None),
        invalid=sum(own["invalid"] for own in each),
    )


def _joined(each: Sequence[Records | None]) -> Records | None:
    """Several stores' records as one, where they are tables with the same embedded columns."""
    first = each[0]
    if len(each) == 1 or first is None:
        return first
    alike = [
        own
        for own in each
        if own and own.kind == "table" and (own.text, own.media) == (first.text, first.media)
    ]
    if len(alike) < len(each):
        return None
    return msgspec.structs.replace(first, files=[file for own in alike for file in own.files])
