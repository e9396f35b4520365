import bz2
import csv
import errno
import gzip
import io
import json
import lzma
import os
import shutil

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup import InputError, embed, read
from daskdedup.cli import run as cli
from daskdedup.formats.images.listing import list_images
from tests.cases import command, decisions, embeddings, snapshot, write_parquet
from tests.export.exporting import IDS, ROWS, dedup, pick, pixels, write_images
from tests.tuning import current

CUTS = {"a/part-2.parquet": (0, 700), "a/part-10.parquet": (700, 700), "b/0.parquet": (700, ROWS)}
LINES = [f'{{ "id": "{name}",  "n": 1.50, "text": "caf\\u00e9 é" }}\r\n'.encode() for name in IDS]


def write_shards(folder):
    vectors = embeddings(ROWS)
    for name, (start, stop) in CUTS.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        rows = range(start, stop)
        columns = {
            "id": pa.array(IDS[start:stop], pa.string()),
            "score": pa.array(rows, pa.int16()),
            "nested": pa.array([{"a": [r]} for r in rows], pa.struct({"a": pa.list_(pa.int32())})),
            "label": pa.array([str(r % 3) for r in rows], pa.string_view()),
        }
        table = pq.read_table(write_parquet(path, vectors[start:stop], **columns))
        pq.write_table(table.replace_schema_metadata({"by": "us"}), path, 300, compression="zstd")
    return folder


@pytest.fixture(scope="module")
def made(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("dataset")
    return *dedup(folder / "run", client, write_shards(folder / "data")), folder / "data"


@pytest.fixture
def export(made, client):
    def call(target, dataset=True, run=made[0], **options):
        run.select().export(target, dataset=dataset, client=client, progress=False, **options)
        return target

    return call


def test_parquet_keeps_its_files_columns_and_codec(made, export, tmp_path):
    _, found, data = made
    out = export(tmp_path / "clean")
    assert set(snapshot(tmp_path)) == {out / name for name in CUTS}
    assert os.listdir(tmp_path) == ["clean"]
    for name, (start, stop) in CUTS.items():
        before, after = pq.read_table(data / name), pq.read_table(out / name)
        assert after.schema.equals(before.schema, check_metadata=True)
        assert after.to_pylist() == pick(before.to_pylist(), found["keep"][start:stop])
    assert pq.read_metadata(out / "b/0.parquet").row_group(0).column(0).compression == "ZSTD"


def test_removed_records_say_what_they_matched_and_lose_no_column(made, export, tmp_path):
    found = made[1]
    table, gone = pq.read_table(export(tmp_path / "gone.parquet", rows="removed")), ~found["keep"]
    assert table["id"].to_pylist() == pick(IDS, gone)
    np.testing.assert_array_equal(table["score"], np.flatnonzero(gone))
    np.testing.assert_array_equal(table["dedup_score"], found["score"][gone])
    np.testing.assert_array_equal(table["duplicate_of"], found["duplicate_of"][gone])
    assert table["duplicate_of_id"].to_pylist() == [IDS[row] for row in found["duplicate_of"][gone]]
    assert set(table["reason"].to_pylist()) == {"duplicate"}


def zstd(data):
    return pa.input_stream(pa.py_buffer(data), compression="zstd").read()


@pytest.mark.parametrize(
    ("suffix", "unpack"),
    [
        ("", bytes),
        (".gz", gzip.decompress),
        (".xz", lzma.decompress),
        (".bz2", bz2.decompress),
        (".zst", zstd),
    ],
)
def test_json_lines_are_copied_byte_for_byte(made, export, tmp_path, suffix, unpack):
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + b"\n".join(LINES)))
    out = export(tmp_path / f"out.jsonl{suffix}", tmp_path / "in.jsonl.gz")
    assert unpack(out.read_bytes()) == b"\xef\xbb\xbf" + b"".join(pick(LINES, made[1]["keep"]))


