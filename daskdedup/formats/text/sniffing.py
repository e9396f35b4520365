"""Telling a text file's format from its first characters, where its name does not say."""

import re

from daskdedup.formats import naming
from daskdedup.formats.text.decoding import examine

_JSON = re.compile(r'\{\s*["}]|\[\s*[{\[]')
# A column's name or a number. In prose a space follows the comma.
_CELL = r'(?:"[^"]{0,64}"|[\w.#+-][\w.#+:/ -]{0,63}|)'
_ROW = re.compile(rf"{_CELL}([,;|\t]){_CELL}(?:\1{_CELL})*|sep=.")


def sniff(path: str) -> str | None:
    """The suffix that the file should have; None if it is not text."""
    start = examine(path).start().lstrip()
    if "\0" in start:
        return None
    if _JSON.match(start):
        return ".jsonl"
    # Characters outside ASCII are not decoded yet, and count as letters.
    first = re.split(r"[\r\n]", start, maxsplit=1)[0].replace("\ufffd", "x")
    names = [cell.strip() for cell in re.split(r"[,;|\t]", first)]
    headed = any(map(naming.is_familiar, names)) and all(map(str.isidentifier, names))
    return ".csv" if headed or _ROW.fullmatch(first) else ".txt"
