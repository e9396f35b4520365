import os
import shutil
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import zarr

import daskdedup
from daskdedup import InputError
from daskdedup.results.status import status
from tests.cases import assert_matches, assert_same, decisions, embeddings, snapshot, write_parquet
from tests.dedup.loops import by_loop, same
from tests.models import prose
from tests.tuning import current


def part(found, rows):
    return {name: values[:rows] for name, values in found.items()}


@pytest.mark.parametrize("rule", ["earlier", "greedy"])
@pytest.mark.system
def test_three_generations_where_the_third_repeats_rows_of_the_first(run, tmp_path, rule):
    vectors, ids = embeddings(3300, 8), np.array([f"doc-{n}" for n in range(3300)])
    vectors[3200:] = vectors[:100]
    label = np.where(
        np.arange(3300) % 2, "a", np.where(np.arange(3300) < 2500, "b", "a longer one")
    )
    # The third has 150 ids of the first among its own, and 100 of its vectors under new ids.
    third = np.insert(np.arange(2900, 3300), np.arange(150) * 2, np.arange(500, 650))
    paths = [
        write_parquet(
            tmp_path / f"{n}.parquet", vectors[rows], 100, id=ids[rows], label=label[rows]
        )
        for n, rows in enumerate([np.arange(2500), np.arange(2500, 2900), third])
    ]
    runs = [run(daskdedup.read(paths[0]).dedup(0.05, rule=rule, within="label"))]
    for path in paths[1:]:
        before, files = decisions(runs[-1]), snapshot(runs[-1].path)
        runs.append(run(daskdedup.read(path).extend(runs[-1])))
        assert snapshot(runs[-2].path) == files
        shutil.rmtree(runs[-2].path)
        assert_same(part(decisions(runs[-1]), runs[-2].rows), before)
    found, summary = decisions(runs[-1]), runs[-1].summary
    generation = np.searchsorted([2500, 2900], found["row"], "right")
    order = np.lexsort((found["row"], -found["distance"], generation))
    assert_matches(found, by_loop(vectors, 0.05, rule, order, same(label)))
    np.testing.assert_array_equal(found["id"], ids)
    np.testing.assert_array_equal(runs[-1].vectors.compute(scheduler="sync"), vectors)
    assert not found["keep"][3201::2].any()
    assert (summary["extends"]["added"], summary["extends"]["skipped"]) == (400, 150)
    assert (summary["kept"], summary["duplicates"]) == (found["keep"].sum(), (~found["keep"]).sum())
    assert status(runs[-1].path, verifying=True)["damaged"] == []
    source = runs[-1]._result.manifest.source
    assert ([file.path for file in source.files], source.aligned) == (
        list(map(str, paths)),
        False,
    )


@pytest.mark.parametrize(
    ("search", "new", "capacity"),
    [
        ("cluster", 600, 10**6),
        *(pytest.param(s, 600, 700, marks=pytest.mark.system) for s in ("cluster", "exact")),
    ],
)
def test_new_rows_meet_the_pairs_of_the_earlier_search(run, tune, search, new, capacity):
    tune(capacity=lambda *_: capacity)
    vectors = embeddings(3000 + new, 8)
    options = {"search": search, "clusters": 50, "keep": "first", "recall": 0.9}
    earlier = run(daskdedup.read(vectors[:3000]).dedup(0.05, **options))
    result = run(daskdedup.read(vectors[3000:]).extend(earlier))
    found, summary = decisions(result), result.summary
    compared = same(found["cluster"]) if search == "cluster" else None
    scores, partners = by_loop(vectors, 0.05, "earlier", None, compared)
    assert_matches({n: v[3000:] for n, v in found.items()}, (scores[3000:], partners[3000:]))
    assert_same(part(found, 3000), decisions(earlier))
    assert ("among the new rows" in str(result)) == (search == "cluster")
    assert not {"kmeans", "axes"} & set(summary["seconds"])


def test_a_grown_folder_without_ids_adds_only_its_new_files(run, tmp_path):
    vectors = embeddings(2600, dtype="float16")
    np.save(tmp_path / "1.npy", vectors[:2100])
    earlier = run(daskdedup.read(tmp_path).dedup(0.1, keep="random"))
    np.save(tmp_path / "0.npy", vectors[2100:])
    result = run(daskdedup.read(tmp_path).extend(earlier))
    stored = result._result.manifest.vectors.path
    np.testing.assert_array_equal(zarr.open(result.path, mode="r")[stored], vectors)
    assert os.stat(f"{result.path}/{stored}/c.0.0").st_nlink == 2
    assert result._result.manifest.source.aligned
    assert decisions(result, count=2500)["keep"].sum() == 2500
    again = run(daskdedup.read(tmp_path).extend(result))
    assert again.summary["extends"]["added"] == 0
    assert_same(decisions(again), decisions(result))


