"""The formats of files, by suffix. A format's module is imported when a file needs it.

A module in `arrays/` has `open_arrays(path)`, which gives the file's arrays by name. Any other has
a `FORMAT`, which reads, picks and copies the file's records. A .npy file is told by its header
and a Zarr store by its folder, so neither is listed. A compressed file whose name gives no format,
such as `RC_2020-01.zst`, is told by its first characters.
"""

from functools import lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from daskdedup.errors import InputError
from daskdedup.formats import compression, files
from daskdedup.formats.files import suffix

if TYPE_CHECKING:
    from daskdedup.formats.tables.columnar import ColumnarFormat
    from daskdedup.formats.text.format import TextFormat

_MODULES = {
    (".npz",): "arrays.npz",
    (".safetensors",): "arrays.safetensors",
    (".pt", ".pth"): "arrays.pt",
    (".parquet", ".pq"): "tables.parquet",
    (".arrow", ".arrows", ".feather", ".ipc"): "tables.ipc",
    (".jsonl", ".ndjson", ".json"): "text.jsonl",
    (".csv", ".tsv", ".tab"): "text.csv",
    (".txt", ".text"): "text.plain",
}
_ALL = {one: module for suffixes, module in _MODULES.items() for one in suffixes}
_TABLES = {one: module for one, module in _ALL.items() if not module.startswith("arrays.")}

ARRAY_SUFFIXES = tuple(one for one in _ALL if one not in _TABLES)
# Parquet compresses itself, but pandas' manual names such a file `.parquet.gzip`.
TABLE_SUFFIXES = tuple(
    one + packed
    for one, module in _TABLES.items()
    for packed in ("", *compression.SUFFIXES)
    if not packed or module.startswith(("text.", "tables.parquet"))
)
SUFFIXES = (".npy", *ARRAY_SUFFIXES, *TABLE_SUFFIXES)


def format_by_name(name: str) -> str | None:
    """The format that a name's suffix gives, such as "text.csv". No file is opened."""
    return _TABLES.get(suffix(name))


def is_only_packed(path: str) -> bool:
    """Whether a name says that a file is compressed, and not what it holds."""
    known = suffix(path) in (".npy", ".tar", *_ALL)
    return not known and path.lower().endswith(compression.SUFFIXES)


def stem(path: str) -> str:
    """As `files.stem`, but `cc.en.gz` is `cc.en`, since `.en` is no format."""
    return path.rpartition(".")[0] if is_only_packed(path) else files.stem(path)


def format_of(path: str) -> str | None:
    """The name of a table's format, such as "text.csv"; None for a file that is no table."""
    if not is_only_packed(path):
        return format_by_name(path)
    try:
        return _by_content(path, files.digest(files.Found(path)))
    except InputError:
        # A file that is missing or damaged must not be passed over: its reader will refuse it.
        return _TABLES[".txt"]


@lru_cache(maxsize=1 << 14)
def _by_content(path: str, stamp: str) -> str | None:
    from daskdedup.formats.text.sniffing import sniff

    return _TABLES.get(sniff(path) or "")


def table_format(path: str) -> "ColumnarFormat | TextFormat":
    if (module := format_of(path)) is None:
        raise InputError(f"{path} is not of a known format ({', '.join(_TABLES)})")
    found: ColumnarFormat | TextFormat = import_module(f"{__package__}.{module}").FORMAT
    return found


def open_arrays(path: str) -> dict[str, Any]:
    """The arrays of a file with one of `ARRAY_SUFFIXES`. A lone array's name may be empty."""
    return dict(import_module(f"{__package__}.{_ALL[suffix(path)]}").open_arrays(path))
