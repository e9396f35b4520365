"""The most that one JSON record may hold. A few kB can be decompressed to fill any memory."""

from typing import NamedTuple

import numpy as np

from daskdedup.errors import InputError

#: Values at any depth that are not lists or objects, and those that are. An empty one is both.
MOST_VALUES, MOST_CONTAINERS = 1 << 22, 1 << 20
#: Lists and objects inside each other. Python's own JSON recurses, and gives up near 1,000.
DEEPEST = 512
#: A value and its comma take two characters, so a shorter text cannot hold too many.
SURELY_FEW = 2 * MOST_VALUES

_STEP = 1 << 20
_SQUARED = bytes.maketrans(b"{}", b"[]")
_OTHERS = bytes(set(range(128)).difference(b'"[]{},'))


class Size(NamedTuple):
    values: int
    containers: int
    depth: int


def require_modest(text: str, name: str, line: int) -> None:
    """Refuse the record with which `text` starts, if it is too large or too deep to parse."""
    if len(text) <= DEEPEST or (len(text) <= SURELY_FEW and not _has_many_brackets(text)):
        return
    size = measure(text)
    if size.depth > DEEPEST:
        excess = f"lists or objects nested over {DEEPEST} deep"
    elif size.containers > MOST_CONTAINERS:
        excess = f"over {MOST_CONTAINERS:,} lists and objects"
    elif size.values > MOST_VALUES:
        excess = f"over {MOST_VALUES:,} values"
    else:
        return
    raise InputError(f"{name}: line {line} has a record with {excess}: reduce it, or delete it")


def _has_many_brackets(text: str) -> bool:
    # `find` passes over a line of numbers many times faster than `count`.
    found = 0
    for bracket in "[{":
        at = -1
        while (at := text.find(bracket, at + 1)) >= 0:
            if (found := found + 1) > DEEPEST:
                return True
    return False


def measure(text: str) -> Size:
    """The size of a text's first list or object, counted until its values prove to be too many.

    >>> measure('{"a": [1, [2, 3]], "b": "[[,,"} [4, 5]')
    Size(values=4, containers=3, depth=3)
    """
    bare = text.replace("\\\\", "").replace('\\"', "") if "\\" in text else text
    values, containers, deepest, depth, quoted = 1, 0, 0, 0, False
    for start in range(0, len(bare), _STEP):
        piece = bare[start : start + _STEP].encode("ascii", "ignore").translate(_SQUARED, _OTHERS)
        marks = np.frombuffer(piece, np.uint8)
        if quoted or b'"' in piece:
            marks = marks[np.logical_xor.accumulate(marks == ord('"')) == quoted]
            quoted ^= bool(piece.count(b'"') % 2)
        brackets = np.flatnonzero(marks >= ord("["))
        opening = marks[brackets] == ord("[")
        depths = depth + np.cumsum(2 * opening.view(np.int8) - 1, dtype=np.int32)
        if len(ends := np.flatnonzero(depths <= 0)):
            marks, opening, depths = (
                marks[: brackets[ends[0]]],
                opening[: ends[0]],
                depths[: ends[0]],
            )
        values += int(np.count_nonzero(marks == ord(",")))
        containers += int(np.count_nonzero(opening))
        deepest = int(depths.max(initial=deepest))
        if len(ends) or values > MOST_VALUES:
            break
        depth = int(depths[-1]) if len(depths) else depth
    return Size(values, containers, deepest)
