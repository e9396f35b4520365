"""Telling a dataset's splits, such as train and test, by the names of its files."""

import re
from collections.abc import Sequence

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
