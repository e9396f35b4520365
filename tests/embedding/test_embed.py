import gzip
import json
import os
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import daskdedup
from daskdedup import InputError
from daskdedup.embedding.write_store import write_store
from daskdedup.execute.clusters.choice import Where
from daskdedup.formats import files
from daskdedup.training.images import ImageFolder
from tests.cases import decisions
from tests.models import WIDTH, hashed, pixels, sentences, write_images, write_jsonl


@pytest.fixture
def run(client, tmp_path):
    return lambda pipeline, name="run": pipeline.run(tmp_path / name, client=client, progress=False)


@pytest.fixture
def folder(tmp_path):
    seeds = {"cat/1.png": 1, "cat/2.png": 1, "cat/3.png": 2, "dog/1.png": 1, "dog/2.png": 3}
    return write_images(tmp_path / "images", seeds)


def vectors(run):
    return run.vectors.compute(scheduler="synchronous")


def source(run):
    return json.loads(Path(run.path, "manifest.json").read_text())["source"]


class Recorder:
    """`hashed`, keeping each batch."""

    def __init__(self, failing=None):
        self.batches, self.failing = [], failing

    def __call__(self, texts):
        if self.failing in texts:
            raise InputError("planted")
        self.batches.append(texts)
        return hashed(texts)

    @property
    def texts(self):
        return [text for batch in self.batches for text in batch]


@pytest.mark.parametrize("kind", ["jsonl", "jsonl.gz", "csv", "parquet", "txt", "list", "dicts"])
def test_every_source_gives_the_models_vectors_in_row_order(kind, run, tmp_path):
    texts, given = sentences(1100), tmp_path / f"in.{kind}"
    lines = write_jsonl(tmp_path / "in.jsonl", text=texts).read_bytes()
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress(lines))
    (tmp_path / "in.csv").write_text("text,n\n" + "".join(f"{text},1\n" for text in texts))
    (tmp_path / "in.txt").write_text("\r\n".join(texts), "utf-8-sig")
    pq.write_table(pa.table({"body": pa.array(texts).dictionary_encode()}), tmp_path / "in.parquet")
    given = {"list": texts, "dicts": [{"q": text} for text in texts]}.get(kind, given)
    found = run(daskdedup.embed(given, hashed, text="q" if kind == "dicts" else None))
    np.testing.assert_array_equal(vectors(found), hashed(texts).astype(np.float32))


def test_texts_are_batched_by_length_and_repeats_are_embedded_once(run):
    model, texts = Recorder(), sentences(100)
    found = run(daskdedup.embed(texts * 3, model, batch_size=10, dim=WIDTH).dedup(0, keep="first"))
    assert sorted(model.texts) == sorted(texts)
    assert [len(batch) for batch in model.batches] == [10] * 10
    assert list(map(len, model.texts)) == sorted(map(len, texts), reverse=True)
    assert found.select().stream().to_numpy().tolist() == list(range(100))


def test_batches_do_not_depend_on_how_the_input_is_split(run, tmp_path, tune):
    tune(embed_lead_in=1)
    texts, models = sentences(2200), [Recorder(), Recorder()]
    whole = tmp_path / "whole.jsonl.gz"
    whole.write_bytes(gzip.compress(write_jsonl(tmp_path / "a.jsonl", text=texts).read_bytes()))
    parts = [write_jsonl(tmp_path / f"{n}.jsonl", text=texts[n : n + 900]) for n in (0, 900, 1800)]
    first = run(daskdedup.embed(whole, models[0]), "one")
    second = run(daskdedup.embed(parts, models[1]), "two")
    assert sorted(models[0].batches) == sorted(models[1].batches)
    np.testing.assert_array_equal(vectors(first), vectors(second))


def test_several_columns_are_embedded_apart_normalised_and_joined(run, tmp_path):
    path = write_jsonl(tmp_path / "in.jsonl", q=["a", "b", "c", None], a=["b", None, " ", None])
    found = run(daskdedup.embed(path, hashed, text=["q", "a"], on_invalid="drop"))
    a, b, c = (unit := hashed("abc")) / np.linalg.norm(unit, axis=1, keepdims=True)
    expected = [[*a, *b], [*b, *0 * b], [*c, *0 * c], [0] * 2 * WIDTH]
    np.testing.assert_allclose(vectors(found), expected, atol=1e-6)
    assert found.summary["warnings"] == [f"1 row is invalid: {path}: row 3 has no text"]


