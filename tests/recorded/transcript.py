"""Writes down what a user sees, as text that is the same on every run."""

import contextlib
import gzip
import hashlib
import io
import json
import os
import re
import shlex
import tarfile
import warnings
from collections import defaultdict
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import zarr
from crc32c import crc32c

import daskdedup
from daskdedup import cli

_SHOWN_LINES = 3
_VARYING = [
    (rf"(?<![\d.]){re.escape(daskdedup.__version__)}(?![\d.])", "VERSION"),
    (r"(?m)^\[\d+/.* (left|elapsed)(;.*)?\n", ""),  # A slow stage's reminder.
    # Which stages ran. The rest of these lines has tests of its own.
    (r"(?m)^\[\d+/\d+ \w+\] ([\w-]+).*?(: [\d,]+ of [\d,]+ units), .*", r"\1\2, T s"),
    (r"(?m)^Progress: http.*\n", ""),
    (r"(?m)^Compiling kernels .*\n", ""),  # Only where the cache lacks one.
    (r"\b[\d,]+\.\d+ s\b", "T s"),
    (r"(?m)^(seconds +)[\d.]+$", r"\1T"),
    (r"(>seconds</th><td[^>]*>)[\d.]+", r"\1T"),
    (r"127\.0\.0\.1:\d+", "ADDRESS"),
]


