"""Texts as hashes of their words, and of runs of words.

A word is a run of letters and digits, in any case and in any Unicode normal form. In a script that
has no spaces each character is a word, and so is an emoji. Spaces and punctuation only separate.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.compiling import compiled

# What a character does. Those from `_SPACE` to `_SIGN` end a word.
_SPACE, _PUNCTUATION, _SIGN, _ALONE, _LETTER, _MARK, _SILENT = range(7)
_KINDS = {"L": _LETTER, "N": _LETTER, "M": _MARK, "P": _PUNCTUATION, "S": _SIGN, "Z": _SPACE}
_KINDS |= {"So": _ALONE, "Cc": _SPACE, "Cf": _SILENT, "C": _ALONE}
# Thai and Lao, Tibetan and Myanmar, Khmer, the Tai scripts, Han and kana with Yi, and more Han.
_UNSPACED = (0xE00, 0x109F), (0x1780, 0x17FF), (0x1950, 0x1AAF), (0x2E80, 0xA4CF), (0xF900, 0xFAFF)
# Beyond this lie only Han characters and private ones, which stand alone.
_TABLE = 0x20000
_ODD = np.uint64(0x9E3779B97F4A7C15)


class Hashed(NamedTuple):
    """Hashes of several texts, end to end. Text `i` has those from `edges[i]` to `edges[i + 1]`."""

    hashes: Array
    edges: Array


@cache
def _characters() -> Array:
    """By code point: its lower case, with what it does in the three bits below that."""
    table = np.empty(_TABLE, np.uint32)
    for code in range(_TABLE):
        category, lower = unicodedata.category(chr(code)), chr(code).casefold()
        kind = _KINDS.get(category, _KINDS[category[0]])
        table[code] = (ord(lower) if len(lower) == 1 else code) << 3 | kind
    for first, last in _UNSPACED:
        part = table[first : last + 1]
        part[part & 7 == _LETTER] -= _LETTER - _ALONE
    for signs, kind in (("#%&*/@\\", _SIGN), ("\u200b", _SPACE), ("\ufe0e\ufe0f", _SILENT)):
        table[list(map(ord, signs))] = [ord(sign) << 3 | kind for sign in signs]
    return table


def words(texts: Sequence[str], fewest: int = 0) -> Hashed:
    """Each text's words.

    In a text with under `fewest` of them, signs count too, so that "C++" is not "C#". If it still
    has none, so does punctuation.

    >>> one = words(["Déjà-vu, Straße!", "DÉJÀ VU STRASSE"])
    >>> one.edges.tolist(), bool((one.hashes[:3] == one.hashes[3:]).all())
    ([0, 3, 6], True)
    """
    encoded = [
        (text if text.isascii() else unicodedata.normalize("NFKD", text).casefold()).encode(
            errors="replace"
        )
        for text in texts
    ]
    data = np.frombuffer(b"".join(encoded), np.uint8)
    ends = np.cumsum(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    hashes, edges = np.empty(len(data) + 1, np.uint64), np.zeros(len(texts) + 1, np.int64)
    _words(data, ends, _characters(), fewest, hashes, edges)
    return Hashed(hashes[: edges[-1]], edges)


@compiled
def _words(data: Array, ends: Array, table: Array, fewest: int, out: Array, edges: Array) -> None:
    for i in range(len(ends)):
        text = data[ends[i - 1] if i else 0 : ends[i]]
        for counted in range(_ALONE, _SPACE, -1):
            count = _split(text, table, counted, out[edges[i] :])
            if count >= (fewest if counted == _ALONE else 1):
                break
        edges[i + 1] = edges[i] + count


@compiled
def _split(text: Array, table: Array, counted: int, out: Array) -> int:
    """Hash the words of UTF-8 text. Kinds from `counted` to `_ALONE` are words by themselves."""
    at, count, word, joins = 0, 0, np.uint64(0), False
    while at < len(text):
        code = np.int64(text[at])
        at += 1
        if code >= 0x80:
            more = 1 + (code >= 0xE0) + (code >= 0xF0)
            code &= 0x3F >> more
            for _ in range(more):
                code = code << 6 | (text[at] & 0x3F)
                at += 1
        entry = np.int64(table[code]) if code < _TABLE else code << 3 | _ALONE
        kind = entry & 7
        if kind == _SILENT:
            continue
        if not ((kind == _LETTER and joins) or kind == _MARK):
            out[count] = word
            count += word != 0
            word, joins = np.uint64(0), kind == _LETTER
        if kind >= counted:
            word = (word + np.uint64(entry)) * _ODD
            word ^= word >> np.uint64(32)
    out[count] = word
    return int(count + (word != 0))


def grams(texts: Hashed, length: int, short: bool = False) -> Hashed:
    """Each text's runs of `length` consecutive words. With `short`, fewer words are one run."""
    counts = np.maximum(np.diff(texts.edges) - length + 1, int(short))
    edges = np.concatenate([[0], np.cumsum(counts)])
    hashes = np.empty(edges[-1], np.uint64)
    _grams(texts.hashes, texts.edges, length, hashes, edges)
    return Hashed(hashes, edges)


@compiled
def _grams(hashes: Array, starts: Array, length: int, out: Array, edges: Array) -> None:
    for i in range(len(edges) - 1):
        own, runs = hashes[starts[i] : starts[i + 1]], out[edges[i] : edges[i + 1]]
        runs[:] = 1
        for offset in range(min(length, len(own))):
            later = own[offset:]
            for at in range(len(runs)):
                run = (runs[at] + later[at]) * _ODD
                runs[at] = run ^ (run >> np.uint64(29))
