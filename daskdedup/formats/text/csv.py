"""CSV and TSV files, and finding how one was written: its separator, header and decimal mark."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise

from daskdedup.errors import InputError
from daskdedup.formats import files, naming
from daskdedup.formats.media_names import is_entry
from daskdedup.formats.text import cells
from daskdedup.formats.text.decoding import Text, examine, is_blank
from daskdedup.formats.text.delimited import Delimited
from daskdedup.formats.text.format import TextFormat
from daskdedup.formats.text.scanning import MOST_COLUMNS, Opened, QuoteError, Record

# Where several fit equally, the one that is least likely to be part of a value.
_SEPARATORS = "\t;|,"
_SAMPLE_ROWS, _SAMPLE_CHARACTERS = 200, 1 << 18
_FEWEST_ROWS = 24
# Fewer whole numbers than this could be distinct, or in a run, by chance.
_FEWEST_IDS = 4
# And fewer than this could rise.
_FEWEST_RISING = 10
_LONGEST_NUMBER = 100
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def open_records(path: str, quoted: bool = True) -> Opened:
    file = examine(path)
    splitter, rows = _separated(file, quoted)
    if not (filled := [row for row in rows if any(row[3])]):
        return Opened(file, splitter)
    if (count := _usual_count(rows)) > MOST_COLUMNS:
        raise InputError(f"{path} has over {MOST_COLUMNS:,} columns")
    body = [row[3] for row in filled[len(filled) // 2 :] if len(row[3]) == count]
    body = body or [row[3] for row in filled if len(row[3]) == count]
    point = _decimal_mark(body, splitter.separator)
    columns = list(zip(*body, strict=True))
    used = [at for at, column in enumerate(columns) if any(column)]
    numeric = [at for at in used if _mostly_numbers(columns[at], point)]
    at = _first_row([row[3] for row in rows], used, numeric, point)
    repeated: tuple[str, ...] = ()
    bare = True
    listed = count <= 2 and is_entry(rows[at][3][0])
    if count == 1 and cells.is_spaced(rows[at][3][0]) and not listed:
        names: tuple[str, ...] = ("embedding",)
    elif _is_header(rows[at][3], numeric, point) and not listed:
        names, bare = _names(rows[at][3], used), False
        # A record could be `0,1,2`, or the one word `text`.
        counted = all(cell.isdecimal() for cell in rows[at][3] if cell)
        if len(names) >= (_FEWEST_IDS if counted else 2):
            repeated = tuple(rows[at][3][: len(names)])
        at += 1
    else:
        whole = [row[3] for row in rows[at:] if len(row[3]) == count and any(row[3])]
        names = _invented(list(zip(*whole, strict=True))[: used[-1] + 1], point, path)
        at = _first_record(rows, at, names)
    header = "".join(row[2] for row in rows[:at])
    first, offset = 1 + len(re.findall(r"\r\n?|\n", header)), len(file.encode(file.mark + header))
    syntax = replace(splitter, names=names, point=point, header=repeated)
    return Opened(file, syntax, header, first, offset, tuple(filter(None, names)), bare)


def _sample(file: Text, splitter: Delimited) -> list[Record]:
    """The first rows. Those before a misplaced quote, which may be another separator's."""
    rows: list[Record] = []
    filled = size = 0
    try:
        for row in islice(splitter.rows(file.lines()), 1 << 16):
            hint = not rows and _EXCEL_HINT.fullmatch(row[2])
            rows.append((*row[:3], []) if hint or is_blank(row[2]) else row)
            filled, size = filled + any(rows[-1][3]), size + len(row[2])
            enough = size > (_SAMPLE_CHARACTERS if filled >= _FEWEST_ROWS else 1 << 24)
            if filled >= _SAMPLE_ROWS or (enough and filled > 1):
                break
    except QuoteError:
        if not filled:
            raise
    # Some rows may end with separators to spare.
    width = max((_filled_width(row[3]) for row in rows), default=0)
    return [(*row[:3], row[3][: max(width, 2)]) for row in rows]


def _filled_width(row: Sequence[str]) -> int:
    return next((at for at in range(len(row), 0, -1) if row[at - 1]), 0)


