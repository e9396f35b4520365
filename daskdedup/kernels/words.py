"""Texts as hashes of their words, and of runs of words.

A word is a run of letters and digits, in any case and in any Unicode normal form. In a script that
has no spaces each character is a word, and so is an emoji. Spaces and punctuation only separate.
"""

import unicodedata
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from daskdedup.kernels.arrays import Array
from daskdedup.kernels.compiling import compiled

# What a character does. Those from `_SPACE` to `_SIGN` end a word.
_SPACE, _PUNCTUATION, _SIGN, _ALONE, _LETTER, _MARK, _SILENT = range(7)
_KINDS = {"L": _LETTER, "N": _LETTER, "M": _MARK, "P": _PUNCTUATION, "S": _SIGN, "Z": _SPACE}
_KINDS |= {"So": _ALONE, "Cc": _SPACE, "Cf": _SILENT, "C": _ALONE}
_EXCEPTIONS = {"#%&*/@\\": _SIGN, "\u200b": _SPACE, "\ufe0e\ufe0f": _SILENT}
# Thai and Lao, Tibetan and Myanmar, Khmer, the Tai scripts, Han and kana with Yi, and more Han.
_UNSPACED = (0xE00, 0x109F), (0x1780, 0x17FF), (0x1950, 0x1AAF), (0x2E80, 0xA4CF), (0xF900, 0xFAFF)
# Beyond this lie only Han characters and private ones, which stand alone.
_TABLE = 0x20000
# One character of three bytes stands for eighteen.
_MOST_WORDS_A_BYTE = 6
_ODD, _OTHER_ODD = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xBF58476D1CE4E5B9)

#: Strings, or an Arrow array of them or of their UTF-8. A null is an empty text.
Texts: TypeAlias = Sequence[str] | pa.Array


class Hashed(NamedTuple):
    """Hashes of several texts, end to end. Text `i` has those from `edges[i]` to `edges[i + 1]`."""

    hashes: Array
    edges: Array


@cache
def _characters() -> tuple[Array, Array]:
    """The plain lower-case characters that each code point stands for, and where its own start.

    Each has what it does in its lowest three bits.
    """
    spaced = np.zeros((_TABLE, 2), "<u4")
    spaced[:, 0] = np.arange(_TABLE)
    spaced[0, 0] = spaced[0xD800:0xE000, 0] = ord(" ")
    plain = unicodedata.normalize("NFKD", spaced.tobytes().decode("utf-32-le")).casefold()
    codes = np.frombuffer(plain.encode("utf-32-le"), "<u4")
    starts = np.append(0, np.flatnonzero(codes == 0) - np.arange(_TABLE))
    codes, categories = codes[codes > 0], list(map(unicodedata.category, plain.replace("\0", "")))
    known = {name: _KINDS.get(name, _KINDS[name[0]]) for name in set(categories)}
    kinds = np.fromiter(map(known.__getitem__, categories), np.uint32, len(codes))
    for first, last in (*_UNSPACED, (_TABLE, 0x10FFFF)):
        kinds[(first <= codes) & (codes <= last) & (kinds == _LETTER)] = _ALONE
    for characters, kind in _EXCEPTIONS.items():
        kinds[np.isin(codes, list(map(ord, characters)))] = kind
    return codes << 3 | kinds, starts.astype(np.uint32)


def words(texts: Texts, fewest: int = 0) -> Hashed:
    """Each text's words.

    In a text with under `fewest` of them, signs count too, so that "C++" is not "C#". If it still
    has none, so does punctuation.

    >>> one = words(["Déjà-vu, Straße!", "DÉJÀ VU STRASSE"])
    >>> one.edges.tolist(), bool((one.hashes[:3] == one.hashes[3:]).all())
    ([0, 3, 6], True)
    """
    texts = texts if isinstance(texts, pa.Array) else pa.array(texts, pa.large_string())
    texts = texts.cast(pa.large_binary()).fill_null(b"")
    ends = np.frombuffer(texts.buffers()[1] or bytes(8), np.int64)[texts.offset :][: len(texts) + 1]
    data = np.frombuffer(texts.buffers()[2] or b"", np.uint8)
    # One kernel serves all buffers if none is writable.
    data.flags.writeable = ends.flags.writeable = False
    hashes = np.empty((ends[-1] - ends[0]) * _MOST_WORDS_A_BYTE + 1, np.uint64)
    edges = np.zeros(len(texts) + 1, np.int64)
    _words(data, ends, *_characters(), fewest, hashes, edges)
    return Hashed(hashes[: edges[-1]], edges)


