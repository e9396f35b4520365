"""How many of a run's rows came from each of its files."""

from daskdedup.errors import InputError
from daskdedup.export.originals import find_originals
from daskdedup.export.skipped import unskipped
from daskdedup.formats.records import FileRows
from daskdedup.formats.table_files import open_tables, rows_by_file
from daskdedup.ingest.source import open_source
from daskdedup.results.result import Result


def file_rows(result: Result) -> FileRows:
    """As the run recorded them. For a run that did not, such as 0.1.0's, the files are counted."""
    origin, rows = result.manifest.source, result.layout.rows
    if origin.file_rows:
        return origin.file_rows
    paths = tuple(file.path for file in origin.tables or origin.files)
    if len(paths) <= 1:
        return [("".join(paths), rows)]
    if origin.tables:
        found, table = open_tables(find_originals(result).paths)
        counts = rows_by_file(found, table.chain)
    else:
        vectors = result.dataset.vectors
        counts = open_source(paths, dim=vectors.shape[1], dtype=vectors.dtype).file_rows
    total = sum(count for _, count in counts)
    if origin.aligned is not False and total == rows:
        return counts
    if origin.tables and (picks := unskipped(result, paths, total)):
        return picks.of_files(counts)
    raise InputError(
        f"the run in {result.root.path} did not record which file gave each row, and its files "
        "do not match it row for row: run dedup again on all of them"
    )
