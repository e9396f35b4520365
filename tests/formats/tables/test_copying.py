import io
import json
import struct
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from daskdedup import InputError
from daskdedup.formats.table_files import copy_tables, open_table
from daskdedup.formats.tables.picks import Original

INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}
RAW = {"compression": "none", "use_dictionary": False}
FAR = [datetime(9999, 12, 31, 23, 59, 59, 999_999), datetime(2024, 1, 1), datetime(1500, 6, 1, 12)]
FINE = pa.array([10**18 + 1, None, -(10**18) - 7], pa.timestamp("ns"))
POINTS = pa.array([struct.pack("<BIdd", 1, 1, n, n) for n in range(3)])


@pytest.fixture
def saved(tmp_path):
    """Writes each table that it is given as the next file."""

    def save(table, suffix="parquet", **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.{suffix}"
        write = pq.write_table if suffix == "parquet" else feather.write_feather
        write(pa.table(table), path, **options)
        return path

    return save


def copied(*paths):
    """One file with the even rows of each, and what it lost."""

    def picks(start, stop):
        return pa.table({"at": np.arange(start % 2, stop - start, 2)})

    losses = copy_tables([Original(str(path), picks) for path in paths], file := io.BytesIO(), "")
    return pa.BufferReader(file.getvalue()), [loss.what for loss in losses]


def patched(path, old, new):
    content = path.read_bytes()
    assert content.count(old) == 1
    path.write_bytes(content.replace(old, new))
    return path


def in_microseconds(file):
    return pq.ParquetFile(file, coerce_int96_timestamp_unit="us").read()


def test_int96_keeps_far_years_in_one_column_and_nanoseconds_in_another(saved):
    nested = [{"at": [one, None]} for one in FAR]
    mapped = pa.array([{"k": one} for one in FAR], pa.map_(pa.string(), pa.timestamp("us")))
    table = pa.table({"far": FAR, "fine": FINE, "nested": nested, "map": mapped})
    path = saved(table, row_group_size=2, **INT96)
    file, losses = copied(path)
    assert not losses
    assert pq.ParquetFile(file).schema.column(0).physical_type == "INT96"
    assert in_microseconds(file).drop_columns("fine") == table.take([0, 2]).drop_columns("fine")
    assert pq.read_table(file)["fine"].combine_chunks() == FINE.take([0, 2])
    assert pa.concat_tables(open_table(str(path)).records(1, 3, table.column_names)) == table[1:]


def test_int96_files_with_and_without_far_years_join(saved):
    file, losses = copied(saved({"t": FAR[1:2]}, **INT96), saved({"t": FAR}, **INT96))
    assert (in_microseconds(file)["t"].to_pylist(), losses) == ([FAR[1], FAR[0], FAR[2]], [])


def test_nanoseconds_that_cannot_stand_beside_far_years_are_warned_of(saved):
    file, losses = copied(saved({"t": FAR}, **INT96), saved({"t": FINE}, **INT96))
    assert in_microseconds(file)["t"].to_pylist()[:3] == [
        *FAR[::2],
        datetime(2001, 9, 9, 1, 46, 40),
    ]
    assert losses == ['column "t" has years outside 1677 to 2262, so it loses nanoseconds']


def test_int96_times_before_1970_from_an_early_arrow_stay_right(saved):
    hour, before = 3600 * 10**9, datetime(1969, 12, 31, 23)

    def early(times):
        path = saved({"t": times}, **INT96, **RAW)
        patched(path, struct.pack("<qI", 23 * hour, 2440587), struct.pack("<qI", -hour, 2440588))
        return patched(path, f"version {pa.cpp_version[:2]}".encode(), b"version 22")

    assert in_microseconds(copied(early([before]))[0])["t"].to_pylist() == [before]
    with pytest.raises(InputError, match="an early Arrow"):
        copied(early([before, FAR[0]]))


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("drop", [True, False])
def test_a_named_range_index_keeps_its_labels(saved, suffix, drop):
    frames = [
        pd.DataFrame({"x": list("abc")}, pd.RangeIndex(n, n + 15, 5, name="id")) for n in (7, 50)
    ]
    frames = frames if drop else [frame.assign(id=frame["x"]) for frame in frames]
    file, losses = copied(*(saved(pa.Table.from_pandas(frame), suffix) for frame in frames))
    found = (pq if suffix == "parquet" else feather).read_table(file).to_pandas()
    pd.testing.assert_frame_equal(found, pd.concat([frame[::2] for frame in frames]))
    assert not losses


def test_a_stale_range_index_does_not_come_to_label_other_rows(saved):
    table = pa.Table.from_pandas(pd.DataFrame({"x": [1, 2]}, pd.RangeIndex(7, 9, name="id")))
    found = pq.read_table(copied(saved(pa.concat_tables([table, table])))[0]).to_pandas()
    assert (found.index.name, list(found.index)) == (None, [0, 1])


def test_footers_are_kept_and_a_disagreement_is_warned_of(tmp_path):
    table, paths = pa.table({"x": [1]}, metadata={"by": "us"}), []
    for name, footer in {"a": {"origin": "crawl 7"}, "b": {"origin": "8", "more": "1"}}.items():
        paths.append(tmp_path / f"{name}.parquet")
        with pq.ParquetWriter(paths[-1], table.schema) as writer:
            writer.write_table(table)
            writer.add_key_value_metadata(footer)
    file, losses = copied(paths[0])
    assert (pq.read_metadata(file).metadata[b"origin"], losses) == (b"crawl 7", [])
    assert pq.read_schema(file).equals(table.schema, check_metadata=True)
    file, (loss,) = copied(*paths)
    assert set(pq.read_metadata(file).metadata) == {b"ARROW:schema", b"by", b"origin", b"more"}
    assert "'origin' differs" in loss


def test_an_arrow_file_keeps_its_footer(tmp_path):
    table = pa.table({"x": [1]})
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema, metadata={"origin": "7"}) as writer:
        writer.write_table(table)
    assert pa.ipc.open_file(copied(tmp_path / "a.arrow")[0]).metadata == {b"origin": b"7"}