def test_files_joined_into_one_keep_their_lines_apart(made, export, tmp_path):
    cut = int(np.flatnonzero(made[1]["keep"])[900]) + 1
    (tmp_path / "0.jsonl").write_bytes(b"".join(LINES[:cut]).rstrip())
    (tmp_path / "1.jsonl").write_bytes(b"")
    (tmp_path / "2.jsonl").write_bytes(b"".join(LINES[cut:]))
    out = export(tmp_path / "out.jsonl", str(tmp_path / "[0-9].jsonl"), rows="all")
    lines = [json.loads(line) for line in out.read_bytes().splitlines()]
    assert [(line["id"], line["keep"]) for line in lines] == list(
        zip(IDS, made[1]["keep"], strict=True)
    )
    assert out.read_bytes().startswith(LINES[0].rstrip()[:-1] + b',"row":0,')


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_csv_keeps_its_title_quotes_and_decimal_commas(made, export, tmp_path, encoding):
    found, top = made[1], "Export of May\r\n\r\nid;text;price\r\n"
    lines = [
        f'{name};"two\nlines; ""quoted""";1,5{";" * (n % 70 == 6)}\r\n'
        for n, name in enumerate(IDS)
    ]
    (source := tmp_path / "in.csv").write_bytes((top + "".join(lines)).encode(encoding))
    kept = export(tmp_path / "kept.csv", source).read_bytes()
    assert kept == (top + "".join(pick(lines, found["keep"]))).encode(encoding)
    gone = export(tmp_path / "gone.csv", source, rows="removed").read_bytes().decode(encoding)
    rows = list(csv.DictReader(io.StringIO(gone.partition("\r\n\r\n")[2], ""), delimiter=";"))
    assert {(row["text"], row["price"]) for row in rows} == {('two\nlines; "quoted"', "1,5")}
    assert not any("." in row["score"] for row in rows)
    scores = np.array([row["score"].replace(",", ".") for row in rows], np.float32)
    np.testing.assert_array_equal(scores, found["score"][~found["keep"]])


def test_an_id_added_to_a_csv_is_no_formula(client, export, tmp_path):
    ids = [f"={row}" for row in range(200)]
    run, _ = dedup(tmp_path / "run", client, rows=200, ids=ids)
    (tmp_path / "in.csv").write_text("\n".join(["id", *ids]))
    with open(export(tmp_path / "gone.csv", tmp_path / "in.csv", run, rows="removed")) as file:
        rows = list(csv.DictReader(file))
    assert {(row["id"][0], row["duplicate_of_id"][:2]) for row in rows} == {("=", "'=")}


@pytest.mark.parametrize("kind", ["file", "stream"])
def test_arrow_files_stay_of_their_kind(made, export, tmp_path, kind):
    table = pa.table({"n": range(ROWS)})
    with getattr(pa.ipc, f"new_{kind}")(tmp_path / "in.arrow", table.schema) as writer:
        writer.write_table(table, 1000)
    out = getattr(pa.ipc, f"open_{kind}")(export(tmp_path / "out.arrow", tmp_path / "in.arrow"))
    np.testing.assert_array_equal(out.read_all()["n"], np.flatnonzero(made[1]["keep"]))


def test_named_records_in_another_order_are_matched_by_id(made, export, tmp_path, tune):
    tune(bucket_rows=600, join_block_rows=512)
    order = np.random.default_rng(0).permutation(ROWS)
    lines = [LINES[row] for row in order]
    (tmp_path / "in.jsonl").write_bytes(b"".join(lines))
    out = export(tmp_path / "out.jsonl", tmp_path / "in.jsonl")
    assert out.read_bytes() == b"".join(pick(lines, made[1]["keep"][order]))


def test_repeated_ids_are_taken_by_position(client, export, tmp_path):
    run, found = dedup(tmp_path / "run", client, rows=200, ids=[row // 2 for row in range(200)])
    lines = [f'{{"id": {row // 2}, "row": {row}}}\n' for row in range(200)]
    (source := tmp_path / "in.jsonl").write_text("".join(lines))
    assert export(tmp_path / "out.jsonl", source, run).read_text() == "".join(
        pick(lines, found["keep"])
    )
    source.write_text("".join(lines[::-1]))
    with pytest.raises(InputError, match="is repeated in"):
        export(tmp_path / "out.jsonl", source, run)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (LINES[:-1], "no record has 1 of the ids, such as 'doc-2499'"),
        ([*LINES, b'{"id": "new"}'], "never saw 1 of the ids, such as 'new'"),
        ([b'{"text": "no id"}\n'] * 7, "7 records, and the run has 2,500 rows"),
    ],
)
def test_other_records_are_refused_and_leave_nothing(export, tmp_path, lines, message):
    (tmp_path / "in.jsonl").write_bytes(b"".join(lines))
    with pytest.raises(InputError, match=message):
        export(tmp_path / "out", tmp_path / "in.jsonl")
    assert os.listdir(tmp_path) == ["in.jsonl"]


