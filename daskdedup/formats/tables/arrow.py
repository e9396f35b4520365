"""Arrow columns as vectors, ids and sort keys."""

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.kernels.arrays import Array


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind))


def is_vector(kind: pa.DataType) -> bool:
    lists = pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list
    return any(test(_storage(kind)) for test in lists) and is_number(value_type(kind))


def is_void(kind: pa.DataType) -> bool:
    """Whether writers give this type to a column of nothing but nulls or empty lists."""
    return bool(getattr(kind, "value_type", kind) == pa.null())


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type of the items in a list."""
    return _storage(kind).value_type


def list_size(kind: pa.DataType) -> int | None:
    """The length of every list, if the type fixes it."""
    return getattr(_storage(kind), "list_size", None)


def is_text(kind: pa.DataType) -> bool:
    return bool(kind in (pa.string(), pa.large_string(), pa.string_view()))


def is_id(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or is_text(kind))


def could_be_id(kind: pa.DataType) -> bool:
    """Whether a column may hold ids: pandas turns integers into floats, and text may be bytes."""
    plain = plain_type(kind)
    return is_id(plain) or plain in (pa.float64(), pa.large_binary())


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


def list_lengths(column: pa.Array) -> Array:
    """The number of values in each list; 0 for a null."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_fixed_size_list(column.type):
        lengths = np.full(len(column), column.type.list_size)
    else:
        lengths = np.diff(column.offsets.to_numpy())
    if column.null_count:
        lengths[~column.is_valid().to_numpy(zero_copy_only=False)] = 0
    return lengths


def to_matrix(column: pa.Array, width: int, where: str, first_row: int) -> Array:
    """A column of lists as a 2-D array. A row that is null, empty or holds a null is zeros."""
    lengths = list_lengths(column)
    if len(odd := np.flatnonzero((lengths != width) & (lengths != 0))):
        raise InputError(
            f"{where} has {lengths[odd[0]]} values in row {first_row + odd[0]}, "
            f"earlier rows have {width}"
        )
    flat = (column.storage if isinstance(column, pa.ExtensionArray) else column).flatten()
    values = without_nulls(flat.to_numpy(zero_copy_only=False).reshape(-1, width), flat.null_count)
    if len(values) == len(column):
        return values
    matrix = np.zeros((len(column), width), values.dtype)
    matrix[lengths != 0] = values
    return matrix


def without_nulls(values: Array, nulls: int) -> Array:
    """Zeros for each row in which a null became NaN, which no integer type could store."""
    return np.where(np.isnan(values).any(axis=1, keepdims=True), 0, values) if nulls else values