class Wkb(pa.ExtensionType):
    def __init__(self, settings):
        self.settings = settings
        super().__init__(pa.binary(), "geoarrow.wkb")

    def __arrow_ext_serialize__(self):
        return json.dumps(self.settings).encode()

    @classmethod
    def __arrow_ext_deserialize__(cls, _, settings):
        return cls(json.loads(settings))


@pytest.mark.parametrize("store_schema", [False, True])
@pytest.mark.parametrize(
    "settings",
    [{}, {"crs": "OGC:CRS84"}, {"crs": {"name": 'a "b"'}}, {"crs": "srid:5", "edges": "vincenty"}],
)
def test_geometry_and_geography_keep_their_type_at_any_depth(saved, settings, store_schema):
    shapes, offsets = Wkb(settings).wrap_array(POINTS), [0, 1, 2, 3]
    columns = {
        "place": shapes,
        "stops": pa.ListArray.from_arrays(offsets, shapes),
        "meta": pa.StructArray.from_arrays([POINTS, shapes], ["bytes", "place"]),
        "named": pa.MapArray.from_arrays(offsets, pa.array(list("abc")), shapes),
    }
    path = saved(columns, store_schema=store_schema)
    file, losses = copied(path)
    assert not losses
    assert str(pq.ParquetFile(file).schema).count("(Geo") == 4
    assert pq.ParquetFile(file).schema.equals(pq.ParquetFile(path).schema)
    assert pq.read_table(file).equals(pq.read_table(path).take([0, 2]), check_metadata=True)


def test_shapes_on_different_maps_are_not_joined(saved):
    paths = [saved({"place": Wkb({"crs": crs}).wrap_array(POINTS)}) for crs in ("srid:1", "srid:2")]
    with pytest.raises(InputError, match=r"GEOMETRY\(crs=srid:2\), and GEOMETRY\(crs=srid:1\)"):
        copied(*paths)


