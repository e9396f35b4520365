"""Which columns of a table hold the vectors. Where that is not clear, the user is asked."""

import re
from collections.abc import Mapping, Sequence

import pyarrow as pa

from daskdedup.errors import InputError
from daskdedup.formats import naming
from daskdedup.formats.naming import NoVectorsError, find_column, folded, one_of, shown
from daskdedup.formats.tables import arrow

Types = Mapping[str, pa.DataType]
#: Columns such as `dim_0`, `dim_1` in numerical order, by their stem.
Runs = dict[str, tuple[str, ...]]

_NUMBERED = re.compile(r"(.*?)[ _.\-\[(]*([0-9]{1,6})[\])]?")
_TOKENS = re.compile(r".*(ids|mask|labels|tokens)")
_USUAL_STEMS = ("", "d", "dim", "e", "f", "feat", "feature", "v", "vec", *naming.VECTOR_NAMES)
# Fewer numeric columns than this may as well be scores, such as `top1` and `top5`.
_FEWEST_DIMENSIONS = 8


def vector_columns(
    schema: pa.Schema, wanted: str | None, file: str, loose: bool = False
) -> tuple[str, ...]:
    """One column of lists, or a column for each dimension.

    `wanted` is a name, the stem of numbered names, or names between commas. `loose` is for text,
    where one bad cell makes a whole column look like strings.
    """
    types = dict(zip(schema.names, schema.types, strict=True))
    runs = _runs(types, loose)
    chosen = (
        _found(types, runs, file, loose) if wanted is None else _named(types, runs, wanted, file)
    )
    if len(chosen) > 1:
        # A text file's second `dim_1` is read as `dim_1.1`.
        if repeated := [name for name in chosen if f"{name}.1" in types]:
            raise InputError(f'{file} has more than one column "{repeated[0]}": rename them')
        return chosen
    kind = types[chosen[0]]
    if not (arrow.is_vector(kind) or arrow.is_void(kind) or (loose and arrow.is_text(kind))):
        raise (NoVectorsError if wanted is None else InputError)(
            f'{file}: column "{chosen[0]}" holds {kind}, not lists of numbers; '
            f"its columns are {shown(schema.names)}"
        )
    return chosen


def _named(types: Types, runs: Runs, wanted: str, file: str) -> tuple[str, ...]:
    names = list(types)
    if folded(wanted) in map(folded, names):
        return (find_column(names, wanted, file),)
    if (stem := folded(wanted).rstrip("*").rstrip(" _.-")) in runs:
        return runs[stem]
    if "," not in wanted:
        raise NoVectorsError(f'{file} has no column "{wanted}"; its columns are {shown(names)}')
    return tuple(find_column(names, name, file) for name in wanted.split(","))


def _found(types: Types, runs: Runs, file: str, loose: bool) -> tuple[str, ...]:
    names = list(types)
    lists = [name for name in names if arrow.is_vector(types[name])]
    usual = [n for n in names if folded(n) in naming.VECTOR_NAMES and not arrow.is_number(types[n])]
    if usual:
        return (one_of([name for name in usual if name in lists] or usual, names, file, "column"),)
    lists = [name for name in lists if not _TOKENS.fullmatch(folded(name))]
    likely = [name for name in lists if _holds_embeddings(arrow.value_type(types[name]))]
    long = {stem: run for stem, run in runs.items() if len(run) >= _FEWEST_DIMENSIONS}
    usual_runs = {stem: run for stem, run in runs.items() if stem in _USUAL_STEMS}
    others = [name for name in names if not naming.is_id(name) and not naming.is_unnamed(name)]
    alone = set(others) <= {name for run in runs.values() for name in run}
    # A short run counts only if its name is a usual one, or the table holds nothing else.
    groups: list[tuple[list[str], Runs]] = [
        (likely, long),
        ([], usual_runs),
        (lists, {}),
        ([], runs if alone else {}),
    ]
    for columns, stems in groups:
        candidates = {name: (name,) for name in columns} | {f"{s}*": r for s, r in stems.items()}
        if candidates:
            listed = list(candidates) if stems else names
            return candidates[one_of(list(candidates), listed, file, "column")]
    if loose and _are_coordinates({name: types[name] for name in others}):
        return tuple(others)
    return (one_of([], names, file, "column"),)


def _holds_embeddings(kind: pa.DataType) -> bool:
    return bool(pa.types.is_floating(kind) or kind in (pa.int8(), pa.uint8()))


def _are_coordinates(types: Types) -> bool:
    """Whether numbers are `x`, `y` and `z`, or else many, and none of them a label or a count."""
    floats = sum(map(pa.types.is_floating, types.values()))
    letters = all(len(name) == 1 and arrow.is_number(kind) for name, kind in types.items())
    return len(types) > 1 and floats > 0 if letters else floats == len(types) >= _FEWEST_DIMENSIONS


def _runs(types: Types, loose: bool) -> Runs:
    groups: dict[str, list[tuple[int, str]]] = {}
    for name in types:
        if match := _NUMBERED.fullmatch(folded(name)):
            groups.setdefault(match[1], []).append((int(match[2]), name))
    runs = {stem: tuple(name for _, name in sorted(group)) for stem, group in groups.items()}
    return {stem: run for stem, run in runs.items() if _is_numeric(run, types, loose)}


def _is_numeric(run: Sequence[str], types: Types, loose: bool) -> bool:
    numeric = sum(arrow.is_number(types[name]) for name in run)
    # Columns that had no name may be a table's index, whose type says nothing of the others.
    strict = not loose or naming.is_unnamed(run[0])
    return len(run) > 1 and (numeric == len(run) if strict else 2 * numeric >= len(run))