def test_a_changed_source_is_refused_and_a_copy_is_taken(client, export, tmp_path):
    source = write_parquet(tmp_path / "in.parquet", embeddings(200), n=range(200))
    run, found = dedup(tmp_path / "run", client, source)
    shutil.copy(source, tmp_path / "copy.parquet")
    write_parquet(source, embeddings(200), n=range(200, 0, -1))
    os.symlink(tmp_path, tmp_path / "alias")
    for dataset in (True, source, tmp_path / "alias/in.parquet"):
        with pytest.raises(InputError, match=r"in\.parquet has changed since"):
            export(tmp_path / "out.parquet", dataset, run)
    out = export(tmp_path / "out.parquet", tmp_path / "copy.parquet", run)
    np.testing.assert_array_equal(pq.read_table(out)["n"], np.flatnonzero(found["keep"]))


def test_a_dataset_never_replaces_an_input_or_anothers_files(made, export, tmp_path):
    run, _, data = made
    (tmp_path / "in.jsonl").write_bytes(b"".join(LINES))
    before = snapshot(data), snapshot(tmp_path)
    for target in (data, data / "b/0.parquet", data.parent, run.path):
        with pytest.raises(InputError, match="an input or a part of the run"):
            export(target)
    with pytest.raises(InputError, match="an input"):
        export(tmp_path / "in.jsonl", tmp_path / "in.jsonl")
    with pytest.raises(InputError, match=r'holds "in\.jsonl", which no export'):
        export(tmp_path)
    with pytest.raises(InputError, match="another format"):
        export(tmp_path / "out.csv")
    assert (snapshot(data), snapshot(tmp_path)) == before


def test_an_earlier_export_is_replaced_unless_it_was_touched(made, export, client, tmp_path):
    run, out = made[0], export(tmp_path / "out")
    run.select(eps=0.01).export(out, dataset=True, client=client, progress=False)
    assert pq.read_table(out)["id"].to_pylist() == sorted(
        pick(IDS, decisions(run, eps=0.01)["keep"])
    )
    assert sorted(os.listdir(out)) == ["a", "b"]
    (out / "b/0.parquet").write_bytes(b"my own work")
    with pytest.raises(InputError, match="which no export of this run wrote"):
        export(out)


def test_after_a_full_disk_only_what_is_missing_is_written(export, tmp_path, tune):
    expected = [*snapshot(export(tmp_path / "whole")).items()]
    copy, names, full = current("copy_tables"), [], ["b/0.parquet"]

    def failing(originals, file, name):
        names.append(name)
        losses = copy(originals, file, name)
        if name in full:
            raise OSError(errno.ENOSPC, "No space left on device")
        return losses

    tune(copy_tables=failing)
    with pytest.raises(OSError, match="No space"):
        export(tmp_path / "out")
    assert not (tmp_path / "out").exists()
    (shortened,) = tmp_path.glob(".out.partial/**/part-10.parquet")
    shortened.write_bytes(b"PAR1")
    names.clear(), full.clear()
    out = export(tmp_path / "out")
    assert sorted(names) == ["a/part-10.parquet", "b/0.parquet"]
    assert snapshot(out) == {out / p.relative_to(tmp_path / "whole"): data for p, data in expected}
    assert sorted(os.listdir(tmp_path)) == ["out", "whole"]


def test_a_dataset_goes_to_a_url(made, export, tmp_path):
    system, top = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    for _ in range(2):
        export(f"memory:/{top}/out")
    assert sorted(system.find(top)) == sorted(f"{top}/out/{name}" for name in CUTS)
    table = pq.read_table(io.BytesIO(system.cat(f"{top}/out/a/part-2.parquet")))
    assert table["id"].to_pylist() == pick(IDS, made[1]["keep"][:700])


@pytest.mark.parametrize("order", [None, slice(None), slice(None, None, -1)])
def test_an_image_folder_becomes_links_with_the_same_labels(client, export, tmp_path, order):
    names = sorted(f"{'ab'[row % 2]}/deep/{row}.png" for row in range(200))
    for name in names:
        (tmp_path / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / name).write_text(name)
    (tmp_path / "images/0-empty").mkdir()
    names = names[order or slice(None)]
    run, found = dedup(tmp_path / "run", client, rows=200, ids=order and names)
    out = export(tmp_path / "kept", tmp_path / "images", run)
    listing = list_images(out, allow_empty=True)
    assert listing.classes == ("0-empty", "a", "b")
    assert listing.ids().to_pylist() == sorted(pick(names, found["keep"]))
    assert all(
        (out / n).is_symlink() and (out / n).read_text() == n for n in listing.ids().to_pylist()
    )
    with open(export(out, tmp_path / "images", run, rows="removed") / "decisions.csv") as file:
        assert [int(row["row"]) for row in csv.DictReader(file)] == pick(range(200), ~found["keep"])
    assert len(list_images(out, allow_empty=True)) == (~found["keep"]).sum()
    with pytest.raises(InputError, match="lies in, an input"):
        export(tmp_path / "images/clean", tmp_path / "images", run)
    (tmp_path / "images/a/new.png").touch()
    with pytest.raises(InputError, match=r"201 images|1 new"):
        export(tmp_path / "again", tmp_path / "images", run)


