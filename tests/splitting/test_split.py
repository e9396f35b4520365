import json
import os
import pickle
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import daskdedup
from daskdedup import InputError, cli
from daskdedup.training import ImageFolder
from tests.cases import command, embeddings, write_parquet
from tests.models import pixels, write_images
from tests.signs import flipped, read_int8_as_signs
from tests.tuning import current

SIZES = {"train": 0.8, "validation": 0.2}
THREE = {"test": 0.1, "train": 0.7, "validation": 0.2}
ROWS = 1500
LABELS = np.array(["cat"] * 15 + ["dog"] * 4 + [None], object)[np.arange(ROWS) % 20]


def walks(count, steps, width=64, step=0.22):
    """Like the frames of videos: each row is close to the next, and not to those further on."""
    random = np.random.default_rng(0)
    frames = [random.normal(size=(count, width))]
    for _ in range(steps - 1):
        frames.append(frames[-1] * (1 - step**2) ** 0.5 + step * random.normal(size=(count, width)))
    return random.permutation(np.concatenate(frames)).astype("float32")


VECTORS = np.concatenate([walks(120, 5, width=32, step=0.3), embeddings(ROWS - 600, copies=0.5)])


def numbers(parts):
    """Each row's part, as its place among the names, or -1."""
    found = np.full(parts.summary["rows"], -1)
    for number, part in enumerate(parts.values()):
        rows = part.stream().to_numpy()
        assert len(rows) == len(part)
        assert (found[rows] == -1).all()
        found[rows] = number
    return found


def leaking(vectors, found, eps):
    """By brute force, how many rows have a duplicate in another part."""
    unit, found = vectors[found >= 0].astype("float64"), found[found >= 0]
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    scores = (unit @ unit.T).astype("float32")
    close = (scores > np.float32(1 - eps)) | (scores >= 1)
    return int((close & (found[:, None] != found)).any(axis=1).sum())


def assert_good(parts, vectors, eps, sizes):
    found = numbers(parts)
    assert leaking(vectors, found, eps) == 0
    assert (found < 0).sum() == parts.left_out <= 0.01 * len(found)
    np.testing.assert_allclose(
        np.bincount(found[found >= 0]) / len(found), [*sizes.values()], atol=0.02
    )
    return found


@pytest.fixture(scope="module")
def split(client):
    return lambda run, sizes=SIZES, **options: run.split(
        sizes, client=client, progress=False, **options
    )


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    ids = [f"doc{row}" for row in range(ROWS)]
    return write_parquet(tmp_path_factory.mktemp("in") / "in.parquet", VECTORS, id=ids, kind=LABELS)


@pytest.fixture(scope="module")
def done(run, source):
    return run(daskdedup.read(source, ids="id").dedup(0.1))


@pytest.fixture(scope="module")
def parts(split, done):
    return split(done, THREE)


def test_no_row_has_a_duplicate_in_another_part_where_the_runs_groups_would_leak(done, parts):
    assert list(parts) == list(THREE)
    assert_good(parts, VECTORS, 0.1, THREE)
    by_groups = np.empty(ROWS, int)
    for head, members in done.select().groups():
        by_groups[members] = head % 3
    assert leaking(VECTORS, by_groups, 0.1) > 0


@pytest.mark.system
def test_chains_that_the_run_saw_only_in_pieces_stay_together(run, split):
    vectors = walks(60, 40)
    made = run(daskdedup.read(vectors).dedup(0.05, keep="first", search="cluster", clusters=8))
    assert len(made.select()) > 10 * 60
    assert_good(split(made), vectors, 0.05, SIZES)


def test_rows_that_still_leak_are_left_out_of_the_smaller_part_and_counted(run, split, tune):
    vectors = walks(50, 10)
    tune(split_rounds=2)
    with pytest.warns(RuntimeWarning, match='"validation" has'):
        parts = split(run(daskdedup.read(vectors)), eps=0.05)
    found = numbers(parts)
    assert leaking(vectors, found, 0.05) == 0
    assert (found < 0).sum() == parts.left_out > 0
    assert abs(len(parts["train"]) - 400) <= 2


@pytest.mark.system
@pytest.mark.parametrize("eps", [0, 0.15])
def test_any_eps_holds_also_across_the_labels_that_the_run_kept_apart(run, split, source, eps):
    made = run(daskdedup.read(source).dedup(0.05, within="kind", rule="greedy"))
    assert_good(split(made, eps=eps), VECTORS, eps, SIZES)


