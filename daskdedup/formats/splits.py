"""Telling a dataset's splits, such as train and test, by the names of its files."""

import re
from collections.abc import Sequence

from daskdedup.errors import InputError
from daskdedup.formats import files

# As the Hub names a split's shards, and as `datasets` names a split in its cache.
_ON_HUB = re.compile(r"([\w.]+)-[0-9]{5}-of-[0-9]{5}(?:-[0-9a-f]+)?\.\w+")
_IN_CACHE = re.compile(r".+?-([\w.]+)(?:(?:-[0-9]{5}){1,2}-of-[0-9N]{5})?\.arrow")
_WORD = re.compile(r"(?<![a-z])(train|test|validation|valid|val|dev|eval)(?![a-z])")


def require_one_split(paths: Sequence[str], cached: set[str]) -> None:
    """Refuse a folder that has the shards of several splits. `cached` are those of `datasets`."""
    folders: dict[str, dict[str, None]] = {}
    for path in paths:
        folder, _, name = path.rpartition("/")
        if match := (_IN_CACHE if folder in cached else _ON_HUB).fullmatch(name):
            folders.setdefault(folder, {})[match[1]] = None
    for folder, names in folders.items():
        # Shards may as well be named for their language or their source.
        words = {word and word[1] for word in map(_WORD.search, names)}
        if len(words) > 1:
            example = "*-" * (folder in cached) + ("train" if "train" in names else min(names))
            raise InputError(
                f"{folder} has the splits {list(names)}: name one or more, as in "
                f"'{folder}/{example}*'"
            )


def split_warnings(paths: Sequence[str]) -> list[str]:
    """A warning if files that a folder or a glob gave look like several splits."""
    words = (_WORD.search(name.lower()) for name in files.below_top(paths))
    found = {word[1]: path for word, path in zip(words, paths, strict=True) if word}
    if len(found) < 2:
        return []
    one, other, *_ = sorted(found.values())
    return [
        f"{one} and {other} look like different splits, and were read as one set, so a row of "
        "one can remove a row of the other: to keep them apart, name one and give the other to "
        "--against"
    ]