def test_text_that_looks_like_a_number_is_embedded_as_typed(run, tmp_path):
    (tmp_path / "in.csv").write_text("id,text\n1,1.10\n2,1.1\n")
    found = run(daskdedup.embed(tmp_path / "in.csv", hashed))
    np.testing.assert_array_equal(vectors(found), hashed(["1.10", "1.1"]).astype(np.float32))


@pytest.mark.parametrize(("sharing", "warned"), [(1200, True), (400, True), (60, False)])
def test_a_common_prefix_is_warned_of(sharing, warned, run):
    prefix = "Answer the following question as well as you are able to: "
    texts = [prefix * (n % (1200 // sharing) == 0) + t for n, t in enumerate(sentences(1200))]
    warnings = run(daskdedup.embed(texts, hashed)).summary["warnings"]
    expected = f"{sharing:,} different texts share a common prefix of {len(prefix)} characters"
    assert [warning.startswith(expected) for warning in warnings] == [True] * warned


def test_copies_of_one_text_are_no_common_prefix(run):
    assert not run(daskdedup.embed(["word " * 30] * 50, hashed)).summary["warnings"]


def test_an_interrupted_embedding_goes_on_from_its_finished_units(run, tmp_path):
    texts = sentences(2560)
    path, model = write_jsonl(tmp_path / "in.jsonl", text=texts), Recorder(failing=texts[-1])
    pipeline = daskdedup.embed(path, model, version="1", dim=WIDTH)
    with pytest.raises(InputError, match="planted"):
        run(pipeline)
    model.batches, model.failing = [], None
    found = run(pipeline)
    assert sorted(model.texts) == sorted(texts[2048:])
    np.testing.assert_array_equal(vectors(found), hashed(texts).astype(np.float32))
    assert not list(Path(found.path).glob("stages/embed-*"))


@pytest.mark.system
def test_vectors_are_reused_only_while_the_model_and_the_input_are_known_to_be_the_same(
    run, tmp_path
):
    path = write_jsonl(tmp_path / "in.jsonl", text=["a", "b", None])

    def embedded(version, eps=0.1):
        model = Recorder()
        pipeline = daskdedup.embed(path, model, version=version, dim=WIDTH, on_invalid="keep")
        assert len(run(pipeline.dedup(eps)).summary["warnings"]) == 1
        return len(model.texts)

    assert [embedded("1"), embedded("1", 0.2), embedded("2")] == [2, 0, 2]
    write_jsonl(path, text=["a", "c", None])
    assert [embedded("2"), embedded(None), embedded(None)] == [2, 2, 2]


def test_the_records_columns_order_group_and_filter_the_rows(run, tmp_path):
    columns = {"key": list("vwxyz"), "quality": [1, 3, 2, 1, 9], "language": list("eeefe")}
    path = write_jsonl(tmp_path / "in.jsonl", text=["same"] * 5, **columns)
    pipeline = daskdedup.embed(path, hashed, text="TEXT").filter(lambda t: t["quality"] < 9)
    found = run(pipeline.dedup(keep="quality:desc", within="language"))
    rows = decisions(found)
    assert rows["id"][rows["keep"]].tolist() == ["w", "y"]
    listed = [{"path": str(path), "stamp": files.digest(files.Found(str(path)))}]
    listed[0]["checksum"] = source(found)["files"][0]["checksum"]
    records = {"kind": "table", "files": listed, "root": None, "text": ["text"]}
    made = {"model": "hashed", "way": {"long": "whole", "roles": []}, "file_rows": [[str(path), 5]]}
    assert source(found) == {"files": listed, "ids": "key", "records": records, **made}


def test_a_reference_is_embedded_like_the_input(run, tmp_path):
    train = write_jsonl(tmp_path / "train.jsonl", q=["a", "b", "c"], other=list("xyz"))
    test = write_jsonl(tmp_path / "test.jsonl", q=["b", "d"], other=list("ac"))
    found = run(daskdedup.embed(train, hashed, text="q").against(test).dedup())
    assert decisions(found)["keep"].tolist() == [True, False, True]


def test_extending_a_run_by_its_grown_file_adds_the_unseen_rows(run, tmp_path):
    old, new = Recorder(), Recorder()
    path = write_jsonl(tmp_path / "in.jsonl", id=[1, 2], text=["a", "b"])
    earlier = run(daskdedup.embed(path, old).dedup(keep="first"), "earlier")
    write_jsonl(path, id=[1, 2, 3, 4, 5], text=["a", "b", "c", "a", None])
    found = run(daskdedup.embed(path, new, dim=WIDTH, on_invalid="drop").extend(earlier))
    # The earlier texts are overwritten, so the seen rows are checked by their vectors first.
    assert new.texts == ["a", "b", "c", "a"]
    assert decisions(found)["keep"].tolist() == [True, True, True, False, False]
    assert f"{path}: row 4 has no text" in found.summary["warnings"][0]


def test_an_image_folder_has_paths_as_ids_and_a_label(run, folder):
    pipeline = daskdedup.embed(folder, pixels)
    found = run(pipeline.dedup(keep="first", within="label"))
    rows = decisions(found)
    assert rows["id"][~rows["keep"]].tolist() == ["cat/2.png"]
    assert found.select().stream(ImageFolder(folder)).to_numpy().tolist() == [0, 2, 3, 4]
    records = {"kind": "images", "files": [], "root": str(folder), "text": []}
    assert source(found)["records"] == records
    dogs = pipeline.filter(lambda table: (table["label"] == "dog") & (table["target"] == 1))
    assert decisions(run(dogs))["keep"].tolist() == [False, False, False, True, True]


def test_an_unreadable_image_is_named_and_going_on_embeds_nothing_again(run, folder):
    (folder / "cat/0.jpg").write_text("not a picture")
    (folder / "dog/3.png").write_bytes((folder / "dog/2.png").read_bytes()[:60])
    calls = []
    pipeline = daskdedup.embed(
        folder, lambda batch: calls.append(1) or pixels(batch), version="1", dim=48
    )
    with pytest.raises(InputError, match=r"cat/0\.jpg is not an image.*delete or mend it"):
        run(pipeline.dedup())
    summary = run(pipeline.dedup(on_invalid="drop")).summary
    assert (summary["invalid"], summary["kept"], len(calls)) == (2, 3, 1)
    assert "cat/0.jpg" in summary["warnings"][0]
    assert "dog/3.png" in summary["warnings"][0]


def test_different_scans_and_different_icons_are_not_duplicates(run, tmp_path):
    random, root = np.random.default_rng(0), tmp_path / "images"
    root.mkdir()
    for n in range(3):
        Image.fromarray(random.integers(300, 4096, (4, 4), np.uint16)).save(root / f"scan{n}.png")
        icon = np.zeros((4, 4, 4), np.uint8)
        icon[n, :, 3] = 255
        Image.fromarray(icon).save(root / f"icon{n}.png")
    assert len(run(daskdedup.embed(root, pixels).dedup(eps=0.01)).select()) == 6


@pytest.mark.parametrize("column", [pa.array, lambda texts: pd.Series(texts, index=[9, 0, 1])])
def test_a_column_in_memory_is_read_by_position_with_its_nulls(column, run):
    found = vectors(run(daskdedup.embed(column(["a", None, "b"]), hashed, on_invalid="drop")))
    np.testing.assert_allclose(found[[0, 2]], hashed(["a", "b"]), rtol=1e-6)
    assert not found[1].any()


def test_an_image_that_is_written_over_is_embedded_again(run, folder):
    pipeline = daskdedup.embed(folder, pixels, version="1").dedup()
    assert run(pipeline).summary["kept"] == 3
    write_images(folder, {"cat/2.png": 7})
    assert run(pipeline).summary["kept"] == 4


def test_images_outside_the_classes_are_reported(run, folder):
    write_images(folder, {"stray.png": 9})
    assert "in no class folder" in run(daskdedup.embed(folder, pixels)).summary["warnings"][0]


def test_a_run_folder_inside_the_image_folder_is_refused_and_not_left_there(run, folder):
    with pytest.raises(InputError, match="would be a class"):
        run(daskdedup.embed(folder, pixels), "images/run")
    assert sorted(os.listdir(folder)) == ["cat", "dog"]


def test_a_dataset_gives_its_ids_and_labels_and_names_what_it_cannot_read(run, folder):
    (folder / "dog/3.png").write_text("not a picture")
    pipeline = daskdedup.embed(ImageFolder(folder), lambda items: pixels(x for x, _ in items))
    found = run(pipeline.dedup(keep="first", within="label", on_invalid="drop"))
    rows = decisions(found)
    assert rows["id"][~rows["keep"]].tolist() == ["cat/2.png", "dog/3.png"]
    assert "item 5 of the dataset cannot be read" in found.summary["warnings"][0]
    assert source(found)["records"] is None


def test_a_module_gets_stacked_inputs_in_eval_mode_and_is_left_as_it_was(run):
    module = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Dropout(0.5))
    inputs, threads = torch.randn(150, 3, dtype=torch.float64), torch.get_num_threads()
    dataset = torch.utils.data.TensorDataset(inputs, torch.zeros(150))
    found = run(daskdedup.embed(dataset, module, dtype="float16"))
    assert module.training
    assert vectors(found).dtype == np.float16
    np.testing.assert_allclose(vectors(found), module[0](inputs.float()).detach(), atol=5e-3)
    seen = [torch.get_num_threads()]
    (thread := threading.Thread(target=lambda: seen.append(torch.get_num_threads()))).start()
    thread.join()
    assert seen == [threads, threads]


@pytest.mark.system
def test_each_worker_process_makes_the_model_once(tmp_path):
    log, texts = tmp_path / "made", sentences(4096)

    class Model:
        def __init__(self):
            with log.open("a") as file:
                print(os.getpid(), file=file)

        def __call__(self, batch):
            return [[len(text), ord(text[0])] for text in batch]

    found = daskdedup.embed(texts, Model, dim=2).run(tmp_path / "run", workers=2, progress=False)
    made = log.read_text().split()
    assert len(set(made) - {str(os.getpid())}) == len(made) == 2
    assert vectors(found).tolist() == [[len(text), ord(text[0])] for text in texts]


def test_no_rows_are_an_empty_run(run, tmp_path):
    (tmp_path / "in.jsonl").write_text("")
    assert run(daskdedup.embed(tmp_path / "in.jsonl", hashed).dedup()).rows == 0
    assert run(daskdedup.embed([], hashed).dedup()).rows == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"no one clear column of text.*--text.*'q', 'a'"),
        ({"text": "body"}, 'no column "body"'),
        ({"text": "n"}, 'column "n" holds int64, not text'),
        ({"text": ["q", "Q"]}, "named twice"),
        ({"text": "q", "model": lambda texts: [1.0]}, "one vector for each"),
        ({"text": "q", "model": lambda texts: {"a": 1}}, "returned a dict"),
        ({"text": "q", "model": lambda t: np.full((len(t), 2), np.nan)}, "row 0 has a vector that"),
        ({"text": "q", "model": 3}, "a name, a folder or a callable"),
        ({"text": "q", "model": "./nowhere"}, "nowhere is not a folder with a config.json"),
        ({"text": "q", "dim": 5}, "returned 16 values an item"),
        ({"text": "q", "batch_size": 0}, "batch_size is 0"),
        ({"text": "q", "dtype": "int8"}, "float16"),
        ({"text": 3}, "text is 3: give the name"),
        ({"text": ["q", 3]}, "give the name"),
        ({"source": iter("ab")}, "a dataset with a length"),
        ({"source": [{"q": "a"}], "text": "z"}, 'no text under "z"'),
        ({"source": [[1.0]], "model": None}, "strings or Pillow images"),
        ({"source": ["missing.jsonl"]}, "no such file"),
    ],
)
def test_bad_input_gets_one_clear_error(options, message, run, tmp_path):
    pq.write_table(pa.table({"q": ["a"], "a": ["b"], "n": [1]}), tmp_path / "in.parquet")
    with pytest.raises(InputError, match=message):
        run(daskdedup.embed(**{"source": tmp_path / "in.parquet", "model": hashed, **options}))


