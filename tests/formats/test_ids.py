import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup.errors import InputError
from daskdedup.ingest.source import open_source
from tests.formats.inputs import IDS, VECTORS, ids_of, write

LINES = "\n".join(IDS)


def from_file(path):
    return ids_of(open_source(VECTORS, ids_file=str(path)))


@pytest.mark.parametrize(
    ("name", "content", "encoding"),
    [
        ("ids.txt", LINES, "utf-8"),
        ("ids", LINES.replace("\n", " \r\n\r\n"), "utf-16"),
        ("ids.txt", f"ID\n{LINES}\n", "utf-8-sig"),
        ("ids.csv", LINES, "utf-8"),
        ("ids.csv", f"name\n{LINES}", "utf-8"),
        ("ids.csv", "label;Key\n" + "".join(f"x;{key}\n" for key in IDS), "utf-8"),
        ("ids.jsonl", "".join(f'{{"id": "{key}"}}\n' for key in IDS), "utf-8"),
    ],
    ids=range(7),
)
def test_ids_in_text_stay_as_typed(tmp_path, name, content, encoding):
    assert from_file(write(tmp_path / name, content, encoding)) == IDS


@pytest.mark.parametrize("dtype", ["S24", "<U5", "<i8", "<i4"])
@pytest.mark.parametrize("save", [np.save, lambda path, array: array.tofile(path)])
def test_ids_in_an_array_are_read_with_or_without_a_header(tmp_path, dtype, save):
    ids = list(range(60, 60 + 1200, 100)) if "i" in dtype else IDS
    save(tmp_path / "ids.npy", np.array(ids, dtype))
    assert from_file(tmp_path / "ids.npy") == ids


def test_ids_in_parquet_are_read(tmp_path):
    pq.write_table(pa.table({"uid": IDS, "n": range(12)}), tmp_path / "ids.parquet")
    assert from_file(tmp_path / "ids.parquet") == IDS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("ids.txt", "A title\n" + LINES, "has 13 ids, and there are 12 vectors"),
        ("ids.npy", "x" * 25, "25 bytes do not divide among 12"),
        ("ids.npy", np.array([*IDS, *IDS[:6]], "S24").tobytes(), "neither strings nor integers"),
        ("ids.csv", "a,b\n" + "x,y\n" * 12, r"no column of ids among \['a', 'b'\]"),
    ],
    ids=range(4),
)
def test_a_file_that_does_not_fit_the_vectors_is_refused(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        from_file(write(tmp_path / name, content))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"ids\.txt: no such file"):
        from_file(tmp_path / "ids.txt")


@pytest.mark.parametrize("ids", [IDS, np.array(IDS), range(12), np.arange(12, dtype=">u8")])
def test_ids_come_from_any_sequence(ids):
    assert ids_of(open_source(VECTORS, ids=ids)) == list(ids)


def test_a_sequence_of_mixed_types_is_refused():
    with pytest.raises(InputError, match="all integers or all strings"):
        open_source(VECTORS, ids=[1, *IDS[1:]])


@pytest.mark.parametrize("name", ["file", None])
@pytest.mark.parametrize("ids", [IDS, list(range(50, 62))])
def test_a_pandas_series_gives_its_values_and_not_its_index(tmp_path, name, ids):
    pd.Series(ids, name=name).to_csv(tmp_path / "ids.csv")
    assert from_file(tmp_path / "ids.csv") == ids


def test_quotes_round_ids_with_no_header_are_not_part_of_them(tmp_path):
    ids = [f"x, {key}" for key in IDS]
    assert from_file(write(tmp_path / "ids.csv", "".join(f'"{key}"\n' for key in ids))) == ids


def test_a_header_never_makes_up_for_a_missing_id(tmp_path):
    with pytest.raises(InputError, match="has 11 ids"):
        from_file(write(tmp_path / "ids.txt", "\n".join(["id", *IDS[1:]])))
    ids = ["key", *IDS[1:]]
    assert from_file(write(tmp_path / "ids.txt", "\n".join(ids))) == ids
