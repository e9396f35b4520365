"""The same pictures give the same decisions, columns, thumbnails and exports wherever they lie."""

import json
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup import InputError
from daskdedup.embedding.items import open_records
from daskdedup.embedding.write_store import write_store
from daskdedup.execute.clusters.choice import Where
from daskdedup.formats.raw import looks_raw
from tests.media import CountingPixels, encoded, picture, write_files, write_tar
from tests.models import pixels, write_jsonl

# The second and the last are larger copies of the first and the third.
SHAPES = [(0, (32, 24)), (0, (64, 48)), (1, (32, 24)), (2, (32, 24)), (1, (48, 36))]
FILES = {f"{n}.png": encoded(picture(*shape)) for n, shape in enumerate(SHAPES)}
LARGEST = [1, 3, 4]


def folder(root):
    return write_files(root / "photos", FILES)


def tars(root, suffix=".tar"):
    for shard, numbers in enumerate(([0, 1, 2], [3, 4])):
        files = {}
        for n in numbers:
            facts = {"id": 7, "url": f"u{n}", "score": None if n < 2 else n / 2, "m": {"k": n % 2}}
            files |= {f"{n}.png": FILES[f"{n}.png"], f"{n}.txt": b"caption %d" % n}
            files[f"{n}.json"] = facts
        write_tar(root / f"shards/{shard:05}{suffix}", files)
        # What img2dataset leaves beside each.
        beside = pa.table(
            {"caption": ["a b c"], "status": ["success"], "width": [1], "height": [2]}
        )
        pq.write_table(beside, root / f"shards/{shard:05}.parquet")
        (root / f"shards/{shard:05}_stats.json").write_text('{"count": 3}')
    return root / "shards"


def parquet(root, cells=None):
    structs = [{"bytes": data, "path": name} for name, data in FILES.items()]
    table = pa.table({"picture": cells or structs, "label": list("aabbb")})
    pq.write_table(table, root / "train.parquet", row_group_size=2)
    return root / "train.parquet"


def paths(root):
    folder(root)
    return write_jsonl(root / "paths.jsonl", file=[f"photos/{name}" for name in FILES], n=range(5))


def listed(root, name="list.txt", separator=" "):
    folder(root)
    (root / name).write_text("".join(f"photos/{one}{separator}cat\n" for one in FILES))
    return root / name


def dataset(root):
    import datasets

    cells = [{"bytes": data, "path": None} for data in FILES.values()]
    return datasets.Dataset.from_dict({"image": cells}).cast_column("image", datasets.Image())


SOURCES = {
    "folder": folder,
    "tars": tars,
    "compressed tars": lambda root: tars(root, ".tar.gz"),
    "structs": parquet,
    "bytes": lambda root: parquet(root, list(FILES.values())),
    "paths": paths,
    "list": listed,
    "list as CSV": lambda root: listed(root, "list.csv", ","),
    "list with spaces as CSV": lambda root: listed(root, "list.csv"),
    "frame": lambda root: pd.DataFrame({"jpeg": list(FILES.values())}),
}


def kept(result):
    return list(result.select().stream())


def records_in(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).num_rows
    if path.is_file():
        return len(path.read_text().splitlines())
    members = [name for shard in path.glob("*.tar") for name in read_tar(shard)]
    return sum(name.endswith(".png") for name in members or map(str, path.iterdir()))


