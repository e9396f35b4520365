"""Runs and inputs for the report's tests."""

import numpy as np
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


def walks(rows):
    """Vectors along short random walks, in any order, so that duplicates form chains."""
    random = np.random.default_rng(0)
    steps = random.normal(size=(rows // 10, 10, 32))
    steps[:, 1:] *= random.uniform(-0.05, 0.5, size=(rows // 10, 9, 1)).clip(0)
    return random.permutation(steps.cumsum(axis=1).reshape(rows, 32)).astype("float32")


def chain_of(found, row):
    """A row and each removed duplicate's match in turn, from exported decisions."""
    chain = [row]
    while found["reason"][chain[-1]] == "duplicate":
        chain.append(int(found["duplicate_of"][chain[-1]]))
    return chain