@pytest.mark.system
def test_only_unseen_items_are_embedded(run):
    vectors = embeddings(300)
    texts = [f"text {n}" for n in range(300)]

    def model(batch):
        return vectors[[int(text.split()[1]) for text in batch]]

    earlier = run(daskdedup.embed(texts[::2], model, ids=range(0, 300, 2)).dedup(0.1))
    result = run(daskdedup.embed(texts, model, ids=range(300)).extend(earlier))
    ids = decisions(result)["id"]
    np.testing.assert_array_equal(ids, [*range(0, 300, 2), *range(1, 300, 2)])
    np.testing.assert_array_equal(result.vectors.compute(scheduler="sync"), vectors[ids])
    # An even text would now fail to embed.
    vectors[::2] = np.nan
    assert run(daskdedup.embed(texts, model, ids=range(300), dim=32).extend(earlier)).rows == 300


@pytest.mark.system
def test_ids_and_precisions_widen_and_copies_stand_in_for_links(run, monkeypatch):
    vectors = embeddings(2400, dtype="float16")
    earlier = run(daskdedup.read(vectors[:2200], ids=range(2200)).dedup(0.1, keep="first"))
    ids = ["7", *(f"new {n}" for n in range(200))]
    new = dask.array.from_array(vectors[2199:].astype("f4"))
    result = run(daskdedup.read(new, ids=ids).extend(earlier))
    assert decisions(result)["id"].tolist() == [*map(str, range(2200)), *ids[1:]]
    assert_matches(decisions(result), by_loop(vectors, 0.1, "earlier"))

    def refuse(source, target):
        raise OSError(18, "Invalid cross-device link")

    monkeypatch.setattr(os, "link", refuse)
    copied = run(daskdedup.read(vectors[:1], ids=["last"]).extend(result))
    assert {path.stat().st_nlink for path in Path(copied.path).rglob("c.*")} == {1}
    assert decisions(copied)["duplicate_of"][-1] == 0


def test_earlier_steps_see_only_new_rows_and_references_add_up(run, tmp_path):
    vectors, test = np.split(embeddings(1100), [900])
    np.save(tmp_path / "test.npy", test)

    def start(rows):
        return daskdedup.read(vectors[:rows], ids=range(rows))

    earlier = run(start(600).against(tmp_path / "test.npy", 0.1).dedup(count=500, keep="first"))
    steps = (
        start(900).filter(lambda table: table["id"] % 2 == 0).against(tmp_path / "test.npy", 0.1)
    )
    result = run(steps.extend(earlier))
    found, summary = decisions(result), result.summary
    assert_same(part(found, 600), decisions(earlier))
    assert (summary["filtered"], summary["kept"]) == (150, found["keep"].sum())
    (listed,) = summary["references"]
    assert listed["removed"] == (found["reason"] == "reference").sum() > earlier.summary["matched"]
    assert summary["eps"] == earlier.select().eps
    assert "the new ones were not" in run(start(900).extend(earlier)).summary["warnings"][0]


def test_what_cannot_be_extended_is_refused(run, tmp_path):
    vectors = embeddings(60)
    start = daskdedup.read(write_parquet(tmp_path / "a.parquet", vectors, label=np.arange(60) % 2))
    earlier = run(start.dedup(within="label"))
    worded = daskdedup.read(write_parquet(tmp_path / "b.parquet", vectors, label=["x"] * 60))
    cases = [
        (worded.extend(earlier), None, "held int64"),
        (daskdedup.read(vectors[:, :4]).extend(earlier), None, "32 values a row"),
        (daskdedup.read(tmp_path / "a.parquet", ids="label").extend(earlier), None, "has no ids"),
        (start.extend(earlier), earlier.path, "never changed"),
        (start.extend(run(start.dedup().prune(0.5))), None, "cannot be extended"),
    ]
    for pipeline, folder, message in cases:
        with pytest.raises(InputError, match=message):
            run(pipeline, folder)
    with pytest.raises(InputError, match="put it before extend"):
        start.extend(earlier).against(vectors)
    with pytest.raises(InputError, match="start afresh"):
        start.extend(earlier).prune(0.5)
    with pytest.raises(InputError, match="leave out the dedup"):
        start.dedup().extend(earlier)


