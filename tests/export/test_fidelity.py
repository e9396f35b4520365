"""What a whole export keeps of its source, and what it says of the rest."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup import read

#: Rows 1, 2 and 3 repeat row 0.
VECTORS = np.eye(6)[[0, 0, 0, 0, 4, 5]].tolist()
KEPT = [0, 4, 5]


@pytest.fixture
def exported(run, client, tmp_path):
    def export(source, name, keep="first", **options):
        selection = run(read(source).dedup(0.01, keep=keep)).select()
        selection.export(tmp_path / name, dataset=True, client=client, progress=False, **options)
        return tmp_path / name

    (tmp_path / "in").mkdir()
    return export


def test_the_last_date_wins_and_is_exported_as_it_was(exported, tmp_path):
    dates = [datetime(year, 12, 31) for year in (2024, 1500, 2030, 9999, 1, 2000)]
    table = pa.table({"valid_to": dates, "embedding": VECTORS})
    for n, shard in enumerate([table[:1], table[1:]]):
        pq.write_table(shard, tmp_path / f"in/{n}.parquet", flavor="spark", store_schema=False)
    out = exported(tmp_path / "in", "out.parquet", keep="valid_to:desc")
    assert pq.read_table(out, coerce_int96_timestamp_unit="us")["valid_to"].to_pylist() == dates[3:]


@pytest.mark.parametrize("name", ["out", "out.parquet"])
@pytest.mark.parametrize(
    ("starts", "labels"), [((0, 100), [0, 101, 102]), ((0, 3), None), ((0, 0), None)]
)
def test_an_unnamed_index_is_kept_unless_it_counts_rows(exported, tmp_path, name, starts, labels):
    for n, start in enumerate(starts):
        frame = pd.DataFrame({"embedding": VECTORS[3 * n :][:3]}, pd.RangeIndex(start, start + 3))
        frame.to_parquet(tmp_path / f"in/{n}.parquet")
    out = exported(tmp_path / "in", name)
    assert list(pd.read_parquet(out).index) == (labels or [0, 1, 2])
    assert pq.read_table(out).num_columns == 1 + bool(labels)


def test_a_type_that_is_lost_is_warned_of_once_for_all_files(exported, tmp_path, capsys):
    table = pa.table({"doc": pa.array(["{}"] * 6, pa.json_()), "embedding": VECTORS})
    for n in range(2):
        pq.write_table(table[3 * n :][:3], path := tmp_path / f"in/{n}.parquet", store_schema=False)
        # Arrow cannot write BSON, which follows JSON in both of the footer's lists of types.
        path.write_bytes(path.read_bytes().replace(b"doc\x25\x26\x4c\xcc", b"doc\x25\x28\x4c\xdc"))
    assert pq.read_table(exported(tmp_path / "in", "out"))["doc"].to_pylist() == [b"{}"] * 3
    assert capsys.readouterr().err == (
        f'warning: {tmp_path}/in/0.parquet and 1 more: column "doc" keeps its values but not its '
        "Parquet type: BSON is written as plain values\n"
    )


@pytest.mark.system
@pytest.mark.parametrize("splits", [[], ["train"], ["train", "test"]])
def test_a_saved_dataset_opens_with_load_from_disk(exported, tmp_path, splits):
    import datasets

    whole = datasets.Dataset.from_dict({"n": range(6), "row": list("ababab"), "embedding": VECTORS})
    whole, source = whole.class_encode_column("row"), tmp_path / "in"
    whole.info.description = "six rows"
    if splits:
        parts = {name: whole.shard(len(splits), at) for at, name in enumerate(splits)}
        datasets.DatasetDict(parts).save_to_disk(source)
    else:
        whole.save_to_disk(source, num_shards=3)  # The second keeps no row.
    given = [source / name for name in splits] if len(splits) > 1 else source

    def loaded(folder):
        found = datasets.load_from_disk(folder)
        assert isinstance(found, datasets.DatasetDict) == bool(splits)
        return datasets.concatenate_datasets([found[one] for one in splits]) if splits else found

    kept, gone = loaded(exported(given, "kept")), loaded(exported(given, "gone", rows="removed"))
    assert (kept[:], kept[2], kept.features) == (whole[KEPT], whole[5], whole.features)
    assert (gone["n"], gone["dedup_row"], gone["reason"]) == (
        [1, 2, 3],
        [1, 2, 3],
        ["duplicate"] * 3,
    )
    assert (gone.features["row"], gone.info.description) == (whole.features["row"], "six rows")
    states = [next((tmp_path / name).rglob("state.json")) for name in ("in", "kept", "gone")]
    assert len({json.loads(state.read_text())["_fingerprint"] for state in states}) == 3
    assert len(loaded(exported(given if splits else tmp_path / "kept", "again"))) == 3
