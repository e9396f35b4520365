import csv
import json
import shutil
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from daskdedup import InputError, embed, read, records
from daskdedup.cli import run as cli
from tests.cases import embeddings, write_parquet
from tests.export.exporting import IDS, ROWS, dedup, pick, pixels, write_images

CUT = 700
TEXTS = [f"={row}, or\n{row}" for row in range(ROWS)]
LANGS = [None] * CUT + ["en", "de"] * ((ROWS - CUT) // 2)
ODD = {
    "blob": pa.scalar(b"\xff"),
    "price": pa.scalar(Decimal("1.50")),
    "until": pa.scalar(datetime(9999, 12, 31)),
    "tags": pa.scalar([{"at": datetime(2024, 1, 1), "raw": b"a"}]),
    "half": pa.scalar(np.float16(0.5)),
    "view": pa.scalar("=a", pa.string_view()),
    "=b;": pa.scalar(1),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory, client):
    """Two shards. The first has only nulls in `meta` and `license`, and lacks the `ODD` columns."""
    folder, vectors, rest = tmp_path_factory.mktemp("carried"), embeddings(ROWS), ROWS - CUT
    shards = [
        (slice(CUT), {"meta": pa.nulls(CUT), "license": pa.nulls(CUT, pa.float64())}),
        (
            slice(CUT, None),
            {
                "meta": [{"lang": one} for one in LANGS[CUT:]],
                "license": pa.array(["mit"] * rest).dictionary_encode(),
                **{name: pa.repeat(value, rest) for name, value in ODD.items()},
            },
        ),
    ]
    for year, (rows, more) in enumerate(shards):
        (place := folder / f"data/year={year}").mkdir(parents=True)
        columns = {"id": IDS[rows], "text": TEXTS[rows], "score": np.arange(ROWS)[rows], **more}
        write_parquet(place / "0.parquet", vectors[rows], 300, **columns)
    return dedup(folder / "run", client, folder / "data")


def test_decisions_carry_any_column_of_the_source(made, tmp_path):
    (run, found), out = made, tmp_path / "out.parquet"
    names = "id,score,text,meta.lang,source.score,license,year,embedding"
    assert cli(["export", run.path, str(out), "--rows", "removed", "--columns", names]) == 0
    table, gone = pq.read_table(out), ~found["keep"]
    assert table.column_names == names.split(",")
    assert table.drop_columns("score").to_pydict() == {
        "id": pick(IDS, gone),
        "text": pick(TEXTS, gone),
        "meta.lang": pick(LANGS, gone),
        "source.score": pick(range(ROWS), gone),
        "license": pick([None] * CUT + ["mit"] * (ROWS - CUT), gone),
        "year": pick([0] * CUT + [1] * (ROWS - CUT), gone),
        "embedding": embeddings(ROWS)[gone].tolist(),
    }
    np.testing.assert_array_equal(table["score"], found["score"][gone])


def test_text_formats_spell_every_type_and_run_no_formula(made, tmp_path):
    for name in ("out.csv", "out.jsonl"):
        made[0].select().export(tmp_path / name, rows="all", columns=["text", *ODD])
    lines = list(map(json.loads, (tmp_path / "out.jsonl").read_bytes().splitlines()))
    tags = [{"at": "2024-01-01 00:00:00", "raw": "YQ=="}]
    both = {"blob": "/w==", "price": "1.50", "until": "9999-12-31 00:00:00.000000"}
    assert lines[0] == {"text": TEXTS[0], **dict.fromkeys(ODD)}
    assert lines[-1] == both | {
        "text": TEXTS[-1],
        "tags": tags,
        "half": 0.5,
        "view": "=a",
        "=b;": 1,
    }
    with open(tmp_path / "out.csv", newline="") as file:
        last = list(csv.DictReader(file))[-1]
    assert json.loads(last.pop("tags")) == tags
    assert last == both | {"text": f"'{TEXTS[-1]}", "half": "0.5", "view": "'=a", "'=b;": "1"}


def test_only_its_own_untouched_export_is_replaced(made, tmp_path):
    selection, out = made[0].select(), tmp_path / "out.parquet"
    selection.export(out, columns="id,text")
    selection.export(out, columns="id,text", eps=[0.01])
    pq.write_table(pq.read_table(out).select(["id", "text"]), out)
    with pytest.raises(InputError, match="holds records with 'text'"):
        selection.export(out, columns="id,text")


def test_an_unknown_column_is_refused_with_both_kinds_of_name(made, tmp_path):
    with pytest.raises(InputError, match=r'no column "colour".*\'text\'.*decisions are row, id'):
        made[0].select().export(tmp_path / "out.csv", columns="id,colour")


def test_columns_that_the_run_holds_need_no_source(run, tmp_path):
    lines = [{"text": text, "meta": {"n": n}} for n, text in enumerate(["a b", "c", "a b"])]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, lines)))

    def selection(source):
        pipeline = records(source).assign(twice=lambda table: 2 * table["meta.n"])
        pipeline = pipeline.embed(lambda texts: np.eye(4)[list(map(len, texts))], text="text")
        return run(pipeline.dedup(keep="first")).select()

    def exported(selection, columns):
        selection.export(out := tmp_path / f"{id(selection)}.parquet", columns=columns)
        return pq.read_table(out).to_pydict()

    of_file, of_frame = selection(source), selection(pd.DataFrame(lines))
    expected = {"twice": [0, 2], "meta.n": [0, 1], "text": ["a b", "c"]}
    assert exported(of_file, list(expected)) == exported(of_frame, list(expected)) == expected
    source.unlink()
    assert exported(of_file, "row,twice") == {"row": [0, 1], "twice": [0, 2]}
    with pytest.raises(InputError, match="out of reach"):
        exported(of_file, "text")


def test_the_sizes_of_images_outlast_their_files(run, tmp_path):
    sizes = [path.stat().st_size for path in sorted(write_images(tmp_path / "images", 4, 8))]
    selection = run(embed(tmp_path / "images", pixels).dedup(0.01)).select()
    shutil.rmtree(tmp_path / "images")
    selection.export(tmp_path / "out.parquet", rows="all", columns="width,bytes")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"width": [8] * 4, "bytes": sizes}


def test_values_of_two_kinds_are_refused(run, tmp_path):
    (data := tmp_path / "data").mkdir()
    for n, value in enumerate([1, "a"]):
        write_parquet(data / f"{n}.parquet", np.eye(2)[n:][:1], kind=[value])
    with pytest.raises(InputError, match='"kind" holds int64 and large_string in different files'):
        run(read(data).dedup()).select().export(tmp_path / "out.csv", columns="kind")


@pytest.mark.system
def test_an_extension_that_skipped_rows_still_has_its_columns(run, tmp_path):
    def dump(name, rows):
        texts = [f"{name} {row}" for row in rows]
        return read(write_parquet(tmp_path / f"{name}.parquet", vectors[rows], id=rows, text=texts))

    def texts(result):
        result.select().export(out := tmp_path / "out.parquet", rows="all", columns="text")
        return pq.read_table(out)["text"].to_pylist()

    vectors, later = embeddings(3000), np.random.default_rng(0).permutation(3000).tolist()
    earlier = run(dump("a", list(range(1200))).dedup())
    result = run(dump("b", later).extend(earlier))
    expected = [f"a {row}" for row in range(1200)] + [f"b {row}" for row in later if row >= 1200]
    assert texts(result) == expected
    assert run(read(result).dedup(within="text")).summary["kept"] == 3000
    # Now the earlier rows are no longer first.
    with pytest.raises(InputError, match="do not match it row for row"):
        texts(run(dump("a", later).extend(earlier)))
