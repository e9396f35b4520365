import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st

from daskdedup.formats import table_files
from daskdedup.formats.table_files import open_table

PIECES = ["a", "é", " ", "\n", "\r", "\r\n", "\u3000", "\u2028", "\ufeff", "\x1c", "word"]


@settings(max_examples=150)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=40).map("".join))
def test_finding_line_ends_gives_the_records_that_the_reader_does(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "lines.txt").write_bytes(content.encode())
    part = open_table(str(path))
    lines = [row for table in part.records(0, part.rows, ["text"]) for row in table.to_pylist()]
    assert table_files.pick([str(path)], np.arange(50), ["text"]) == (
        dict(enumerate(lines)),
        part.rows,
    )


def test_rows_count_through_files_of_every_format(tmp_path, tune):
    tune(picking_chunk_bytes=100)
    records = [{"id": f"{row:03}", "text": f'say "{row}"'} for row in range(200)]
    lines = [json.dumps(record) + "\n" for record in records]
    paths = [tmp_path / name for name in ("a.parquet", "b.jsonl", "c.jsonl", "d.jsonl.gz", "e.csv")]
    pq.write_table(pa.Table.from_pylist(records[:50]), paths[0], row_group_size=7)
    paths[1].write_text("".join(lines[50:100]))
    paths[2].touch()
    paths[3].write_bytes(gzip.compress("".join(lines[100:150]).encode()))
    paths[4].write_text("id,text\n" + "".join(f'{n},"say ""{n}"""\n' for n in range(150, 200)))
    rows, paths = [0, 6, 7, 49, 50, 77, 99, 100, 149, 150, 199], list(map(str, paths))
    assert table_files.pick(paths, np.array(rows), ["id", "text"]) == (
        {r: records[r] for r in rows},
        200,
    )
    places = {f"{row:03}": [row] for row in rows}
    assert table_files.find(paths, "id", places) == places
