"""Real text from Debian 12's packages. Each set is built once, and cached beside those of corpora.

Nothing here looks at what any method removes: fixed rules and seeds choose every text.
"""

import gzip
import io
import random
import re
import struct
import subprocess
import tarfile
import tempfile
import unicodedata
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import corpora
import jaccard
import orjson

MANUAL = r"/man\d/.*\.gz$"
DICTIONARY = r"\.dict\.dz$"
# Each package, and the files in it that are read. No document is taken in two formats.
PACKAGES = {
    "dict-foldoc": DICTIONARY,
    "dict-gcide": DICTIONARY,
    "dict-wn": DICTIONARY,
    "erlang-manpages": MANUAL,
    "fortunes": r"/fortunes/[a-z-]+$",
    "freebsd-manpages": MANUAL,
    "glibc-source": r"\.[ch]$|\.po$|/ChangeLog[^/]*$",
    "golang-1.19-src": r"\.go$",
    "libboost1.74-dev": r"\.[hi]pp$",
    "libpython3.11-testsuite": r"\.py$",
    "libssl-doc": MANUAL,
    "linux-doc-6.1": r"\.rst\.txt$",
    "manpages": MANUAL,
    "manpages-de": MANUAL,
    "manpages-dev": MANUAL,
    "manpages-es": MANUAL,
    "manpages-fr": MANUAL,
    "manpages-pl": MANUAL,
    "manpages-ru": MANUAL,
    "openjdk-17-source": r"\.java$",
    "perl-doc": r"\.pod$",
    "python3.11-doc": r"\.rst\.txt$",
    "rust-src": r"\.(rs|md)$",
    "tcl8.6-doc": MANUAL,
}
WITH_HEADERS = (
    "freebsd-manpages",
    "golang-1.19-src",
    "libboost1.74-dev",
    "libssl-doc",
    "openjdk-17-source",
)
WITH_QUESTIONS = "fortunes", "perl-doc", "python3.11-doc"
# LibreOffice's language codes, by the first word of their letters' Unicode names. Those with the
# fewest translations come first, since no message is used twice.
SCRIPTS = {
    "GEORGIAN": "ka",
    "DEVANAGARI": "hi",
    "BENGALI": "bn",
    "TELUGU": "te",
    "GUJARATI": "gu",
    "KHMER": "km",
    "TAMIL": "ta",
    "THAI": "th",
    "ARABIC": "ar",
    "ETHIOPIC": "am",
    "HANGUL": "ko",
    "CJK": "zh-cn",
}
# A passage ends at its first blank line past 400 characters, or else its first line end past 800.
PASSAGE = re.compile(r".{400,800}?\n\n|.{800,2000}?\n|.{1,2000}", re.DOTALL)
LONG = range(4000, 20_001)  # Characters. The default model reads about the first thousand.
NEIGHBOURS = 20


def passages(rows: int) -> Path:
    """JSON Lines of `id` and `text`: the first rows of all PACKAGES' passages, shuffled."""

    def everything() -> list[str]:
        found = [
            text for package in PACKAGES for _, whole in documents(package) for text in cut(whole)
        ]
        random.Random(0).shuffle(found)
        return found

    def lines() -> Iterator[bytes]:
        source = cached("passages-all.jsonl", lambda: _lines(everything()))
        with source.open("rb") as file:
            for row in range(rows):
                if not (line := file.readline()):
                    raise SystemExit(f"The packages hold only {row:,} passages, not {rows:,}")
                yield line

    return cached(f"passages-{rows}.jsonl", lines)


def cut(document: str) -> list[str]:
    """A document's passages. Those of under 200 characters or five words are left out."""
    pieces = (piece.strip() for piece in PASSAGE.findall(document))
    return [
        piece
        for piece in pieces
        if len(piece) >= 200 and len(jaccard.WORD.split(piece, jaccard.GRAM)) > jaccard.GRAM
    ]


