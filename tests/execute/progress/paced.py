"""A run whose model embeds only the rows that the test has allowed so far.

python paced.py FOLDER KEYWORDS_AS_JSON
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

#: A piece has 512 rows, so the stage `embed` has 18 units.
UNITS, PIECE, BATCH = 18, 512, 64
ROWS, NULLS = UNITS * PIECE, 3
# Unlike a missing text, an empty one is valid.
_EMPTY = 300
RUN = "<b>run & [red]co"


def model(folder, texts):
    """The last rows' texts give the vectors of the first."""
    numbers = [int(text or _EMPTY) for text in texts]
    while max(numbers) >= max(BATCH, int((folder / "allowed").read_text() or 0)):
        time.sleep(0.02)
    return np.stack([np.random.default_rng(n % (ROWS - 100)).normal(size=32) for n in numbers])


def allow(folder, rows):
    """Let the model embed the rows before that one."""
    (folder / "allowed").write_text(str(rows))


def line(folder, **where):
    allow(folder, 0)
    texts = [None if 200 <= n < 200 + NULLS else f"{n:05}" for n in range(ROWS)]
    texts[_EMPTY] = ""
    (folder / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    return [sys.executable, __file__, folder, json.dumps(where)]


if __name__ == "__main__":
    import daskdedup

    folder, where = Path(sys.argv[1]), json.loads(sys.argv[2])
    rows = daskdedup.records(folder / "in.jsonl", on_invalid="drop")
    pipeline = rows.embed(partial(model, folder), text="text", batch_size=BATCH).dedup()
    pipeline.run(folder / RUN, device="cpu", **where)
