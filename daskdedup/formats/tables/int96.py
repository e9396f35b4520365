"""The unit in which to read the INT96 times of Spark, Hive and Impala.

INT96 holds any year to the nanosecond. Arrow's 64 bits hold either nanoseconds or the years outside
1677 to 2262, and it drops the other without a word. So the values must choose the unit.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.kernels.arrays import Array

_NEAR_MICROSECONDS = 2**63 // 1000
# Before this version, Arrow gave a time before 1970 a negative time of day. Read in microseconds,
# that falls 2 ** 64 nanoseconds late. Read in nanoseconds, it is right.
_MENDED_ARROW = 23


@dataclass(frozen=True)
class Times:
    """The columns with `far` years, with times `finer` than a microsecond, and with `skewed` ones.

    Skewed times are those that an early Arrow wrote, and that only nanoseconds may read rightly.
    """

    far: frozenset[str] = frozenset()
    finer: frozenset[str] = frozenset()
    skewed: frozenset[str] = frozenset()

    def __or__(self, other: "Times") -> "Times":
        return Times(self.far | other.far, self.finer | other.finer, self.skewed | other.skewed)

    @property
    def in_nanoseconds(self) -> frozenset[str]:
        """The columns to read in nanoseconds. All others are read in microseconds."""
        return (self.finer | self.skewed) - self.far


def int96_leaves(file: pq.ParquetFile) -> dict[int, str]:
    """By the number of each INT96 leaf, the column that holds it."""
    paths = enumerate(file.reader.column_paths)
    return {at: path[0] for at, path in paths if file.schema.column(at).physical_type == "INT96"}


def survey(file: pq.ParquetFile, in_nanoseconds: Callable[[], pq.ParquetFile]) -> Times:
    """Read a file's INT96 columns, if it has any, in both units. `file` reads microseconds."""
    if not (leaves := int96_leaves(file)):
        return Times()
    arrow = re.match(r"parquet-cpp\S* version ([0-9]+)", file.metadata.created_by or "")
    early = arrow is not None and int(arrow[1]) < _MENDED_ARROW
    far, finer, skewed, other = set[str](), set[str](), set[str](), in_nanoseconds()
    for leaf, name in leaves.items():
        for micros, nanos in zip(_values(file, leaf), _values(other, leaf), strict=True):
            # Both sides overflow alike, so this is exact in any year.
            rest = nanos != micros * 1000
            outside = abs(micros) >= _NEAR_MICROSECONDS
            late = (micros >= _NEAR_MICROSECONDS) & (micros <= 2 * _NEAR_MICROSECONDS + 1)
            if early and (late & rest).any():
                skewed.add(name)
                outside &= ~late
            far |= {name} if outside.any() else set()
            finer |= {name} if rest.any() else set()
    return Times(frozenset(far), frozenset(finer), frozenset(skewed))


def _values(file: pq.ParquetFile, leaf: int) -> Iterator[Array]:
    """For each group of rows, the times in a leaf as integers."""
    for group in range(file.num_row_groups):
        column = file.reader.read_row_group(group, [leaf], use_threads=False).column(0)
        yield np.concatenate([np.empty(0, np.int64), *map(_innermost, column.chunks)])


def _innermost(values: pa.Array) -> Array:
    while not pa.types.is_timestamp(values.type):
        if isinstance(values, pa.ExtensionArray):
            values = values.storage
        else:
            values = values.flatten()[0] if pa.types.is_struct(values.type) else values.flatten()
    return np.asarray(values.view(pa.int64()).drop_null())
