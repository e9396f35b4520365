"""Two texts with their differing words marked."""

import re
from difflib import SequenceMatcher
from itertools import groupby

#: A text in runs, each marked or not.
Runs = list[tuple[str, bool]]

# Chinese and Japanese put no spaces between words, so each of their characters counts as one.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORDS = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_ELLIPSIS = "\u2026"


def marked(left: str, right: str, room: int) -> tuple[Runs, Runs]:
    """About `room` characters of each text, from just before they first differ.

    >>> marked("Open a big file.", "Open the file.", 80)[0]
    [('Open ', False), ('a big', True), (' file.', False)]
    """
    shared = next((at for at, (a, b) in enumerate(zip(left, right, strict=False)) if a != b), None)
    shared = min(len(left), len(right)) * (left != right) if shared is None else shared
    start = 0
    if shared > room // 2 and max(len(left), len(right)) > room:
        start = shared - room // 4
        start = left.find(" ", start, shared) + 1 or start
    # Compared beyond what is shown, or words that one text has later would seem to be missing.
    texts = [text[start : start + 2 * room] for text in (left, right)]
    words = [list(_WORDS.finditer(text)) for text in texts]
    marks = [[False] * len(text) for text in texts]
    ours, theirs = ([word[0] for word in side] for side in words)
    matcher = SequenceMatcher(None, ours, theirs, autojunk=False)
    for tag, *bounds in matcher.get_opcodes():
        for side, (first, last) in enumerate((bounds[:2], bounds[2:])):
            if tag != "equal" and first < last:
                low, high = words[side][first].start(), words[side][last - 1].end()
                marks[side][low:high] = [True] * (high - low)
    return _runs(texts[0], marks[0], room, start), _runs(texts[1], marks[1], room, start)


def _runs(text: str, marks: list[bool], room: int, start: int) -> Runs:
    runs, at = [(f"{_ELLIPSIS} ", False)] * bool(start), 0
    for mark, same in groupby(marks[:room]):
        size = len(list(same))
        runs.append((text[at : at + size], mark))
        at += size
    return runs + [(f" {_ELLIPSIS}", False)] * (len(text) > room)
