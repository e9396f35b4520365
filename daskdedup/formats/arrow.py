"""Arrow columns as vectors, ids and sort keys."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array

_VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors", "emb")
_ID_NAMES = ("id", "ids", "key", "uid")


def is_vector(kind: pa.DataType) -> bool:
    lists = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(kind) for test in lists) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


def is_text(kind: pa.DataType) -> bool:
    return bool(kind in (pa.string(), pa.large_string(), pa.string_view()))


def find_column(names: Sequence[str], wanted: str, file: str) -> str:
    """The column named `wanted`, in any case if only one is."""
    matches = [name for name in names if name == wanted]
    matches = matches or [name for name in names if name.strip().casefold() == wanted.casefold()]
    if len(matches) != 1:
        problem = "more than one column" if matches else "no column"
        raise InputError(f'{file} has {problem} "{wanted}"; its columns are {list(names)}')
    return matches[0]


def vector_column(schema: pa.Schema, wanted: str | None, file: str) -> str:
    """The named column, or the one clear candidate."""
    if wanted is not None:
        name = find_column(schema.names, wanted, file)
        if not is_vector(kind := schema.field(name).type):
            raise InputError(f'{file}: column "{name}" holds {kind}, not lists of numbers')
        return name
    lists = [field for field in schema if is_vector(field.type)]
    floats = [field for field in lists if pa.types.is_floating(field.type.value_type)]
    named = [field for field in lists if field.name.casefold() in _VECTOR_NAMES]
    for candidates in (lists, floats, named):
        if len(candidates) == 1:
            return str(candidates[0].name)
    raise InputError(
        f"{file} has no one clear column of vectors: choose with vectors= from {schema.names}"
    )


def id_column(schema: pa.Schema) -> str | None:
    """The one clear column of ids, if there is one."""
    usable = [field.name for field in schema if is_id(plain_type(field.type))]
    for names in (_ID_NAMES[:1], _ID_NAMES):
        if len(candidates := [name for name in usable if name.strip().casefold() in names]) == 1:
            return str(candidates[0])
    return None


def is_id(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or is_text(kind))


def plain_type(kind: pa.DataType) -> pa.DataType:
    """One type for all that hold the same values, so that files may differ in the details."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return pa.float64()
    if pa.types.is_binary(kind) or pa.types.is_fixed_size_binary(kind):
        return pa.large_binary()
    return pa.large_string() if is_text(kind) else kind


def to_matrix(column: pa.Array, width: int, where: str, first_row: int) -> Array:
    """A column of lists as a 2-D array. A row that is null, empty or holds a null is zeros."""
    if pa.types.is_fixed_size_list(column.type):
        lengths = np.full(len(column), column.type.list_size)
    else:
        lengths = np.diff(column.offsets.to_numpy())
    if column.null_count:
        lengths[~column.is_valid().to_numpy(zero_copy_only=False)] = 0
    if len(odd := np.flatnonzero((lengths != width) & (lengths != 0))):
        raise InputError(
            f"{where} has {lengths[odd[0]]} values in row {first_row + odd[0]}, "
            f"earlier rows have {width}"
        )
    flat = column.flatten()
    values: Array = flat.to_numpy(zero_copy_only=False).reshape(-1, width)
    if flat.null_count:
        values = np.where(np.isnan(values).any(axis=1, keepdims=True), 0, values)
    if len(values) == len(column):
        return values
    matrix = np.zeros((len(column), width), values.dtype)
    matrix[lengths != 0] = values
    return matrix
