"""Strata: the label of each row, as a small number."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from daskdedup.arguments import to_numpy
from daskdedup.errors import InputError
from daskdedup.export.carried import find_carried
from daskdedup.kernels.arrays import Array
from daskdedup.results.groups import row_slices, row_zeros
from daskdedup.results.result import Result

_MOST_LABELS = 1 << 16


@dataclass(frozen=True)
class Strata:
    """Each row's index into `labels`, which are in the order of their first rows."""

    numbers: Array
    labels: list[Any]
    digest: str


def find_strata(result: Result, stratify: Any) -> Strata:
    """The strata of a column, or of one label a row. With None, all rows are in one."""
    numbers, content = row_zeros(result, "uint16"), xxhash.xxh3_128()
    if stratify is None or not len(numbers):
        return Strata(numbers, [None], "")
    labels = None
    for part, column in zip(row_slices(result), _blocks(result, stratify), strict=True):
        if pa.types.is_nested(column.type):
            raise InputError(f"stratify holds {column.type}: give one label a row")
        labels = pc.unique(column if labels is None else pa.chunked_array([labels, *column.chunks]))
        if len(labels) > _MOST_LABELS:
            raise InputError(
                f"stratify has over {_MOST_LABELS:,} different values: "
                "give labels that many rows share, such as classes"
            )
        numbers[part] = pc.index_in(column, labels).to_numpy()
        content.update(numbers[part].data)
    assert labels is not None
    return Strata(numbers, labels.to_pylist(), content.hexdigest())


def _blocks(result: Result, stratify: Any) -> Iterator[pa.ChunkedArray]:
    if isinstance(stratify, str):
        carried = find_carried(result, [stratify])
        yield from (table[0] for table in carried.blocks(result.layout))
        carried.require_unchanged()
        return
    wanted = f"give the name of a column, or a label for each of the {result.layout.rows:,} rows"
    try:
        if not isinstance(stratify, pa.ChunkedArray):
            stratify = pa.chunked_array([pa.array(to_numpy(stratify))])
    except (pa.ArrowException, TypeError) as error:
        raise InputError(f"stratify is no list of labels ({error}): {wanted}") from None
    if len(stratify) != result.layout.rows:
        raise InputError(f"stratify has {len(stratify):,} labels: {wanted}")
    if pa.types.is_dictionary(stratify.type):
        stratify = stratify.cast(stratify.type.value_type)
    yield from (stratify[part] for part in row_slices(result))
