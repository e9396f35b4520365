"""What every reader offers: parts of an input, each a run of rows that can be read in ranges."""

import bisect
import contextlib
import errno
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

import numpy as np

from daskdedup.errors import DaskdedupError, InputError
from daskdedup.kernels.arrays import Array

if TYPE_CHECKING:
    import pyarrow as pa

#: Wider than any embedding in use; a header that claims more is taken to be damaged.
WIDEST = 65_536
#: Bytes in an id. A longer one is refused, never cut.
LONGEST_ID = 65_536
#: How to go on from a file that was cut short or damaged.
REPLACE_IT = "copy or download it again, or leave it out of the input"


class Part(Protocol):
    @property
    def name(self) -> str:
        """The file, for messages."""

    @property
    def rows(self) -> int: ...

    @property
    def cuts(self) -> Sequence[int] | None:
        """The rows, from 0, at which reading starts cheaply; None if it does at any."""


class VectorPart(Part, Protocol):
    @property
    def width(self) -> int | None:
        """The values in a vector; None if the part has no row to tell by."""

    @property
    def dtype(self) -> str:
        """The precision in which to store it: see `stored_type`."""

    def vectors(self, start: int, stop: int) -> Iterator[Array]:
        """Those rows as 2-D arrays of bounded size, a null row as zeros or NaN."""


class TablePart(Part, Protocol):
    @property
    def schema(self) -> "pa.Schema":
        """The columns other than the vectors."""

    def records(self, start: int, stop: int, columns: Sequence[str]) -> Iterator["pa.Table"]:
        """Those rows of those columns, in tables of bounded size."""


@dataclass(frozen=True)
class Over:
    """A part that has the very rows of another."""

    part: Any

    @property
    def name(self) -> str:
        return str(self.part.name)

    @property
    def rows(self) -> int:
        return int(self.part.rows)

    @property
    def cuts(self) -> Sequence[int] | None:
        inner: Part = self.part
        return inner.cuts

    @property
    def legacy_encoding(self) -> str | None:
        return getattr(self.part, "legacy_encoding", None)

    @property
    def totals_line(self) -> int | None:
        return getattr(self.part, "totals_line", None)

    def where(self, row: int) -> str:
        return where(self.part, row)


def where(part: Any, row: int) -> str:
    """A part's row, for messages. A part that numbers or names its rows otherwise says so."""
    return str(part.where(row)) if hasattr(part, "where") else f"{part.name}: row {row}"


class View(ABC):
    """A table part that shows the columns of others: fewer of their rows, or more columns."""

    @abstractmethod
    def through(self, column: str, change: Callable[[TablePart], TablePart]) -> TablePart:
        """The same view, after a change to the part that holds that column."""


_Part = TypeVar("_Part", bound=Part)


@dataclass(frozen=True)
class Stretch(Generic[_Part]):
    """Rows `start` to `stop` of a part."""

    part: _Part
    start: int
    stop: int


@dataclass(frozen=True)
class Chain(Generic[_Part]):
    """Parts end to end, their rows numbered through."""

    parts: tuple[_Part, ...]

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(part.rows for part in self.parts)]

    @property
    def rows(self) -> int:
        return self._starts[-1]

    def locate(self, row: int) -> tuple[_Part, int]:
        """The part that holds a row, and the row's number in it."""
        at = bisect.bisect_right(self._starts, row) - 1
        return self.parts[at], row - self._starts[at]

    def stretches(self, start: int, stop: int) -> tuple[Stretch[_Part], ...]:
        found = []
        while start < stop:
            part, first = self.locate(start)
            count = min(part.rows - first, stop - start)
            found.append(Stretch(part, first, first + count))
            start += count
        return tuple(found)

    def lead_in(self, row: int) -> int:
        """How many rows must be read and thrown away to start at `row`."""
        part, first = self.locate(row)
        if part.cuts is None:
            return 0
        return first - part.cuts[bisect.bisect_right(part.cuts, first) - 1]


@dataclass(frozen=True)
class Columns:
    """Table parts over all the rows. `here` if only this process can read them."""

    chain: Chain[TablePart]
    identity: Any
    here: bool = False


class LazyColumns(Columns):
    """Columns that are opened only if one is wanted, since text files take a pass to open."""

    _open: Callable[[], Chain[TablePart]]

    def __init__(self, open: Callable[[], Chain[TablePart]], identity: Any, here: bool = False):
        vars(self).update(_open=open, identity=identity, here=here)

    @cached_property
    def chain(self) -> Chain[TablePart]:
        return self._open()


def encoding_warnings(parts: Iterable[Part]) -> list[str]:
    """A warning for each encoding other than Unicode that opening these parts has shown."""
    found: dict[str, dict[str, None]] = {}
    for part in parts:
        if encoding := getattr(part, "legacy_encoding", None):
            found.setdefault(encoding, {})[part.name] = None
    return [
        f"{first} is not Unicode, and was read as {encoding}"
        + f", like {len(others):,} more of the files" * bool(others)
        + ": if its accents or letters come out wrong, save it as UTF-8"
        for encoding, (first, *others) in found.items()
    ]


def totals_warnings(parts: Iterable[Part]) -> list[str]:
    """A warning of the first of these parts that ends in a spreadsheet's row of totals."""
    return [
        f"{part.name}: line {line} seems to hold totals, and was read as a row like any other: "
        "if it is no record, delete it"
        for part in parts
        if (line := getattr(part, "totals_line", None))
    ][:1]


def require_width(width: int, name: str) -> None:
    if not 0 < width <= WIDEST:
        raise InputError(f"{name} has {width:,} values a row: give 1 to {WIDEST:,}")


def stored_type(dtype: "np.dtype[Any]", name: str) -> str:
    """The stored precision that holds values of `dtype` unchanged."""
    if dtype.kind == "f" and dtype.itemsize <= 8:
        return f"float{8 * dtype.itemsize}"
    if dtype.kind == "b" or dtype == np.int8:
        return "int8"
    if dtype.kind in "iu":
        return {1: "float16", 2: "float32"}.get(dtype.itemsize, "float64")
    raise InputError(f"{name} holds values of type {dtype}: vectors must be real numbers")


def require_matrix(shape: Sequence[int], name: str) -> None:
    if len(shape) != 2:
        raise InputError(
            f"{name} has shape {tuple(shape)}: give a 2-D array, with one vector a row"
        )


@contextlib.contextmanager
def reading(name: str, kind: str) -> Iterator[None]:
    """Turn a library's complaint about a file into an error that names the file."""
    try:
        yield
    except (DaskdedupError, MemoryError, CancelledError):
        raise
    except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
        raise InputError(f"{name}: {error.strerror or 'cannot be read'}") from None
    except Exception as error:
        # An OSError with a number, or a dropped connection, is the system's fault and may pass.
        # EINVAL is a seek to where a damaged header points.
        number = getattr(error, "errno", None)
        if isinstance(error, ConnectionError | TimeoutError) or number not in (None, errno.EINVAL):
            raise
        if "Allocation error" in str(error):  # Zstandard's words.
            raise MemoryError(f"{name} needs up to 2 GiB to be decompressed") from None
        cause = f"{error!s:.300}".rstrip(". \n")
        raise InputError(
            f"{name} is not a readable {kind}: {cause}. If it is cut short or damaged, {REPLACE_IT}"
        ) from None