def long_documents(rows: int) -> Path:
    """Source files and man pages that open with a licence or a preamble; no two are identical.

    Each package gives an equal share, in random runs of neighbours by path. A sample of single
    files would seldom hold both of a pair of near copies.
    """

    def lines() -> Iterator[bytes]:
        generator, chosen = random.Random(0), []
        for package in WITH_HEADERS:
            long = [*dict.fromkeys(t for _, t in sorted(documents(package)) if len(t) in LONG)]
            runs = [long[start : start + NEIGHBOURS] for start in range(0, len(long), NEIGHBOURS)]
            generator.shuffle(runs)
            chosen += [text for run in runs for text in run][: -(-rows // len(WITH_HEADERS))]
        generator.shuffle(chosen)
        if len(chosen) < rows:
            raise SystemExit(f"The packages give only {len(chosen):,} documents, not {rows:,}")
        return _lines(chosen[:rows])

    return cached(f"long-{rows}.jsonl", lines)


def questions() -> list[str]:
    """Sentences of 13 to 60 words that end in a question mark, from FAQs, manuals and fortunes."""

    def lines() -> Iterator[bytes]:
        sentence = re.compile(r"(?:^|(?<=[.?!] ))[A-Z][a-z]*(?:,? [A-Za-z][a-z']*){12,59}\?")
        paragraphs = (
            " ".join(paragraph.split())
            for package in WITH_QUESTIONS
            for _, text in documents(package)
            for paragraph in re.split(r"\n%?\n", text)
            if "?" in paragraph
        )
        return _lines(sorted({one for text in paragraphs for one in sentence.findall(text)}))

    return read(cached("questions.jsonl", lines))


def sentences(each: int) -> Path:
    """JSON Lines of `id`, `text`, `script` and `english`: distinct messages of LibreOffice.

    A message has six or more English words, and nine in ten of its letters are in its script. It
    shares under 30% (Jaccard) of its character trigrams with any other: in its own script, and in
    English with those of every script.
    """

    def lines() -> Iterator[bytes]:
        meanings: list[set[str]] = []
        for script, language in SCRIPTS.items():
            catalogues = package_files(f"libreoffice-l10n-{language}", r"\.mo$")
            messages = sorted({pair for _, data in catalogues for pair in _messages(data)})
            random.Random(0).shuffle(messages)
            spellings: list[set[str]] = []
            for english, text in messages:
                if len(spellings) == each:
                    break
                if not (6 <= len(english.split()) <= 30 and _is_written_in(script, text)):
                    continue
                meaning, spelling = _trigrams(english), _trigrams(text)
                if _is_new(spelling, spellings) and _is_new(meaning, meanings):
                    record = {"text": text, "script": script.title(), "english": english}
                    yield orjson.dumps({"id": len(meanings), **record}) + b"\n"
                    meanings.append(meaning)
                    spellings.append(spelling)

    return cached(f"sentences-{each}.jsonl", lines)


def read(path: Path, column: str = "text") -> list[str]:
    """One column of a JSON Lines file."""
    with path.open("rb") as file:
        return [orjson.loads(line)[column] for line in file]


def write(path: Path, texts: Iterable[str], column: str = "text") -> Path:
    """A JSON Lines file of the texts, with their row numbers as `id`."""
    path.write_bytes(b"".join(_lines(texts, column)))
    return path


def cached(name: str, pieces: Callable[[], Iterable[bytes]]) -> Path:
    """Write the pieces one after another, unless the file exists. It appears only when whole."""
    path = corpora.cache() / name
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with Path(scratch, name).open("wb") as file:
                file.writelines(pieces())
            Path(scratch, name).replace(path)
    return path


def documents(package: str) -> Iterator[tuple[str, str]]:
    """The path and text of a package's chosen files. Those that are not UTF-8 are left out."""
    for name, data in package_files(package, PACKAGES[package]):
        plain = gzip.decompress(data) if name.endswith((".gz", ".dz")) else data
        with suppress(UnicodeDecodeError):
            # A dictionary is one file, which a few stray bytes must not lose.
            yield name, plain.decode(errors="ignore" if name.endswith(".dz") else "strict")


def package_files(package: str, pattern: str) -> Iterator[tuple[str, bytes]]:
    folder = corpora.cache() / "debs"
    folder.mkdir(exist_ok=True)
    if not any(folder.glob(f"{package}_*.deb")):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            subprocess.run(["apt-get", "download", package], cwd=scratch, check=True)
            (download,) = Path(scratch).glob("*.deb")
            download.replace(folder / download.name)
    line = ["dpkg-deb", "--fsys-tarfile", max(folder.glob(f"{package}_*.deb"))]
    return _members(subprocess.check_output(line), re.compile(pattern))


def _members(tar: bytes, wanted: re.Pattern) -> Iterator[tuple[str, bytes]]:
    """A tar's regular files, with those of the archive that a source package holds."""
    with tarfile.open(fileobj=io.BytesIO(tar)) as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            if re.search(r"/glibc-[\d.]+\.tar\.xz$", member.name):
                yield from _members(archive.extractfile(member).read(), wanted)
            elif member.name.endswith("/lib/src.zip"):
                with zipfile.ZipFile(archive.extractfile(member)) as inner:
                    names = filter(wanted.search, inner.namelist())
                    yield from ((name, inner.read(name)) for name in names)
            elif wanted.search(member.name):
                yield member.name, archive.extractfile(member).read()


def _lines(texts: Iterable[str], column: str = "text") -> Iterator[bytes]:
    return (orjson.dumps({"id": row, column: text}) + b"\n" for row, text in enumerate(texts))


def _messages(catalogue: bytes) -> Iterator[tuple[str, str]]:
    """A little-endian gettext catalogue's (English, translation) pairs, without shortcut marks."""

    def string(table: int, entry: int) -> str:
        length, start = struct.unpack_from("<2I", catalogue, table + 8 * entry)
        text = catalogue[start : start + length].decode().split("\x04")[-1].split("\0")[0]
        return " ".join(re.sub("[_~]", "", text).split())

    count, english, translated = struct.unpack_from("<3I", catalogue, 8)
    return ((string(english, entry), string(translated, entry)) for entry in range(count))


def _is_written_in(script: str, text: str) -> bool:
    letters = [
        unicodedata.name(letter, "").startswith(script) for letter in text if letter.isalpha()
    ]
    return len(letters) >= 10 and sum(letters) >= 0.9 * len(letters)


def _trigrams(text: str) -> set[str]:
    return {text[start : start + 3].lower() for start in range(len(text) - 2)}


def _is_new(grams: set[str], others: list[set[str]]) -> bool:
    return all(jaccard.of_sets(grams, other) < 0.3 for other in others)