def signs(rows):
    random = np.random.default_rng(0)
    chain = [random.choice(np.int8([-1, 1]), (rows // 4, 512))]
    for _ in range(3):
        chain.append(flipped(chain[-1], np.full(rows // 4, 30), random))
    return random.permutation(np.concatenate(chain))


def test_minhash_vectors_are_split_by_their_bits(run, split, monkeypatch):
    read_int8_as_signs(monkeypatch)
    made = run(daskdedup.read(vectors := signs(600)).dedup(0.2))
    assert made.summary["kind"] == "signs"
    assert_good(parts := split(made), vectors, 0.2, SIZES)
    assert parts.summary["exact"]


@pytest.mark.system
@pytest.mark.parametrize("kind", ["dense", "signs"])
def test_a_search_too_large_to_be_exact_says_so_and_misses_little(
    run, split, tune, monkeypatch, kind
):
    vectors, eps = (signs(4000), 0.2) if kind == "signs" else (walks(1000, 4), 0.05)
    read_int8_as_signs(monkeypatch)
    made = run(daskdedup.read(vectors).dedup(eps))
    if kind == "dense":
        tune(split_exact_pairs=0, exact_is_cheap=lambda *_: False)
    parts = split(made, search="probe" if kind == "signs" else "auto")
    assert not parts.summary["exact"]
    assert "approximate" in str(parts)
    assert leaking(vectors, numbers(parts), eps) <= 8


def test_the_summary_says_where_the_runs_duplicates_went(run, split):
    made = run(daskdedup.read(np.eye(30, dtype="float32")[np.arange(42) % 30]).dedup(0.1))
    divided, without = (str(split(made, duplicates=flag)) for flag in (True, False))
    assert "includes 12 rows that the run removed" in divided
    assert "in no part" not in divided
    assert "12  by the run, and so in no part" in without
    assert "includes" not in without


@pytest.mark.system
def test_each_part_has_its_share_of_each_label(split, done):
    found = assert_good(split(done, stratify="kind"), VECTORS, 0.1, SIZES)
    for label in "cat", "dog", None:
        assert abs((found[np.equal(LABELS, label)] == 1).mean() - 0.2) < 0.06
    for labels in LABELS.tolist(), pd.Series(LABELS, dtype="category"):
        assert np.array_equal(numbers(done.split(SIZES, stratify=labels)), found)


def test_without_duplicates_the_parts_hold_exactly_the_kept_rows(split, done):
    parts = split(done, duplicates=False)
    assert np.flatnonzero(numbers(parts) >= 0).tolist() == list(done.select().stream())
    assert len(parts["validation"]) == round(0.2 * len(done.select()))
    assert parts.summary["removed"] == done.summary["duplicates"]


@pytest.mark.parametrize("on_invalid", ["drop", "keep"])
def test_rows_that_the_run_removed_for_other_reasons_are_in_no_part(run, split, on_invalid):
    vectors = np.eye(12, dtype="float32")[[0, 0, 1, 1, 2, 3, 4, 5, 6, 7]]
    vectors[4] = np.nan
    start = daskdedup.read(vectors, on_invalid=on_invalid).against(vectors[5:6])
    found = numbers(split(run(start.dedup(keep="first")), {"a": 0.5, "b": 0.5}))
    assert np.flatnonzero(found < 0).tolist() == [4, 5][on_invalid == "keep" :]
    assert found[0] == found[1]
    assert found[2] == found[3]


def test_duplicates_that_a_later_step_never_saw_stay_removed(run, split):
    vectors = np.eye(6, dtype="float32")[[0, 0, 1, 1, 2, 3, 4, 5]]
    made = run(daskdedup.read(vectors).dedup(keep="first").against(vectors[:1]))
    assert np.flatnonzero(numbers(split(made)) < 0).tolist() == [0, 1, 3]


@pytest.mark.system
def test_an_extended_run_is_split_as_a_whole(run, split):
    first = run(daskdedup.read(VECTORS[:300], ids=range(300)).dedup(0.1))
    both = run(daskdedup.read(VECTORS[:500], ids=range(500)).extend(first))
    assert_good(split(both), VECTORS[:500], 0.1, SIZES)


def test_one_group_too_large_for_the_shares_is_named(run, split):
    vectors = np.eye(8, dtype="float32")[[0] * 95 + [1, 2, 3, 4, 5]]
    with pytest.warns(RuntimeWarning) as told:
        split(run(daskdedup.read(vectors).dedup()), stratify=["shirt"] * 95 + ["shoe"] * 5)
    assert "5.0% and not 20%: duplicates chain 95 rows" in str(told[0].message)
    assert "0 rows of 'shirt' and not 19" in str(told[1].message)


@pytest.mark.filterwarnings("ignore:the input has no rows")
def test_a_run_with_no_rows_has_empty_parts(run, split, tmp_path):
    parts = split(run(daskdedup.read(np.empty((0, 4), "float32")).dedup()))
    parts.export(tmp_path / "split.parquet")
    assert pq.read_table(tmp_path / "split.parquet").column_names == ["row", "id", "split"]
    assert list(parts["train"].stream()) == []


@pytest.mark.system
def test_the_seed_changes_the_split_and_the_order_of_the_names_does_not(split, done, parts):
    again = done.split(dict(sorted(THREE.items(), reverse=True)))
    assert again["test"].stream() == parts["test"].stream()
    assert split(done, THREE, seed=1)["test"].stream() != parts["test"].stream()


@pytest.mark.system
def test_an_interrupted_split_goes_on_and_memory_changes_nothing(run, split, source, parts, tune):
    made, search, calls = run(daskdedup.read(source).dedup(0.1)), current("split_search"), []

    def failing(*arguments):
        calls.append(arguments[-1].queries)
        if len(calls) == 3:
            raise OSError("lost")
        return search(*arguments)

    tune(split_search=failing, groups_held_rows=100, capacity=lambda *_: 400)
    with pytest.raises(OSError, match="lost"):
        split(made, THREE)
    assert np.array_equal(numbers(split(made, THREE)), numbers(parts))
    assert calls[3] == calls[2] != calls[0]
    (folder,) = Path(made.path, "splits").iterdir()
    assert sorted(os.listdir(folder)) == ["part", "split.json"]


def test_a_stored_split_is_reused_unless_it_is_damaged(run, split, tune):
    made = run(daskdedup.read(VECTORS[:200]).dedup(0.1))
    found = numbers(split(made))
    (chunk,) = Path(made.path).glob("splits/*/part/c.0")
    chunk.write_bytes(b"\7" + chunk.read_bytes()[1:])
    assert np.array_equal(numbers(split(made)), found)
    tune.unchecked(split_search=lambda *_: pytest.fail("searched again"))
    assert np.array_equal(numbers(daskdedup.open_run(made.path).split(SIZES)), found)


def test_a_run_behind_a_url_is_split_there(run, split):
    made = run(daskdedup.read(VECTORS[:200]).dedup(0.1), f"memory://{uuid.uuid4().hex}")
    assert leaking(VECTORS[:200], numbers(split(made)), 0.1) == 0


def test_a_part_gives_its_rows_in_every_form(parts, done, client, tmp_path):
    part = pickle.loads(pickle.dumps(parts))["validation"]
    rows = list(part.stream())
    assert sorted(part.stream().shuffle(0, blocks=done.file_rows)) == rows
    assert np.array_equal(part.apply(VECTORS), VECTORS[rows])
    part.export(tmp_path / "rows.parquet")
    table, kept = pq.read_table(tmp_path / "rows.parquet"), set(done.select().stream())
    assert table["row"].to_pylist() == rows
    assert table["keep"].to_pylist() == [row in kept for row in rows]
    part.export(tmp_path / "records.parquet", dataset=True, client=client, progress=False)
    records = pq.read_table(tmp_path / "records.parquet")
    assert records.column_names == ["embedding", "id", "kind"]
    assert records["id"].to_pylist() == [f"doc{row}" for row in rows]


def test_a_part_is_a_reference_of_all_its_rows_and_no_others(run, split, tmp_path):
    vectors = np.eye(6, dtype="float32")[[0, 0, 1, 1, 2, 3, 4, 5]]
    vectors[1, 1], vectors[7] = 0.2, np.nan  # only at the run's eps is row 1 a duplicate of row 0
    made = run(daskdedup.read(vectors, on_invalid="keep").dedup(0.1, keep="first"))
    parts, start = split(made, {"a": 0.5, "b": 0.5}), daskdedup.read(vectors[:7])
    for part in parts.values():  # into one folder, so that a stage could be reused wrongly
        left = run(start.against(part, 0.001), tmp_path).select().stream()
        assert list(left) == sorted(set(range(7)) - set(part.stream()))
    for reference, message in (parts, "give one part, of a, b"), ([*parts.values()], "for each"):
        with pytest.raises(InputError, match=message):
            start.against(reference)


def test_an_image_folder_is_split_by_class_and_loaded_by_part(run, split, tmp_path):
    names = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(5)]
    write_images(tmp_path / "photos", {name: at for at, name in enumerate(names)})
    made = run(daskdedup.embed(tmp_path / "photos", pixels).dedup(0))
    part = split(made, stratify="label")["validation"]
    assert ImageFolder(tmp_path / "photos", subset=part).targets.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sizes": [0.9, 0.1]}, "names, each with its share"),
        ({"sizes": {"a": 0.9, "b": 0.2}}, "add up to 1.1"),
        ({"sizes": {"a": 90, "b": 10}}, 'the share of "a" is 90'),
        ({"sizes": {"a": 1, "b": 0}}, 'the share of "b" is 0'),
        ({"eps": 2}, "eps is 2"),
        ({"seed": -1}, "seed is -1"),
        ({"search": "cluster"}, "choose from auto, exact, probe"),
        ({"stratify": "colour"}, "colour"),
        ({"stratify": "embedding"}, "one label a row"),
        ({"stratify": [1, 2]}, "stratify has 2 labels"),
        ({"stratify": 3}, "no list of labels"),
    ],
)
def test_bad_options_are_refused(split, done, options, message):
    with pytest.raises(InputError, match=message):
        split(done, **options)


def test_a_run_needs_vectors_and_an_eps_that_was_meant_for_them(run, split):
    with pytest.raises(InputError, match="add an embed step"):
        split(run(daskdedup.records(["a", "b"])))
    for pipeline in (start := daskdedup.read(np.eye(4))), start.dedup().map(np.negative):
        with pytest.raises(InputError, match="give eps"):
            split(run(pipeline))


def test_the_command_writes_every_row_with_its_id_and_part(done, parts, tmp_path, capsys):
    line = ["split", done.path, str(tmp_path / "split.parquet"), "--json", "--sizes"]
    for _ in range(2):
        assert cli.run([*line, "test=0.1, train=0.7,validation=0.2"]) == 0
        assert json.loads(capsys.readouterr().out) == parts.summary
    assert pq.read_table(tmp_path / "split.parquet").to_pydict() == {
        "row": list(range(ROWS)),
        "id": [f"doc{row}" for row in range(ROWS)],
        "split": [[*THREE, None][number] for number in numbers(parts)],
    }


@pytest.mark.parametrize(
    ("output", "sizes", "message"),
    [
        ("new.csv", "0.9,0.1", "each name once"),
        ("new.csv", "a=0.5,a=0.5", "each name once"),
        ("new.csv", "a=half,b=0.5", "each name once"),
        ("new.txt", "a=0.5,b=0.5", "the suffix says the format"),
        ("mine.csv", "a=0.5,b=0.5", "holds records with 'text'"),
    ],
)
def test_the_command_refuses_bad_input_before_it_searches(
    done, tmp_path, capsys, output, sizes, message
):
    (tmp_path / "mine.csv").write_text("id,text\n1,mine\n")
    assert cli.run(["split", done.path, str(tmp_path / output), "--sizes", sizes]) == 2
    assert message in (told := capsys.readouterr().err)
    assert len(told.splitlines()) == 1
    assert os.listdir(tmp_path) == ["mine.csv"]


@pytest.mark.system
def test_worker_processes_give_the_same_split(run, source, parts, tmp_path):
    made, output = run(daskdedup.read(source).dedup(0.1)), tmp_path / "split.jsonl"
    sizes = "train=0.7,validation=0.2,test=0.1"
    ran = command("split", made.path, output, "--sizes", sizes, "--workers", 3)
    assert "No row has a duplicate in another part" in ran.stdout, ran.stderr
    found = [json.loads(line)["split"] for line in output.read_text().splitlines()]
    assert found == [[*THREE, None][number] for number in numbers(parts)]
