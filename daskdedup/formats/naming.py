"""Which columns hold the vectors and the ids."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from daskdedup.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors", "emb", "embs")
# In order of trust: a name counts only if no column has one from an earlier group.
_ID_NAMES = (
    ("id",),
    ("ids", "key", "keys", "uid", "uuid", "_id", "__key__", "_curator_dedup_id"),
    ("doc_id", "document_id", "sample_id", "example_id", "item_id", "row_id", "image_id"),
    ("image_path",),
)
_FAMILIAR = frozenset((*VECTOR_NAMES, "text", *(name for group in _ID_NAMES for name in group)))
_NUMBERED = re.compile(r"(.*?)[ _.\-\[(]*([0-9]{1,6})[\])]?")
_UNNAMED = re.compile(r"column_[0-9]+|unnamed: [0-9]+|__index_level_[0-9]+__")
_MOST_SHOWN = 24


class NoVectorsError(InputError):
    """A file that may be sound, but holds nothing like vectors."""


def folded(name: str) -> str:
    return name.strip().casefold()


def unnamed(position: int) -> str:
    return f"column_{position + 1}"


def is_familiar(name: str) -> bool:
    return folded(name) in _FAMILIAR


def shown(names: Sequence[str]) -> str:
    """Names for a message, the middle of a long list left out."""
    quoted = [repr(name[:80]) for name in names]
    if len(quoted) > _MOST_SHOWN:
        quoted[_MOST_SHOWN - 8 : -8] = [f"... {len(quoted) - _MOST_SHOWN:,} more ..."]
    return f"[{', '.join(quoted)}]"


def find_column(names: Sequence[str], wanted: str, file: str) -> str:
    """The column named `wanted`, in any case if only one is."""
    matches = [name for name in names if name == wanted]
    matches = matches or [name for name in names if folded(name) == folded(wanted)]
    if len(matches) != 1:
        problem = "more than one column" if matches else "no column"
        raise InputError(f'{file} has {problem} "{wanted}"; its columns are {shown(names)}')
    return matches[0]


def id_column(names: Sequence[str], file: str) -> str | None:
    """The one clear column of ids; None if there is no candidate."""
    for group in _ID_NAMES:
        found = [name for name in names if folded(name).replace(" ", "_") in group]
        if len(found) == 1 or "id" in found:
            return "id" if "id" in found else found[0]
        if found:
            raise InputError(
                f"{file} has no one clear column of ids, since {shown(found)} could each be it: "
                f"choose with ids= (--ids) from {shown(names)}"
            )
    return None


def one_of(candidates: Sequence[str], names: Sequence[str], file: str, what: str) -> str:
    """The only candidate for the vectors, or the only one with a usual name."""
    for found in (candidates, [name for name in candidates if folded(name) in VECTOR_NAMES]):
        if len(found) == 1:
            return found[0]
    if candidates:
        raise InputError(
            f"{file} has no one clear {what} of vectors: "
            f"choose with vectors= (--vectors) from {shown(names)}"
        )
    hint = "; to embed text, name its column with --text" if what == "column" else ""
    raise NoVectorsError(f"{file} has no {what} of vectors among {shown(names)}{hint}")


def vector_columns(
    schema: "pa.Schema", wanted: str | None, file: str, loose: bool = False
) -> tuple[str, ...]:
    """One column of lists, or a column for each dimension.

    `wanted` is a name, the stem of numbered names, or names between commas. `loose` is for text,
    where one bad cell makes a whole column look like strings.
    """
    from daskdedup.formats.arrow import is_number, is_text, is_vector, is_void, value_type

    types = dict(zip(schema.names, schema.types, strict=True))
    numbers = {name for name, kind in types.items() if is_number(kind)}
    series = _series(schema.names, numbers, loose)
    if wanted is not None:
        if not any(folded(name) == folded(wanted) for name in types):
            if (stem := folded(wanted).rstrip("*").rstrip(" _.-")) in series:
                return series[stem]
            if "," not in wanted:
                raise NoVectorsError(
                    f'{file} has no column "{wanted}"; its columns are {shown(schema.names)}'
                )
            return tuple(find_column(schema.names, name, file) for name in wanted.split(","))
        kind = types[name := find_column(schema.names, wanted, file)]
        if not (is_vector(kind) or (loose and is_text(kind)) or is_void(kind)):
            raise InputError(f'{file}: column "{name}" holds {kind}, not lists of numbers')
        return (name,)
    lists = [name for name, kind in types.items() if is_vector(kind)]
    floats = [name for name in lists if "int" not in str(value_type(types[name]))]
    named = [
        name
        for name, kind in types.items()
        if folded(name) in VECTOR_NAMES
        and (name in lists or (loose and is_text(kind)) or is_void(kind))
    ]
    if named or floats or (lists and not series):
        return (one_of(named or floats or lists, schema.names, file, "column"),)
    if series:
        return series[one_of(list(series), [f"{stem}*" for stem in series], file, "run of columns")]
    # A table of nothing but numbers and an id, such as x, y and z.
    rest = [n for n in types if not is_familiar(n) and not _UNNAMED.fullmatch(folded(n))]
    bare = len(rest) > 1 and numbers.issuperset(rest) and "text" not in map(folded, types)
    if loose and bare and any(str(types[name]) == "double" for name in rest):
        return tuple(rest)
    return (one_of([], schema.names, file, "column"),)


def _series(names: Sequence[str], numbers: set[str], loose: bool) -> dict[str, tuple[str, ...]]:
    """Runs of numeric columns such as `dim_0`, `dim_1`, by stem, each in numerical order."""
    groups: dict[str, list[tuple[int, str]]] = {}
    for name in names:
        if (match := _NUMBERED.fullmatch(folded(name))) and not _UNNAMED.fullmatch(folded(name)):
            groups.setdefault(match[1], []).append((int(match[2]), name))
    found = {}
    for stem, group in groups.items():
        numeric = sum(name in numbers for _, name in group)
        if len(group) > 1 and (2 * numeric >= len(group) if loose else numeric == len(group)):
            found[stem] = tuple(name for _, name in sorted(group))
    return found
