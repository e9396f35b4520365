"""Warnings of what the names of a folder's files suggest: several splits, or another order."""

import re
from collections.abc import Sequence
from itertools import pairwise

from daskdedup.formats import files

_WORD = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev|eval)(?![a-z])")
# As the Hub names a split's shards.
_ON_HUB = re.compile(r"[\w.]+-[0-9]{5}-of-[0-9]{5}(?:-[0-9a-f]+)?\.\w+")


def split_warnings(given: Sequence[str], paths: Sequence[str]) -> list[str]:
    """A warning if the `given` folders and globs gave files that look like several splits."""
    named = set(given)
    paths = [path for path in paths if path not in named]
    found = dict(zip(map(_split, files.below_top(paths)), paths, strict=True))
    found.pop(None, None)
    if len(found) < 2:
        return []
    one, other, *_ = sorted(found.values())
    return [
        f"{one} and {other} look like different splits, and were read as one set, so a row of "
        "one can remove a row of the other: to keep them apart, name one and give the other to "
        "--against"
    ]


def _split(name: str) -> str | None:
    """The Hub's other names count as one, since they may as well be languages or sources."""
    if word := _WORD.search(name.lower()):
        return word[1]
    return "other" if _ON_HUB.fullmatch(name.rpartition("/")[2]) else None


def order_warnings(given: Sequence[str], paths: Sequence[str]) -> list[str]:
    """A warning if the `given` folders and globs gave files in another order than other tools'."""
    named, suffixes = set(given), sorted({files.suffix(path) for path in paths})
    starts = [re.split(r"[*?\[]", path)[0] for path in named.difference(paths)]

    def finder(path: str) -> str:
        return max((start for start in starts if path.startswith(start)), key=len, default="")

    for suffix in suffixes:
        found = [path for path in paths if path not in named and files.suffix(path) == suffix]
        for one, other in pairwise(found):
            natural = one > other and files.natural(one) < files.natural(other)
            if natural and finder(one) == finder(other):
                return [
                    f"{one} was read before {other}, and pandas, pyarrow and datasets read them "
                    "the other way round, so their row numbers are not the run's: match rows by a "
                    "column of ids, or give both tools the same list of files"
                ]
    return []