def _usual_count(rows: Sequence[Record]) -> int:
    """The commonest number of cells in a row; of equally common ones, the largest."""
    counts = Counter(len(row[3]) for row in rows if any(row[3]))
    return max(counts, key=lambda count: (counts[count], count), default=0)


def _separated(file: Text, quoted: bool) -> tuple[Delimited, list[Record]]:
    """The separator that gives the most rows the same number of cells, and the first rows."""
    usual = "\t" if files.suffix(file.name) in (".tsv", ".tab") else ","
    hint = _EXCEL_HINT.fullmatch(next(file.lines(), (1, 0, ""))[2])
    best, most = None, 0
    for separator in hint[1] if hint else _SEPARATORS:
        splitter = Delimited(file.name, separator, quoted or separator != "\t")
        with suppress(QuoteError):
            rows = _sample(file, splitter)
            count = _usual_count(rows)
            fitting = sum(len(row[3]) == count for row in rows)
            # Commas inside the one column of a TSV file, say, must not pass for a table.
            trusted = separator == usual or hint
            if count > 1 and fitting > most and (trusted or _is_table(rows, count)):
                best, most = (splitter, rows), fitting
    splitter = Delimited(file.name, usual, quoted or usual != "\t")
    return best or (splitter, _sample(file, splitter))


def _is_table(rows: Sequence[Record], count: int) -> bool:
    """Whether nearly every row has `count` cells, and no lone column name stands above them."""
    filled = [row[3] for row in rows if any(row[3])]
    first = next(at for at, row in enumerate(filled) if len(row) == count)
    named = any(len(row) == 1 and naming.is_familiar(row[0]) for row in filled[:first])
    named = named and not _is_familiar(filled[first])
    odd = sum(len(row) != count for row in filled[first:])
    return not named and odd <= max(1, len(filled) // 10)


def _decimal_mark(body: Sequence[Sequence[str]], separator: str) -> str:
    sample = [cell for row in body for cell in row[:64]]
    points, commas = (
        sum(mark in cell and cells.NUMBER[mark].fullmatch(cell) is not None for cell in sample)
        for mark in ".,"
    )
    # In a file separated by commas, "1,234" is more likely to be over a thousand.
    grouped = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in sample if "," in cell)
    if commas == points:
        return "," if separator == ";" else "."
    return "," if commas > points and (separator == ";" or not grouped) else "."


def _is_number(cell: str, point: str) -> bool:
    return cells.NUMBER[point].fullmatch(cell) is not None or cells.is_list(cell)


def _mostly_numbers(column: Sequence[str], point: str) -> bool:
    found = [_is_number(cell, point) for cell in column[-8:] if not cells.is_missing(cell)]
    return 2 * sum(found) > len(found)


def _is_header(row: Sequence[str], numeric: Sequence[int], point: str) -> bool:
    """Whether a row names the columns. pandas names them 0, 1, 2 and so on."""
    values = [row[at] for at in numeric if at < len(row) and not cells.is_missing(row[at])]
    numbers = [cell for cell in values if _is_number(cell, point)]
    if not numeric or (not numbers and (values or _is_familiar(row))):
        return True
    # It leaves its index unnamed, beside columns of text or the one column of a Series.
    if any(row) and not row[0] and (list(numeric) == [0] or list(row[1:]) == ["0"]):
        return True
    runs = ([str(n + first) for n in range(len(numbers))] for first in (0, 1))
    counting = any(run in (numbers, numbers[::-1]) for run in runs)
    return (counting and len(numbers) > 1) or 2 * len(numbers) < len(values)