def read_tar(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


@pytest.mark.parametrize(
    "make",
    [*map(pytest.param, SOURCES.values()), pytest.param(dataset, marks=pytest.mark.system)],
    ids=[*SOURCES, "dataset"],
)
def test_every_source_keeps_the_largest_copies_and_shows_and_exports_them(
    make, run, tmp_path, client
):
    source = make(tmp_path)
    result = run(daskdedup.records(source).embed(pixels).dedup(keep="pixels:desc"))
    assert kept(result) == LARGEST
    daskdedup.write_report(result, tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") >= 4
    if hasattr(source, "suffix"):
        clean = tmp_path / f"clean{source.suffix}"
        result.select().export(clean, dataset=True, client=client, progress=False)
        assert records_in(clean) == 3


@pytest.mark.parametrize("name", ["folder", "tars", "structs", "paths"])
def test_a_filter_on_sizes_comes_before_the_model(name, run, tmp_path):
    model, sizes = CountingPixels(), [len(data) for data in FILES.values()]

    def large(table):
        assert list(zip(table["width"], table["height"], strict=True)) == [s for _, s in SHAPES]
        assert table["bytes"].tolist() == sizes
        return table["pixels"] > 1000

    records = daskdedup.records(SOURCES[name](tmp_path)).filter(large)
    assert kept(run(records.embed(model, dim=48).dedup(keep="fidelity:desc"))) == [1, 4]
    assert model.count == 2


def test_a_sample_goes_by_its_key_and_has_its_fields_and_caption_as_columns(run, tmp_path):
    def look(table):
        assert table["txt"].tolist() == [f"caption {n}" for n in range(5)]
        np.testing.assert_equal(table["score"], [np.nan, np.nan, 1, 1.5, 2])
        assert table["m.k"].tolist() == [0, 1, 0, 1, 0]
        return table["url"] != "u3"

    records = daskdedup.records(f"{tars(tmp_path)}/{{00000..00001}}.tar")
    result = run(records.filter(look).embed(pixels).dedup(keep="score:desc"))
    result.select().export(tmp_path / "kept.txt")
    assert (tmp_path / "kept.txt").read_text().split() == ["0", "4"]


def test_tars_whose_keys_start_again_are_exported_by_position(run, tmp_path, client):
    for shard, seeds in enumerate(([0, 1], [2, 0])):
        files = {f"{n}.png": encoded(picture(seed)) for n, seed in enumerate(seeds)}
        write_tar(tmp_path / f"in/{shard}.tar", files)
    result = run(daskdedup.embed(tmp_path / "in", pixels).dedup(keep="first"))
    result.select().export(tmp_path / "out", dataset=True, shards=3, client=client, progress=False)
    assert read_tar(tmp_path / "out/00002.tar") == {"0.png": encoded(picture(2))}


def test_a_sample_with_two_images_is_refused_until_one_is_named(run, tmp_path):
    both = {f"{n}.{side}.png": FILES[f"{n}.png"] for n in range(3) for side in ("left", "right")}
    source = write_tar(tmp_path / "pairs.tar", both)
    with pytest.raises(InputError, match=r"sample 0 has several images.*--image left\.png"):
        run(daskdedup.embed(source, pixels).dedup())
    assert run(daskdedup.embed(source, pixels, image="right.png").dedup()).select().kept == 2


def test_two_columns_of_images_are_refused_until_one_is_named(run, tmp_path):
    cells = list(FILES.values())
    pq.write_table(pa.table({"a": cells, "b": cells[:1] * 5}), source := tmp_path / "two.parquet")
    with pytest.raises(InputError, match=r"several columns of images or clips, \['a', 'b'\]"):
        run(daskdedup.embed(source, pixels).dedup())
    assert run(daskdedup.embed(source, pixels, image="b").dedup()).select().kept == 1


def test_a_caption_is_still_embedded_unless_the_images_are_named(run, tmp_path):
    table = pa.table({"image": list(FILES.values()), "text": ["one and the same"] * 5})
    pq.write_table(table, source := tmp_path / "pairs.parquet")
    assert run(daskdedup.embed(source, "minhash").dedup()).select().kept == 1
    both = daskdedup.embed(source, pixels, image="image").dedup().embed("minhash", text="text")
    assert [step.duplicates for step in run(both.dedup())._result.manifest.dedups] == [2, 2]


def test_relative_paths_may_start_from_the_current_folder(run, tmp_path, monkeypatch):
    folder(tmp_path), (tmp_path / "lists").mkdir(), monkeypatch.chdir(tmp_path)
    source = write_jsonl(tmp_path / "lists/a.jsonl", file=[f"photos/{name}" for name in FILES])
    result = run(daskdedup.embed(source, pixels).dedup(keep="bytes:desc"))
    monkeypatch.chdir("/")
    daskdedup.write_report(result, tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") >= 4


def test_a_replaced_file_behind_a_path_changes_the_result(run, tmp_path):
    pipeline = daskdedup.embed(paths(tmp_path), pixels, version="1").dedup(keep="first")
    assert kept(run(pipeline, tmp_path / "run")) == [0, 2, 3]
    picture(9).save(tmp_path / "photos/1.png")
    assert kept(run(pipeline, tmp_path / "run")) == [0, 1, 2, 3]


def test_a_null_cell_is_an_invalid_row(run, tmp_path):
    source = parquet(tmp_path, [None, *list(FILES.values())[1:]])
    with pytest.raises(InputError, match=r"train\.parquet: row 0 has no image"):
        run(daskdedup.embed(source, pixels).dedup())
    summary = run(daskdedup.embed(source, pixels, on_invalid="drop").dedup()).summary
    assert (summary["invalid"], summary["kept"]) == (1, 3)


def test_a_tables_own_width_is_not_hidden(run, tmp_path):
    table = pa.table({"image": list(FILES.values()), "width": [9, 1, 9, 1, 1]})
    pq.write_table(table, source := tmp_path / "own.parquet")
    assert kept(run(daskdedup.embed(source, pixels).dedup(keep="width:desc"))) == [0, 2, 3]


@pytest.mark.parametrize("name", ["folder", "tars", "structs"])
def test_a_store_and_a_run_keep_the_sizes(name, run, tmp_path, client):
    given = daskdedup.embed(SOURCES[name](tmp_path), pixels)._input
    write_store(given, tmp_path / "store.zarr", Where(client))
    first = run(daskdedup.read(tmp_path / "store.zarr").dedup(keep="pixels:desc"))
    again = run(daskdedup.read(run(daskdedup.Pipeline(given).dedup())).dedup(keep="height:desc"))
    assert kept(first) == kept(again) == LARGEST
    assert json.loads((tmp_path / "store.zarr/zarr.json").read_text())["attributes"]["way"] == {
        "upright": True
    }


def test_tars_are_held_against_a_folder_and_extended(run, tmp_path):
    shards, reference = tars(tmp_path), write_files(tmp_path / "test", {"a.png": FILES["3.png"]})
    first = run(daskdedup.embed(shards / "00000.tar", pixels).dedup(keep="pixels:desc"))
    assert kept(run(daskdedup.embed(shards, pixels).against(reference).extend(first))) == [1, 2]


def test_an_archive_that_is_no_tar_gets_advice(run, tmp_path):
    (tmp_path / "photos.zip").write_bytes(b"PK")
    with pytest.raises(InputError, match="unpack it, and give the folder"):
        run(daskdedup.embed(tmp_path / "photos.zip", pixels).dedup())


def test_an_extensions_sizes_are_exported_beside_its_records_columns(run, tmp_path):
    shards = tars(tmp_path)
    first = run(daskdedup.embed(shards / "00000.tar", pixels).dedup(keep="pixels:desc"))
    extended = run(daskdedup.embed(shards, pixels).extend(first))
    extended.select().export(path := tmp_path / "all.parquet", rows="all", columns="url,width")
    widths = [width for _, (width, _) in SHAPES]
    assert pq.read_table(path).to_pydict() == {"url": [f"u{n}" for n in range(5)], "width": widths}


def test_a_run_is_sorted_by_its_sizes_again_when_its_records_are_gone(run, tmp_path):
    first = run(daskdedup.embed(source := parquet(tmp_path), pixels).dedup())
    source.unlink()
    assert kept(run(daskdedup.read(first).dedup(keep="pixels:desc"))) == LARGEST
    with pytest.raises(InputError, match=r'out of reach.*no column "label"'):
        run(daskdedup.read(first).dedup(within="label"))


def test_a_lists_label_may_have_a_dot(run, tmp_path):
    folder(tmp_path)
    (source := tmp_path / "cub.txt").write_text("".join(f"photos/{n} 001.Auk\n" for n in FILES))
    assert kept(run(daskdedup.embed(source, pixels).dedup(keep="pixels:desc"))) == LARGEST


@pytest.mark.parametrize(
    ("start", "advice"), [("far", "neither in its folder"), ("http://127.0.0.1:1", "--video path")]
)
def test_a_list_whose_files_are_not_at_hand_says_so(start, advice, run, tmp_path):
    (source := tmp_path / "list.txt").write_text(f"{start}/a.mp4 3\n{start}/b.mp4 4\n")
    with pytest.raises(InputError, match=rf"lists files such as '{start}/a\.mp4'.*{advice}"):
        run(daskdedup.embed(source, pixels).dedup())
    assert run(daskdedup.embed(source, "minhash", text="text").dedup()).summary["rows"] == 2


@pytest.mark.parametrize(
    ("member", "text", "rows"), [("a.bin", None, 3), ("a.png", "text", 3), ("a.png", None, 1)]
)
def test_lines_beside_a_tar_are_read_unless_it_has_images(member, text, rows, tmp_path):
    write_tar(tmp_path / "in/backup.tar", {member: FILES["0.png"]})
    (tmp_path / "in/a.txt").write_text("one fine day\nanother day\none fine day\n")
    assert open_records(daskdedup.embed(tmp_path / "in", text=text)._input).rows == rows


def test_vectors_among_clips_are_read_and_labels_among_them_are_not(tmp_path):
    root = write_files(tmp_path / "in", {f"{n}.mp4": b"clip" for n in range(4)})
    (root / "labels.csv").write_text("file,start,end,label\n0.mp4,0.5,10.5,3\n")
    assert looks_raw([str(root)])
    write_jsonl(root / "clips.jsonl", embedding=np.linspace(-1, 1, 32).reshape(2, 16).tolist())
    assert not looks_raw([str(root)])


def test_what_a_whole_tar_lacks_is_null_in_it(run, tmp_path):
    write_tar(tmp_path / "in/0.tar", {"lost.txt": b"a caption alone"})
    write_tar(tmp_path / "in/1.tar", {"a.png": FILES["0.png"]})
    write_tar(tmp_path / "in/2.tar", {"b.png": FILES["1.png"], "b.json": {"score": 1}})
    with pytest.raises(InputError, match=r"0\.tar: sample lost has no image"):
        run(daskdedup.embed(tmp_path / "in", pixels).dedup())
    pipeline = daskdedup.embed(tmp_path / "in", pixels, on_invalid="drop")
    result = run(pipeline.dedup(keep="score:desc"))
    assert kept(result) == [2]
    daskdedup.write_report(result, tmp_path / "page.html")
    assert (tmp_path / "page.html").read_text().count("data:image/jpeg") >= 2
