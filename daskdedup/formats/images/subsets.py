"""Subset files: one image a line, by its path in the folder or by its file name alone."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from daskdedup.errors import InputError
from daskdedup.formats.images.listing import Listing
from daskdedup.formats.text.decoding import read_lines
from daskdedup.kernels.ids import positions
from daskdedup.paths import absolute

_SHOWN = 10


def read_subset(listing: Listing, path: str | os.PathLike[str]) -> NDArray[np.int64]:
    """The rows that a file names, in its order."""
    path = absolute(path)
    return find_rows(listing, read_lines(path), path, "line")


def find_rows(
    listing: Listing, names: Iterable[tuple[int, str]], source: str, unit: str
) -> NDArray[np.int64]:
    """The row of each numbered name. One error lists those that fit no image, or several."""
    numbered = list(names)
    if not numbered:
        raise InputError(f"{source} names no image: give one name or relative path in each {unit}")
    ids, wanted = listing.ids(), [_as_id(name) for _, name in numbered]
    rows = _positions(wanted, ids)
    missed = np.flatnonzero(rows < 0)
    tidied = [_tidy(wanted[at], listing.root) for at in missed]
    problems = []
    for at, fits in zip(missed, _fits(tidied, ids, listing.root), strict=True):
        if len(fits) == 1:
            rows[at] = fits[0]
            continue
        examples = " and ".join(ids[row].as_py() for row in fits[:2])
        reason = f"fits {len(fits):,} images, such as {examples}" if fits else "is not there"
        problems.append(f"{unit} {numbered[at][0]}: {wanted[at][:200]!r} {reason}")
    if problems:
        more = [f"and {len(problems) - _SHOWN:,} more"] * (len(problems) > _SHOWN)
        raise InputError(
            f"{source}: {len(problems):,} of {len(wanted):,} names are not one image of "
            f"{listing.root}; give paths such as {ids[0].as_py()!r}, or file names that occur once"
            + "".join(f"\n  {problem}" for problem in problems[:_SHOWN] + more)
        )
    return rows


def _as_id(name: str) -> str:
    """A name from `os.listdir` that is not UTF-8, as its id spells it."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _positions(names: Sequence[str], ids: pa.Array) -> NDArray[np.int64]:
    return positions(pa.array(names, pa.large_string()), ids)


def _tidy(name: str, root: str) -> str:
    """A name as people and their tools write it, as a path from `root`."""
    name = name.strip().lstrip("\ufeff")  # Joined files have a byte-order mark each.
    if len(name) > 1 and name[0] == name[-1] == '"':
        name = name[1:-1].replace('""', '"')
    name = posixpath.normpath(name.replace("\\", "/")).removeprefix(f"{root}/")
    return unicodedata.normalize("NFC", name)


def _composed(ids: pa.Array) -> pa.Array:
    """Ids with their accents joined, as editors write them and macOS does not.

    pyarrow 21's `utf8_normalize` does not join them.
    """
    accented = pc.invert(pc.string_is_ascii(ids))
    joined = [unicodedata.normalize("NFC", one) for one in ids.filter(accented).to_pylist()]
    return pc.replace_with_mask(ids, accented, pa.array(joined, ids.type))


def _fits(names: Sequence[str], ids: pa.Array, root: str) -> list[list[int]]:
    """The rows that each tidied name may mean."""
    if not names:
        return []
    ids = _composed(ids)
    paths = _positions(names, ids)
    shorter = _positions([name.removeprefix(f"{os.path.basename(root)}/") for name in names], ids)
    paths = np.where(paths < 0, shorter, paths)
    files = pc.replace_substring_regex(ids, "(?s)^.*/", "")
    rows = np.flatnonzero(pc.is_in(files, value_set=pa.array(names, pa.large_string())))
    by_file = defaultdict(list)
    for row, file in zip(rows.tolist(), files.take(rows).to_pylist(), strict=True):
        by_file[file].append(row)
    for file, fits in by_file.items():
        if len(fits) > 1:  # As in ImageNet, a file's name may start with its class.
            classes = (ids[row].as_py().partition("/")[0] for row in fits)
            own = [row for row, c in zip(fits, classes, strict=True) if file.startswith(f"{c}_")]
            by_file[file] = own if len(own) == 1 else fits
    pairs = zip(paths.tolist(), names, strict=True)
    return [[row] if row >= 0 else by_file.get(name, []) for row, name in pairs]