def _first_row(
    rows: Sequence[list[str]], used: Sequence[int], numeric: Sequence[int], point: str
) -> int:
    """The position of the header, or else of the first record, below any title and notes."""

    def is_record(row: Sequence[str]) -> bool:
        filled = sum(map(bool, row)) > min(2, len(used) - 1)
        return filled and not _is_header(row, numeric, point)

    def is_full(row: Sequence[str]) -> bool:
        # pandas leaves its index unnamed; a record may have gaps anywhere.
        named = len(row) > used[-1] and 4 * sum(bool(row[at]) or not at for at in used)
        return any(row) and bool(named) and (named > 3 * len(used) or is_record(row))

    def names_numbers(row: Sequence[str]) -> bool:
        return bool(numeric) and not any(
            _is_number(row[at], point) or cells.is_missing(row[at]) for at in numeric
        )

    full = [at for at, row in enumerate(rows) if is_full(row)]
    if not full:
        return next(at for at, row in enumerate(rows) if any(row))
    if _is_familiar(rows[first := full[0]]):
        return first
    # Notes above a narrow table can fill their rows. Two signs that a later row is the header
    # are needed to pass over them, and one column of plain numbers is too weak a sign.
    vectors = len(numeric) > 1 or any(
        cells.is_list(rows[-1][at]) for at in numeric if rows[-1][at:]
    )
    for at in full[1:_FEWEST_ROWS]:
        named, familiar = names_numbers(rows[at]), _is_familiar(rows[at])
        gap = not any(rows[at - 1])
        if (named and (familiar or (gap and vectors))) or (gap and familiar and not numeric):
            return at
    # Just above, a header may have gaps or end early. Passing over it would lose a record.
    above = rows[first - 1] if first else []
    whole = len(above) > used[-1] and 2 * sum(map(bool, above)) >= max(4, len(used))
    header_above = whole or (_is_familiar(above) and not numeric)
    settled = bool(numeric) and _is_header(rows[first], numeric, point)
    return first - 1 if header_above and not settled else first


def _first_record(rows: Sequence[Record], at: int, names: Sequence[str]) -> int:
    """Where a table with no header starts, given its first filled row: null records may lead."""

    def is_like(one: str, other: str) -> bool:
        return len(one) == len(other) or re.sub(r"\d+", "0", one) == re.sub(r"\d+", "0", other)

    for above in reversed(range(at)):
        if not any(row := rows[above][3]):
            continue
        bare = names[0] == "id" and len(row) >= len(names) and not any(row[1:])
        if not (bare and is_like(row[0], rows[at][3][0])):
            return at
        at = above
    return int(_EXCEL_HINT.fullmatch(rows[0][2]) is not None)


def _is_familiar(row: Sequence[str]) -> bool:
    return any(map(naming.is_familiar, row))


def _names(header: Sequence[str], used: Sequence[int]) -> tuple[str, ...]:
    """The columns' names: `column_N` for an unnamed one in use, and `NAME.1` for a repeat."""
    names: list[str] = []
    seen: Counter[str] = Counter()
    for at, cell in enumerate(header):
        name = cell.strip().removeprefix("# ") or (naming.unnamed(at) if at in used else "")
        names.append(f"{name}.{seen[name]}" if name and seen[name] else name)
        seen[name] += 1
    while names and not names[-1]:
        names.pop()
    return tuple(names)


def _invented(columns: Sequence[Sequence[str]], point: str, path: str) -> tuple[str, ...]:
    """Names for a table with no header, whose first column is the id if it is unlike the rest."""
    numeric = [_mostly_numbers(column, point) for column in columns]
    names = [str(at) if is_numeric else naming.unnamed(at) for at, is_numeric in enumerate(numeric)]
    if len(columns) > 1 and (not numeric[0] or _numbers_rows(columns, path)):
        names[0] = "id"
    return tuple(names)


def _numbers_rows(columns: Sequence[Sequence[str]], path: str) -> bool:
    """Whether a first column of numbers holds ids, and not the first value of each vector."""
    first = columns[0]
    if not all(cell.isdecimal() and len(cell) < _LONGEST_NUMBER for cell in first):
        return False
    if cells.is_list(columns[1][0]) or any(cell[0] == "0" and cell[1:] for cell in first):
        return True
    several = len(first) >= _FEWEST_IDS
    if any(all(cell.lstrip("-").isdecimal() for cell in column) for column in columns[1:]):
        steps = {int(after) - int(one) for one, after in pairwise(first)}
        rising = len(first) >= _FEWEST_RISING and min(steps) > 0
        # Beside quantised values, which fit a byte.
        others = (cell.lstrip("-") for column in columns[1:] for cell in column)
        larger = min(map(int, first)) > 255 and all(len(cell) < 4 for cell in others)
        return several and (steps == {1} or rising or larger)
    if several and len(set(first)) in (1, len(first)):
        return len(set(first)) > 1
    raise InputError(
        f"{path} has no header, and its first column could be ids or values: "
        "add a header, such as id,dim_0,dim_1"
    )


FORMAT = TextFormat(open_records, partial(open_records, quoted=False))