def test_types_that_arrow_knows_are_kept_without_a_warning(saved):
    columns = {
        "time": pa.array([1], pa.time64("us")),
        "stamp": pa.array([1], pa.timestamp("ms", "Asia/Tokyo")),
        "uuid": pa.array([bytes(16)], pa.uuid()),
        "json": pa.array(["{}"], pa.json_()),
        "half": np.ones(1, np.float16),
        "wide": pa.array([2**64 - 1], pa.uint64()),
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 2, 2))),
        "label": pa.array(["a"]).dictionary_encode(),
        "span": pa.array([1], pa.duration("s")),
    }
    path = saved(columns, write_time_adjusted_to_utc=True)
    file, losses = copied(path)
    assert not losses
    assert pq.ParquetFile(file).schema.equals(pq.ParquetFile(path).schema)
    assert pq.read_table(file) == pq.read_table(path)


def test_times_of_both_kinds_keep_their_values_and_the_change_is_warned_of(saved):
    file, (loss,) = copied(saved({"t": FAR}, **INT96), saved({"t": FAR[1:2]}))
    assert pq.read_table(file)["t"].to_pylist() == [FAR[0], FAR[2], FAR[1]]
    assert "INT96 is written as TIMESTAMP(" in loss


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
@pytest.mark.parametrize("blank", [pa.null(), pa.float64()])
def test_a_column_of_nulls_takes_the_type_of_the_other_files(saved, suffix, blank):
    tables = [
        pa.table({"a": pa.nulls(1, blank), "b": [[]], "c": [{"x": None}], "d": [1]}),
        pa.table({"other": pa.nulls(0)}),
        pa.table({"d": pa.nulls(1, blank), "a": ["mit"], "b": [[1]], "c": [{"x": 0.5}]}),
    ]
    file, losses = copied(*(saved(table, suffix) for table in tables))
    found = (pq if suffix == "parquet" else feather).read_table(file)
    assert (found.to_pylist(), losses) == (tables[0].to_pylist() + tables[2].to_pylist(), [])
    assert found["d"].type == pa.int64()


@pytest.mark.parametrize(
    ("other", "message"),
    [({"a": ["1"]}, r'type of "a" \(string and int64\)'), ({"a": [1], "b": [1]}, r"\['b'\]")],
)
def test_files_with_other_values_or_columns_are_not_joined(saved, other, message):
    with pytest.raises(InputError, match=f"{message}.*export to a folder"):
        copied(saved({"a": [1]}), saved(other))


def test_arrow_files_with_their_own_categories_join(saved):
    labels = [[None], *(pa.array(list(one)).dictionary_encode() for one in ("abc", "dcb", "eea"))]
    file, _ = copied(*(saved({"label": one}, "feather", chunksize=2) for one in labels))
    assert feather.read_table(file)["label"].to_pylist() == [None, *"acdbea"]


def test_a_damaged_page_is_refused_in_the_source_and_in_its_copy(saved):
    path = saved(
        {"text": ["red fox", "b"]}, write_page_checksum=True, write_statistics=False, **RAW
    )
    copy = copied(path)[0].read().replace(b"red fox", b"red fix", 1)
    with pytest.raises(OSError, match="checksum"):
        pq.read_table(io.BytesIO(copy), page_checksum_verification=True)
    with pytest.raises(InputError, match="checksum"):
        copied(patched(path, b"red fox", b"red fix"))


def test_a_damaged_offset_in_an_arrow_file_is_refused(saved):
    path = saved({"text": ["red fox", "b", "cd"]}, "feather", compression="uncompressed")
    with pytest.raises(InputError, match="not a readable Arrow file"):
        copied(patched(path, struct.pack("<3i", 7, 8, 10), struct.pack("<3i", 9, 8, 10)))