class Transcript:
    """One scenario's record. Paths are relative to the current folder, which is shown as TMP."""

    def __init__(self):
        self.text = ""
        self._hashes = defaultdict(list)

    def note(self, title, body=""):
        self.text += self._normal(f"## {title}\n{body}".rstrip("\n") + "\n")

    def _normal(self, text):
        text = text.replace(os.getcwd(), "TMP")
        for pattern, replacement in _VARYING:
            text = re.sub(pattern, replacement, text)
        text = re.sub(r'"seconds": \{[^}]*\}', lambda m: re.sub(r": [\d.e-]+", ": T", m[0]), text)
        # A checksum starts with its file's size, which follows the library that wrote the file.
        text = re.sub(r'(?<="checksum": ")[0-9]+-', "N-", text)
        return re.sub(r"([a-z-]*)(?<![\w.])([0-9a-f]{20,})\b", self._numbered, text)

    def _numbered(self, match):
        """Fingerprints are numbered as they appear, which still shows which ones are equal."""
        seen = self._hashes[match[1]]
        if match[2] not in seen:
            seen.append(match[2])
        return f"{match[1]}#{seen.index(match[2]) + 1}"

    @contextlib.contextmanager
    def watching(self, title):
        """Note the output and the warnings of a block."""
        out, err = io.StringIO(), io.StringIO()
        with (
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
            warnings.catch_warnings(record=True) as caught,
        ):
            warnings.simplefilter("ignore")
            for category in RuntimeWarning, UserWarning:
                warnings.simplefilter("always", category)
            yield
        told = "".join(f"{one.category.__name__}: {one.message}\n" for one in caught)
        self.note(title, out.getvalue() + told)
        if err.getvalue():
            self.note("stderr", err.getvalue())

    def command(self, line, status=0):
        with self.watching(f"daskdedup {line}"):
            found = cli.run(shlex.split(line))
        if found != status:
            self.note(f"UNEXPECTED exit status {found}")

    def refused(self, title, call):
        try:
            call()
        except daskdedup.DaskdedupError as error:
            self.note(title, f"{type(error).__name__}: {error}")
        else:
            self.note(title, "UNEXPECTED success")

    def shown(self, value):
        self.note("repr", repr(value))
        self.note("html", re.sub(r' style="text-align[^"]*"', "", value._repr_html_()))

    def run(self, folder, in_full=False, skip=()):
        """A run's manifest, files, arrays (but for those in `skip`) and summary."""
        manifest = json.loads(Path(folder, "manifest.json").read_text())
        rest = {key: value for key, value in manifest.items() if key != "checksum"}
        manifest["checksum"] = manifest["checksum"] == crc32c(json.dumps(rest).encode())
        # The format lets a release add keys. The summary, further down, holds this one's value.
        manifest.pop("truncated", None)
        for stage in [] if in_full else manifest["stages"]:
            stage["metadata"] = _digest(json.dumps(stage["metadata"]).encode())
        lines = []
        for key, value in manifest.items():
            several = key == "stages" or (key == "dedups" and value)
            lines += [json.dumps({key: one})[1:-1] for one in (value if several else [value])]
        self.note(f"{folder}/manifest.json", "\n".join(lines))
        self.files(folder)
        group = zarr.open_group(folder, mode="r")
        paths = dict.fromkeys(re.findall(r'"path": "(stages/[^"/]+/[^"]+)"', json.dumps(manifest)))
        # The axes come from LAPACK, whose last bits follow the processor.
        digests = [
            f"{path.rpartition('/')[2]}={_digest(group[path][...].tobytes())}"
            for path in paths
            if path.rpartition("/")[2] not in ("axes", *skip)
        ]
        self.note("arrays", " ".join(digests))
        self.note("Run.summary", json.dumps(daskdedup.open_run(folder).summary))

    def files(self, folder):
        found = defaultdict(list)
        for path in _files(folder):
            parts = path.relative_to(folder).parts
            cut = min(2, len(parts) - 1)
            found["/".join(parts[:cut])].append(self._normal("/".join(parts[cut:])))
        lines = [self._normal(f"{top}/: {' '.join(sorted(names))}") for top, names in found.items()]
        self.note(f"files of {folder}", "\n".join(sorted(lines)))

    def store(self, folder, skip=()):
        group = zarr.open_group(folder, mode="r")
        self.note(f"attributes of {folder}", json.dumps(dict(group.attrs)))
        self.files(folder)
        for name in sorted({path.parent.name for path in Path(folder).glob("*/zarr.json")}):
            if isinstance(array := group[name], zarr.Array) and name not in skip:
                self.values(name, array[...])

    def values(self, title, array):
        self.note(f"{title}: {array.dtype} {array.shape}", self._brief(map(repr, array.tolist())))

    def export(self, run, output, flags=""):
        self.command(f"export {run} {output} {flags}".strip())
        self.content(output)

    def content(self, output):
        if not Path(output).exists():
            self.note(f"UNEXPECTED absence of {output}")
        paths = _files(output) if Path(output).is_dir() else list(Path().glob(output))
        if links := [f"{path} -> {os.readlink(path)}" for path in paths if path.is_symlink()]:
            self.note(f"links in {output}", self._brief(links))
        for path in paths:
            if not path.is_symlink():
                self._file(path)

    def _file(self, path):
        if path.suffix == ".npy":
            self.values(path, np.load(path))
        elif path.suffix == ".parquet":
            table = pq.read_table(path)
            schema = ", ".join(f"{field.name}: {field.type}" for field in table.schema)
            rows = (repr(list(row.values())) for row in table.to_pylist())
            self.note(path, f"{schema}; {table.schema.metadata}\n{self._brief(rows)}")
        elif path.suffix == ".tar":
            with tarfile.open(path) as tar:
                members = [f"{one.name} {tar.extractfile(one).read()}" for one in tar]
            self.note(path, self._brief(members))
        else:
            data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
            self.note(path, self._brief(repr(line)[2:-1] for line in data.splitlines(True)))

    def _brief(self, lines):
        lines = [line.replace(os.getcwd(), "TMP") for line in lines]
        digest = _digest("\n".join(lines).encode())
        return "\n".join([*lines[:_SHOWN_LINES], f"({len(lines)} in all, {digest})"])

    def report(self, run, flags=""):
        self.command(f"report {run} {flags}".strip())
        page = _PageText()
        page.feed(Path(run, "report.html").read_text())
        lines = (" ".join(line.split()) for line in page.text.split("\0"))
        self.note("the page's text", "\n".join(filter(None, lines)))


class _PageText(HTMLParser):
    """A page's words, with a NUL at the start of each block."""

    text, _hidden = "", False

    def handle_starttag(self, tag, attributes):
        self._hidden = tag in ("script", "style", "time")
        starts = tag in ("h1", "h2", "h3", "p", "tr", "dt", "li", "pre", "summary", "svg")
        self.text += "\0" if starts else " "

    def handle_endtag(self, tag):
        self._hidden = False

    def handle_data(self, data):
        self.text += "" if self._hidden else data


def _files(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


def _digest(data):
    return hashlib.sha256(data).hexdigest()[:10]