def test_exported_records_are_the_union_s(run, tmp_path, client):
    vectors, ids = embeddings(500), np.arange(500) * 3
    paths = [
        write_parquet(tmp_path / f"{n}.parquet", vectors[rows], id=ids[rows])
        for n, rows in enumerate([slice(300), slice(250, None)])
    ]
    result = run(daskdedup.read(paths[1]).extend(run(daskdedup.read(paths[0]).dedup(0.1))))
    result.select().export(tmp_path / "kept.parquet", dataset=True, client=client, progress=False)
    kept = ids[decisions(result)["keep"]]
    assert pq.read_table(tmp_path / "kept.parquet")["id"].to_pylist() == kept.tolist()


def test_a_month_with_no_new_rows_changes_nothing_and_can_be_extended(run, tmp_path):
    vectors, ids = embeddings(200, 8), np.arange(200)
    columns = {"id": ids, "label": np.array(["a", "a longer label"])[ids % 2], "age": -ids}
    old, whole = (
        daskdedup.read(write_parquet(tmp_path / f"{n}.parquet", vectors[:n], **part(columns, n)))
        for n in (100, 200)
    )
    earlier = run(old.dedup(0.2, within="label", keep="age:desc"))
    unchanged = run(old.extend(earlier))
    assert_same(decisions(unchanged), decisions(earlier))
    expected = by_loop(vectors, 0.2, "earlier", None, same(ids % 2))
    assert_matches(decisions(run(whole.extend(unchanged))), expected)


@pytest.mark.parametrize("spell", [int, "doc-{}".format], ids=["integers", "strings"])
def test_ids_that_no_unit_can_hold_are_matched_in_buckets(run, tune, spell):
    random, vectors = np.random.default_rng(0), embeddings(4500, 8)
    earlier = run(daskdedup.read(vectors[:2000], ids=[spell(n) for n in range(2000)]).dedup())
    # Half were seen, and most come several times: in one span, and in others.
    numbers = random.integers(1600, 2400, 2500).tolist()
    tune(bucket_rows=1024)
    given = daskdedup.read(vectors[2000:], ids=list(map(spell, numbers)))
    union = run(given.extend(earlier, changed="skip"))
    unseen = [at for at, number in enumerate(numbers) if number >= 2000]
    assert "seen" in union.summary["seconds"]
    assert decisions(union)["id"][2000:].tolist() == [spell(numbers[at]) for at in unseen]
    np.testing.assert_array_equal(
        union.vectors.compute(scheduler="sync")[2000:], vectors[2000:][unseen]
    )


@pytest.mark.parametrize("added", [0.1, 1], ids=["few new ids", "as many new ids"])
@pytest.mark.system
def test_matching_ids_looks_at_each_a_fixed_number_of_times(run, tune, added):
    def counting(wanted, among):
        looked_at.append((len(wanted), len(among)))
        return positions(wanted, among)

    positions, looked_at = current("id_positions"), []
    tune(bucket_rows=1024, id_positions=counting)
    for rows in 3000, 10_000:
        vectors, random = embeddings(2 * rows, 8), np.random.default_rng(0)
        earlier = run(daskdedup.read(vectors[:rows], ids=range(rows)).dedup())
        ids = random.integers(2 * rows, size=int(rows * added))
        looked_at.clear()
        union = run(daskdedup.read(vectors[: len(ids)], ids=ids).extend(earlier, changed="skip"))
        np.testing.assert_array_equal(decisions(union)["id"][rows:], ids[ids >= rows])
        assert rows < np.sum(looked_at) < 3.5 * (rows + len(ids))
        assert np.max(looked_at) < 1.2 * 1024
        assert ("earlier-ids" in union.summary["seconds"]) == (len(ids) > 1024)


def test_one_row_is_counted_in_the_singular(run):
    vectors = embeddings(20)
    earlier = run(daskdedup.read(vectors[:19]).dedup())
    assert ": 1 row added" in str(run(daskdedup.read(vectors[19:]).extend(earlier)))


@pytest.mark.system
def test_an_extended_frame_keeps_its_columns(run):
    texts = prose(5)
    frame = pd.DataFrame({"id": range(6), "body": [*texts, texts[0]], "votes": range(6)})

    def start(rows):
        given = daskdedup.records(rows).assign(twice=lambda table: table["votes"] * 2)
        return given.embed("minhash", text="body")

    result = run(start(frame[:3].assign(gone=1)).dedup(0.2, keep="first"))
    for rows in frame[1:], frame[:2]:
        earlier, result = result, run(start(rows).extend(result))
        shutil.rmtree(earlier.path)
    again = run(daskdedup.read(result).dedup(0.2, keep="twice:desc"))
    assert decisions(again)["keep"].tolist() == [False, *[True] * 5]
    held = run(daskdedup.records([f"a {texts[4]} b", "other"]).against(result, ngram=13))
    assert decisions(held)["keep"].tolist() == [False, True]
