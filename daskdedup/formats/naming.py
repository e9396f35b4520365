"""The names of columns: matching them, and those that are usual for vectors and ids."""

import re
from collections.abc import Sequence

from daskdedup.errors import InputError

VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors", "emb", "embs")
#: What pandas calls the column for a level of an index with no name.
INDEX_COLUMN = "__index_level_{}__"
# In order of trust: a name counts only if no column has one from an earlier group.
_ID_NAMES = (
    ("id",),
    ("ids", "key", "keys", "uid", "uuid", "_id", "__key__", "_curator_dedup_id"),
    ("doc_id", "document_id", "sample_id", "example_id", "item_id", "row_id", "image_id"),
    ("image_path",),
)
_FAMILIAR = frozenset((*VECTOR_NAMES, "text", *(name for group in _ID_NAMES for name in group)))
_UNNAMED = re.compile(r"column_[0-9]+|unnamed: [0-9]+|__index_level_[0-9]+__")
_MOST_SHOWN = 24


class NoVectorsError(InputError):
    """A file that may be sound, but holds nothing like vectors."""


class NoColumnError(NoVectorsError):
    """A file that lacks a column that was named."""


def folded(name: str) -> str:
    return name.strip().casefold()


def unnamed(position: int) -> str:
    return f"column_{position + 1}"


def is_unnamed(name: str) -> bool:
    """Whether we, pandas or Polars gave this name to a column that had none."""
    return _UNNAMED.fullmatch(folded(name)) is not None


def is_id(name: str) -> bool:
    return any(folded(name).replace(" ", "_") in group for group in _ID_NAMES)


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
        error = InputError if matches else NoColumnError
        raise error(f'{file} has {problem} "{wanted}"; its columns are {shown(names)}')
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