@compiled
def _words(
    data: Array, ends: Array, table: Array, starts: Array, fewest: int, out: Array, edges: Array
) -> None:
    for i in range(len(ends) - 1):
        for counted in range(_ALONE, _SPACE, -1):
            count = _split(data[ends[i] : ends[i + 1]], table, starts, counted, out[edges[i] :])
            if count >= (fewest if counted == _ALONE else 1):
                break
        edges[i + 1] = edges[i] + count


@compiled
def _split(text: Array, table: Array, starts: Array, counted: int, out: Array) -> int:
    """Hash the words of UTF-8 text. Kinds from `counted` to `_ALONE` are words by themselves."""
    whole, one = np.uint64, np.uint64(1)
    # `joins` is all ones while a letter would go on with the word.
    at, count, word, joins = whole(0), whole(0), whole(0), whole(0)
    size, simple = whole(len(text)), 0x80 if counted == _ALONE else 0
    while at < size:
        code = whole(text[at])
        at += one
        if code < simple:
            # ASCII, with no branch to mispredict at the end of each word.
            entry = whole(table[code])
            letter = whole(0) - whole(entry & whole(7) == _LETTER)
            out[count], joins = word, joins & letter
            count += whole(word & ~joins != 0)
            word, joins = (word & joins) * _ODD + (entry & letter), letter
            continue
        if code >= 0x80:
            more = 1 + (code >= 0xE0) + (code >= 0xF0)
            code &= whole(0x3F >> more)
            for _ in range(min(more, np.int64(size - at))):
                code = code << whole(6) | whole(text[at] & 0x3F)
                at += one
        known = code < _TABLE
        for k in range(starts[code] if known else 0, starts[code + one] if known else 1):
            entry = whole(table[k]) if known else code << whole(3) | whole(_ALONE)
            kind = np.int64(entry & whole(7))
            if kind == _SILENT:
                continue
            if not ((kind == _LETTER and joins) or kind == _MARK):
                out[count] = word
                count += whole(word != 0)
                word, joins = whole(0), whole(0) - whole(kind == _LETTER)
            if kind >= counted:
                word = word * _ODD + entry
    out[count] = word
    return int(np.int64(count) + (word != 0))


def grams(texts: Hashed, length: int, short: bool = False) -> Hashed:
    """Each text's runs of `length` consecutive words. With `short`, fewer words are one run."""
    counts = np.maximum(np.diff(texts.edges) - length + 1, int(short))
    edges = np.concatenate([[0], np.cumsum(counts)])
    hashes, oldest = np.empty(edges[-1], np.uint64), np.uint64(pow(int(_ODD), length, 1 << 64))
    _grams(_mixed(texts.hashes), texts.edges, length, oldest, hashes, edges)
    return Hashed(_mixed(hashes), edges)


@compiled
def _mixed(values: Array) -> Array:
    out = np.empty(len(values), np.uint64)
    for at in range(len(values)):
        value = (values[at] ^ (values[at] >> np.uint64(32))) * _OTHER_ODD
        out[at] = value ^ (value >> np.uint64(29))
    return out


@compiled
def _grams(
    hashes: Array, starts: Array, length: int, oldest: np.uint64, out: Array, edges: Array
) -> None:
    """A run is a polynomial in its words, from which the next follows in one step."""
    for i in range(len(edges) - 1):
        own, runs, run = hashes[starts[i] : starts[i + 1]], out[edges[i] : edges[i + 1]], _ODD
        start = run * oldest
        for word in own[:length]:
            run = run * _ODD + word
        for at in range(len(runs)):
            runs[at] = run
            if at + length < len(own):
                run = (run - start) * _ODD + own[at + length] - own[at] * oldest + start