def test_read_takes_the_shape_of_a_memmap_and_warns_of_repeated_ids(run, tmp_path):
    values = hashed("abc").astype(np.float16)
    values.tofile(tmp_path / "in.dat")
    found = run(daskdedup.read(tmp_path / "in.dat", dim=WIDTH, dtype="float16", ids=list("xyx")))
    np.testing.assert_array_equal(vectors(found), values)
    assert "'x' is in rows 0 and 2" in found.summary["warnings"][0]


def lengths(texts):
    return np.eye(4)[[len(text) for text in texts]]


def test_a_store_has_the_key_that_release_0_1_0_gave_it_so_a_rerun_embeds_nothing(client, tmp_path):
    given = daskdedup.embed(["a", "bb"], lengths, version="1")._input
    write_store(given, tmp_path, Where(client))
    attributes = json.loads((tmp_path / "zarr.json").read_text())["attributes"]
    assert attributes["key"] == "979ad4483a9a4d733ac0"
    assert "embed" not in write_store(given, tmp_path, Where(client))["seconds"]


def test_dim_is_checked_for_a_store_too(client, tmp_path):
    write_store(daskdedup.embed(["a"], lengths, ids=["x"])._input, tmp_path, Where(client))
    with pytest.raises(InputError, match="dim is '4': give a whole number"):
        daskdedup.read(tmp_path, ids="id", dim="4").plan(client=client)
