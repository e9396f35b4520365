"""A run over texts that hold markup, for the report's tests."""

import pyarrow as pa

from tests.cases import embeddings, write_parquet
from tests.export.exporting import ROWS, dedup

MARKUP = '</script><img src="http://127.0.0.1:9/x" onerror="window.ran=1"><b>{{ 7*7 }}&amp;'
IDS = [f"<i>{row}</i>" for row in range(ROWS)]
TEXTS = [f"{MARKUP} item{row} ends" for row in range(ROWS)]


def marked_up(folder, client):
    """The run and its decisions. The names of its folder, file and a column hold markup too."""
    columns = {"id": IDS, "text": TEXTS, "<u>year": pa.array(range(ROWS))}
    source = write_parquet(folder / "<s>in.parquet", embeddings(ROWS), 600, **columns)
    return dedup(folder / "<q> it's a run", client, source)
