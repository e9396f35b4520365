"""Whether a file that decisions would replace holds a user's own data.

A run made from vectors knows nothing of their records, so only a file's content can tell.
"""

import codecs
from collections.abc import Callable
from typing import IO

import numpy as np
import orjson
import pyarrow as pa

from daskdedup.formats import files

# Far more than a line of decisions, or the header of a .npy file.
_HEAD_BYTES = 1 << 16


def foreign_content(
    path: str, is_decision: Callable[[str], bool], rows: int, first_id: str
) -> str | None:
    """What the file holds, in words, unless it is missing, decisions or next to nothing.

    `is_decision` knows the columns of decisions. `rows` and `first_id` are the run's.
    """
    suffix = path.lower().rpartition(".")[2]
    try:
        with files.open_file(path) as file:
            if suffix == "npy":
                return _array(file)
            if suffix == "txt":
                return _lines(file, rows, first_id)
            names = _parquet_names(file) if suffix == "parquet" else _text_names(file, suffix)
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError):
        return None
    name = next((name for name in names if not is_decision(name)), None)
    return None if name is None else f"records with {name!r:.40}"


def _parquet_names(file: IO[bytes]) -> list[str]:
    import pyarrow.parquet as pq

    try:
        return list(pq.read_schema(file).names)
    except pa.ArrowInvalid:
        return []


def _text_names(file: IO[bytes], suffix: str) -> list[str]:
    """The names in the first line; or that line itself, where it is not as we write ours."""
    lines = file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8).strip().splitlines() or [b""]
    first = lines[0].decode(errors="replace")
    if suffix != "jsonl":
        return first.split("\t" if suffix == "tsv" else ",") if len(lines) > 1 else []
    try:
        record = orjson.loads(first)
    except orjson.JSONDecodeError:
        record = None
    if isinstance(record, dict):
        return list(record)
    return [first] if len(lines) > 1 or "{" in first else []


def _array(file: IO[bytes]) -> str | None:
    try:
        version = np.lib.format.read_magic(file)
        short = version == (1, 0)
        read = np.lib.format.read_array_header_1_0 if short else np.lib.format.read_array_header_2_0
        shape, _, dtype = read(file)
    except ValueError:
        return None
    if len(shape) == 1 and dtype == np.int64:
        head = file.read(_HEAD_BYTES)
        if (np.diff(np.frombuffer(head, dtype, len(head) // 8)) > 0).all():
            return None
    return f"an array of {dtype} in shape {shape}"


def _lines(file: IO[bytes], rows: int, first_id: str) -> str | None:
    """Ids can be any text, so only a line for each row marks a file as the records."""
    lines = (line for line in file if line.strip())
    if next(lines, None) in (None, f"{first_id}\n".encode()):
        return None
    return "a line for each of the run's rows" if 1 + sum(1 for _ in lines) == rows else None