def test_the_flag_takes_a_source_or_none(made, client, tmp_path, capsys):
    run, found, data = made
    with client.as_current():
        for name, source in (
            ("a", ["--dataset"]),
            ("b", ["--dataset", str(data)]),
            ("c", ["--dataset="]),
        ):
            assert cli(["export", run.path, str(tmp_path / f"{name}.parquet"), *source]) == 0
            assert f"{found['keep'].sum():,} records" in capsys.readouterr().out
    assert len(set(snapshot(tmp_path).values())) == 1
    assert cli(["export", run.path, "--dataset", str(tmp_path / "d.parquet")]) == 2
    assert "'OUTPUT'. It goes before --dataset" in capsys.readouterr().err


@pytest.mark.system
def test_worker_processes_write_the_same_bytes(made, export, tmp_path):
    flags = "--rows", "removed", "--dataset", "--workers", 2
    done = command("export", made[0].path, tmp_path / "far.parquet", *flags)
    assert done.returncode == 0, done.stderr
    near = export(tmp_path / "near.parquet", rows="removed")
    assert (tmp_path / "far.parquet").read_bytes() == near.read_bytes()


def test_an_extended_run_writes_each_id_once(client, export, tmp_path):
    vectors = embeddings(300)
    for name, rows in (("may", slice(0, 200)), ("june", slice(150, 300))):
        write_parquet(tmp_path / f"{name}.parquet", vectors[rows], id=IDS[rows])
    may, _ = dedup(tmp_path / "may", client, tmp_path / "may.parquet")
    run = read(tmp_path / "june.parquet").extend(may).run(tmp_path / "june", client=client)
    out, keep = export(tmp_path / "out", run=run), decisions(run)["keep"]
    assert pq.read_table(out / "may.parquet")["id"].to_pylist() == pick(IDS, keep[:200])
    assert pq.read_table(out / "june.parquet")["id"].to_pylist() == pick(IDS[200:], keep[200:])


def test_a_match_with_a_reference_is_added_by_name(client, export, tmp_path):
    vectors = embeddings(200, copies=0)
    np.save(reference := tmp_path / "test.npy", vectors[[70, 9]])
    pipeline = read(write_parquet(tmp_path / "in.parquet", vectors)).against(reference, eps=0.001)
    run = pipeline.run(tmp_path / "run", client=client)
    table = pq.read_table(export(tmp_path / "out.parquet", run=run, rows="removed"))
    assert table.select(["row", "reason", "reference", "reference_row"]).to_pydict() == {
        "row": [9, 70],
        "reason": ["reference"] * 2,
        "reference": [str(reference)] * 2,
        "reference_row": [1, 0],
    }
    with pytest.raises(InputError, match="an input"):
        run.select().export(reference)


def test_an_image_edited_after_it_was_embedded_is_refused(client, export, tmp_path):
    paths = write_images(tmp_path / "images", 12, 8)
    run = embed(tmp_path / "images", pixels).dedup(0.01).run(tmp_path / "run", client=client)
    assert len(list_images(export(tmp_path / "out", run=run))) == 6
    paths[0].write_bytes(paths[5].read_bytes())
    with pytest.raises(InputError, match=r"0\.png has changed since"):
        export(tmp_path / "out", run=run)


def test_an_empty_run_exports_its_columns_and_no_record(client, export, tmp_path):
    source = write_parquet(tmp_path / "in.parquet", embeddings(0), id=pa.array([], pa.string()))
    run = read(source).dedup().run(tmp_path / "run", client=client)
    assert pq.read_table(export(tmp_path / "out.parquet", run=run)).equals(pq.read_table(source))
    run.select().export(tmp_path / "out.csv", eps=[0.01])
    assert (tmp_path / "out.csv").read_text().endswith(",reason,keep_0.01\n")
