"""Values written as text: their types, and the numbers that they spell."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats.parts import WIDEST, require_width
from daskdedup.kernels.arrays import Array

TEXT = pa.large_string()
FLOATS, INTEGERS = pa.large_list(pa.float64()), pa.large_list(pa.int64())
#: The fields of a nested object that are noted. With more, its keys are data rather than names.
MOST_FIELDS = 256

_MISSING = frozenset(("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"))
_BOOLEANS = {"true": True, "false": False}
# Only as Python would print it, so that a column of such integers loses nothing of its text.
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_NUMBER = (
    r"[-+\u2212]?(?:(?:(?:0|[1-9][0-9]*)(?:{0}[0-9]*)?|{0}[0-9]+)(?:e[-+]?[0-9]+)?|inf(inity)?)"
)
NUMBER = {point: re.compile(_NUMBER.format(f"[{point}]"), re.IGNORECASE) for point in ".,"}
_LIST = re.compile(r"[\[{(]\s*(?:np\.\w+\()?(?:[-+\u2212]?\.?[0-9]|-?inf|nan).*[\]})]", re.I | re.S)
_NUMERIC = re.compile(r"[-+\u2212(]?\d++[.,]?\d*+(?:[eE][-+]?\d+)?[-)]?")
_WRAPPED = re.compile(r"np\.\w+\(([^()]*)\)")
_DECIMAL_COMMA, _LIST_COMMA = re.compile(r"\d,\d"), re.compile(r",\s|\s,")
_SWAPPED = str.maketrans(".,", ",.")
# Nine significant digits tell any two float32 values apart.
_FLOAT32_DIGITS = 9
_TELLING_WORDS = 16


def widen(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    """The narrowest type that holds the values of both."""
    if one == other or other == pa.null():
        return one
    if one == pa.null():
        return other
    # A struct is text in which those fields have been seen. Other text is never looked into again.
    if pa.types.is_struct(one):
        return _with_fields(one, other) if pa.types.is_struct(other) else one
    if pa.types.is_struct(other) and one != TEXT:
        return other
    for narrow, wide in ((pa.int64(), pa.float64()), (INTEGERS, FLOATS)):
        if {one, other} == {narrow, wide}:
            return wide
    return TEXT


def _with_fields(one: pa.StructType, other: pa.StructType) -> pa.StructType:
    fields = {field.name: field.type for field in one}
    for field in other:
        if field.name in fields or len(fields) < MOST_FIELDS:
            fields[field.name] = widen(fields.get(field.name, pa.null()), field.type)
    return pa.struct(fields)


def as_read(kind: pa.DataType) -> pa.DataType:
    """The type in which a column is read: objects come as their JSON."""
    return TEXT if pa.types.is_struct(kind) else kind


def fits_int64(values: Sequence[int]) -> bool:
    return min(values) >= -(2**63) and max(values) < 2**63


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def is_list(cell: str) -> bool:
    # One number in round brackets is an accountant's negative.
    return _LIST.fullmatch(cell) is not None and not _NUMERIC.fullmatch(cell)


def is_spaced(cell: str) -> bool:
    """Whether a cell holds several numbers between spaces, as `numpy.savetxt` writes a row."""
    words = cell.split(maxsplit=_TELLING_WORDS)[:_TELLING_WORDS]
    return len(words) > 1 and all(map(NUMBER["."].fullmatch, words))


def seeming_type(cells: Sequence[str | None]) -> pa.DataType:
    """What a column of text is if a few bad cells are overlooked: lists, numbers or text."""
    filled = [cell for cell in cells if cell is not None and not is_missing(cell)]
    if 2 * sum(map(is_list, filled)) > len(filled):
        return FLOATS
    numbers = sum(_NUMERIC.fullmatch(cell) is not None for cell in filled)
    return pa.float64() if 2 * numbers > len(filled) else TEXT


def type_of(cells: Sequence[str], point: str) -> pa.DataType:
    """The type of a column of cells, in which `point` is the decimal mark."""
    if not (filled := [cell for cell in cells if cell]):
        return pa.null()
    if all(map(_INTEGER.fullmatch, filled)):
        return pa.int64() if fits_int64(list(map(int, filled))) else TEXT
    if all(cell.lower() in _BOOLEANS for cell in filled):
        return pa.bool_()
    number = NUMBER[point].fullmatch
    return pa.float64() if all(number(cell) or is_missing(cell) for cell in filled) else TEXT


def column(cells: Sequence[str], kind: pa.DataType, point: str) -> pa.Array:
    """Cells as a type at least as wide as their own. An empty one is null."""
    values: list[Any]
    if kind == pa.float64():
        values = [None if is_missing(cell) else _number(pointed(cell, point)) for cell in cells]
    elif kind == pa.bool_():
        values = [_BOOLEANS.get(cell.lower()) for cell in cells]
    elif kind == pa.int64():
        values = [int(cell) if cell else None for cell in cells]
    else:
        values = [cell or None for cell in cells]
    return pa.array(values, kind)


def pointed(cell: str, point: str) -> str:
    """With a decimal point. Among decimal commas a point is no number, as it may group digits."""
    return cell if point == "." else cell.translate(_SWAPPED)


def listed(cell: str) -> list[str]:
    """The numbers in a cell, as JSON, Python, NumPy or a spreadsheet writes a list."""
    if is_missing(cell):
        return []
    inner = cell.strip()
    if inner[0] + inner[-1] in ("[]", "{}", "()"):
        inner = inner[1:-1]
    if "np." in inner:
        inner = _WRAPPED.sub(r"\1", inner)
    if "." not in inner and _DECIMAL_COMMA.search(inner):
        spaced = _LIST_COMMA.sub(" ", inner).replace(";", " ").split(maxsplit=WIDEST)
        # In `1,2,3` the commas can only part the numbers.
        if len(spaced) > 1 and all(number.count(",") < 2 for number in spaced):
            return [number.replace(",", ".") for number in spaced]
    return inner.replace(",", " ").replace(";", " ").split(maxsplit=WIDEST)


def _number(value: Any) -> float:
    if isinstance(value, str):
        return np.nan if is_missing(value) else float(value.replace("\u2212", "-"))
    return np.nan if value is None else float(value)


def matrix(rows: Sequence[Sequence[Any]], width: int, name: str, lines: Sequence[int]) -> Array:
    """Rows of numbers, or of their text, as float64. An empty row is zeros, a missing value NaN."""
    with suppress(ValueError, TypeError, OverflowError):
        if (whole := np.array(rows, np.float64)).shape == (len(rows), width):
            return whole
    out = np.zeros((len(rows), width))
    for at, (row, line) in enumerate(zip(rows, lines, strict=True)):
        values = []
        if len(row) > WIDEST:
            require_width(len(row), f"{name}: line {line}")
        for value in row:
            try:
                values.append(_number(value))
            except (ValueError, TypeError, OverflowError):
                hint = "the list was shortened when it was printed" if value == "..." else ""
                raise InputError(
                    f"{name}: line {line} has {value!r:.60} as value {len(values) + 1} of its "
                    f"vector: {hint or 'write plain numbers, all with the same decimal mark'}"
                ) from None
        if values and len(values) != width:
            raise InputError(
                f"{name}: line {line} has {len(values)} values, earlier rows have {width}"
            )
        out[at] = values or 0
    return out


def precision(values: Array) -> str:
    """The type that finite values had before they were printed, as far as their digits tell."""
    with np.errstate(over="ignore"):
        inexact = values[values.astype(np.float32) != values].tolist()
    short = all(float(f"{value:.{_FLOAT32_DIGITS}g}") == value for value in inexact)
    return "float32" if short else "float64"
