"""What is recorded. Each scenario starts in an empty folder, and uses only public names.

Those in PORTABLE give the same record on any processor: their vectors are small whole numbers,
their centroids are given, and their search is `exact` or `cluster`.
"""

import csv
import io
import json
import string
import subprocess
import sys
import tarfile
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import daskdedup
from tests import models

WIDTH = 8
EXACT = "--search exact --centroids centroids.npy"


def points(rows, seed=0, width=WIDTH):
    """A third of the rows are copies of another, or nearly."""
    random = np.random.RandomState(seed)  # Its sequence is frozen, unlike a Generator's.
    found = random.randint(-9, 10, (rows, width))
    for row in range(2, rows, 3):
        found[row] = found[random.randint(row)] + row % 4 * random.randint(-1, 2, width)
    return found.astype(np.float32)


def centroids(width=WIDTH):
    np.save("centroids.npy", np.eye(4, width, dtype=np.float32))
    return np.load("centroids.npy")


def columns(rows):
    return {
        "id": [f"doc-{row}" for row in rows],
        "text": [f'Café "{row}", item {row % 7}' for row in rows],
        "quality": [row * 37 % 11 for row in rows],
        "lang": [["en", "fr", "en"][row % 5 % 3] for row in rows],
    }


def write_parquet(path, vectors, first=0, **changes):
    Path(path).parent.mkdir(exist_ok=True)
    lists = pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])
    table = {**columns(range(first, first + len(vectors))), "embedding": lists, **changes}
    pq.write_table(pa.table(table), path, row_group_size=50)


def write_csv(path, table, encoding="utf-8"):
    with open(path, "w", newline="", encoding=encoding) as file:
        csv.writer(file).writerows([table, *zip(*table.values(), strict=True)])


def write_images(root):
    for row in range(18):
        path = Path(root, "ab"[row % 2], f"{row:02}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        noise = np.random.RandomState(row % 13).randint(256, size=(16, 16, 3))
        Image.fromarray(noise.astype(np.uint8)).save(path)


def prose():
    """Short texts, of which five are copies, and three that the tiny text model cuts short."""
    random, letters = np.random.RandomState(0), list(string.ascii_lowercase)
    counts = [3] * 22 + [12] * 3
    texts = [" ".join(map("".join, random.choice(letters, (count, 4)))) for count in counts]
    return {"id": [f"t{row}" for row in range(30)], "text": texts + texts[:5]}


def hashed(texts):
    seeds = (zlib.crc32(text.encode()) for text in texts)
    return np.stack([np.random.RandomState(seed).randint(-9, 10, WIDTH) for seed in seeds]) * 1.0


def corner(images):
    return np.stack([np.asarray(image)[0, :WIDTH, 0] - 128.0 for image in images])


def npy(t):
    centroids()
    np.save("in.npy", points(300))
    line = f"dedup in.npy --out run --eps 0.1 {EXACT}"
    for flags in " --dry-run", " --dry-run --json", "", " --json":
        t.command(line + flags)
    t.run("run", in_full=True)
    for flags in "", " --verify --json":
        t.command(f"status run{flags}")
    for suffix in "parquet", "csv", "tsv", "jsonl", "txt", "npy":
        t.export("run", f"kept.{suffix}")
    t.export("run", "all.parquet", "--rows all --eps 0.05 --eps 0.01")
    t.export("run", "few.csv", "--rows removed --count 250 --columns row,score,duplicate_of_id")
    t.command("export run records.npy --dataset", 2)
    t.command("export run records --dataset in.npy", 2)
    run = daskdedup.open_run("run")
    t.shown(run)
    t.shown(selection := run.select(eps=0.02))
    t.values("stream", selection.stream().to_numpy())
    t.values("weights", selection.weights())
    t.note("groups", [(int(head), rows.tolist()) for head, rows in selection.groups(min_size=3)])


def parquet(t):
    centroids()
    vectors = points(200, 1)
    write_parquet("in/0.parquet", vectors[:120])
    write_parquet("in/1.parquet", vectors[120:], 120)
    t.command(f"dedup in --out run --eps 0.1 --keep quality:desc --within lang {EXACT}")
    t.run("run")
    t.export("run", "all.parquet", "--rows all")
    t.export("run", "kept.txt")
    t.export("run", "clean", "--dataset")
    t.export("run", "removed.parquet", "--rows removed --dataset")
    t.report("run")
    t.files("run/exports")


def options(t):
    centroids()
    np.save("in.npy", points(300, 2).astype(np.float16))
    for name, flags in {
        "greedy": f"--eps 0.2 --rule greedy --keep easy {EXACT}",
        "count": f"--count 220 --keep first {EXACT}",
        "fraction": f"--fraction 0.8 --keep random --seed 3 {EXACT}",
        "cluster": "--eps 0.1 --search cluster --centroids centroids.npy",
    }.items():
        t.command(f"dedup in.npy --out {name} {flags}")
        t.run(name)
        t.export(name, f"{name}.csv", "--rows all")


def flawed_rows(t):
    centroids()
    vectors = points(60, 3)
    vectors[7], vectors[30, 2] = 0, np.nan
    write_parquet("in.parquet", vectors, id=[f"=doc-{row % 57}" for row in range(60)])
    t.command(f"dedup in.parquet --out run {EXACT}", 2)
    t.command(f"dedup in.parquet --out run --on-invalid keep {EXACT} --json")
    t.export("run", "kept.csv")
    t.command(f"dedup in.parquet --out run --on-invalid drop {EXACT}")
    t.run("run")
    t.export("run", "all.jsonl", "--rows all")
    t.shown(daskdedup.open_run("run"))


def against(t):
    centroids()
    vectors = points(240, 4)
    write_parquet("old.parquet", vectors[:60])
    np.save("test.npy", vectors[60:100])
    write_parquet("in.parquet", vectors[100:], 100)
    t.command(f"dedup old.parquet --out old --against test.npy {EXACT}")
    t.export("old", "old.csv", "--rows removed")
    line = f"dedup in.parquet --out run --against old --against test.npy --against-eps 0.1 {EXACT}"
    t.command(f"{line} --dry-run")
    t.command(line)
    t.run("run")
    t.export("run", "all.parquet", "--rows all")
    t.export("run", "removed.parquet", "--rows removed --dataset")
    t.shown(daskdedup.open_run("run"))
    t.report("run")


def extend(t):
    centroids()
    vectors = points(200, 5)
    for name, first, last in ("a", 0, 100), ("b", 80, 160), ("c", 160, 200):
        write_parquet(f"{name}.parquet", vectors[first:last], first)
    t.command(f"dedup a.parquet --out a --eps 0.1 {EXACT}")
    t.command("dedup b.parquet --out b --extend a --eps 0.2", 2)
    t.command("dedup b.parquet --out b --extend a --dry-run")
    for name, earlier in "ba", "cb":
        t.command(f"dedup {name}.parquet --out {name} --extend {earlier}")
        t.run(name)
    t.export("c", "all.csv", "--rows all")
    t.export("c", "clean", "--dataset")
    t.shown(daskdedup.open_run("c"))


def chain(t):
    given, vectors = centroids(6), points(300, 6)
    write_parquet("in.parquet", vectors)
    pipeline = (
        daskdedup.read("in.parquet", vectors="embedding", ids="id")
        .filter(lambda table: table["quality"] > 1, version="1")
        .map(lambda block: block[:, :6])
        .against(vectors[:10, :6], eps=0.01)
        .dedup(0.05, search="exact", centroids=given)
        .prune(0.8, centroids=given)
    )
    with t.watching("plan"):
        print(repr(plan := pipeline.plan()), plan, sep="\n")
    with t.watching("run"):
        run = pipeline.run("run")
    t.run("run")
    t.shown(run)
    t.shown(run.select())
    t.refused("select", lambda: run.select(eps=0.01))
    t.export("run", "all.parquet", "--rows all")
    with t.watching("a run with no dedup"):
        print(daskdedup.read(vectors).filter(lambda table: table["row"] % 2 == 0).run("half"))
    t.run("half")


def text_records(t):
    given, table = centroids(), prose()
    models.write_jsonl(Path("in.jsonl"), **table)
    write_csv("in.csv", {**table, "note": [f'é, "{row}"' for row in range(30)]}, "utf-8-sig")
    Path("in.txt").write_text("\n".join(table["text"]))
    for kind in "jsonl", "csv", "txt":
        with t.watching(f"embed in.{kind}"):
            pipeline = daskdedup.embed(f"in.{kind}", hashed, version="1")
            pipeline.dedup(search="exact", centroids=given).run(kind, progress=False)
        t.export(kind, f"clean.{kind}", "--dataset")
        t.export(kind, f"all.{kind}.gz", "--rows all --dataset")
    t.run("csv")
    models.write_jsonl(Path("other.jsonl"), **{name: one[::-1] for name, one in table.items()})
    t.export("csv", "by-id.jsonl", "--dataset other.jsonl")
    Path("in.jsonl").write_text("{}\n")
    t.command("export jsonl changed.jsonl --dataset", 2)


def images(t):
    write_images("in")
    with t.watching("embed"):
        pipeline = daskdedup.embed("in", corner, version="1")
        pipeline.dedup(0.01, search="exact", centroids=centroids()).run("run")
    t.run("run")
    t.export("run", "clean", "--dataset")
    t.export("run", "removed", "--rows removed --dataset")
    t.report("run")


def tars(t):
    centroids()
    write_parquet("in.parquet", points(40, 7))
    Path("tars").mkdir()
    for shard, rows in enumerate([range(25, 42), range(25)]):
        with tarfile.open(f"tars/{shard}.tar", "w") as tar:
            for name in (f"doc-{row}.{suffix}" for row in rows for suffix in ("jpg", "txt")):
                member = tarfile.TarInfo(name)
                member.size = len(name)
                tar.addfile(member, io.BytesIO(name.encode()))
    t.command(f"dedup in.parquet --out run --eps 0.1 {EXACT}")
    t.export("run", "clean", "--dataset tars")
    t.export("run", "removed", "--rows removed --shards 2 --dataset 'tars/{0..1}.tar'")


def named_models(t):
    """A model's vectors follow the processor, so only exact copies go and no vector is shown."""
    centroids(models.WIDTH)
    models.save_text_model(Path("bert"))
    models.save_image_model(Path("vit"))
    models.write_jsonl(Path("in.jsonl"), **prose())
    write_csv("in.csv", prose())
    write_images("images")
    t.command("embed in.csv --model bert --out csv.zarr --dry-run")
    t.command("embed in.csv --model bert --out csv.zarr --json")
    t.command("embed in.jsonl --model bert --out texts.zarr --dtype float16")
    t.command("embed images --model vit --out images.zarr")
    for store in "csv", "texts", "images":
        t.store(f"{store}.zarr", skip=["vectors"])
    for name, source in ("raw", "in.jsonl --model bert"), ("stored", "csv.zarr"):
        t.command(f"dedup {source} --out {name} --eps 0 --keep first {EXACT}")
        t.run(name, skip=["vectors", "cluster", "distance"])
    t.export("raw", "clean.jsonl", "--dataset")
    t.export("stored", "clean.csv", "--dataset")
    t.shown(daskdedup.open_run("raw"))
    t.command("dedup images.zarr --out mixed --against raw", 2)


def errors(t):
    np.save("in.npy", points(20))
    np.save("narrow.npy", points(5, width=3))
    write_parquet("in.parquet", points(20))
    Path("ragged.csv").write_text("1,2\n3,4\n5\n")
    Path("mine").mkdir()
    Path("mine/notes").touch()
    for flags in (
        "absent.npy",
        "ragged.csv",
        "in.npy narrow.npy",
        "in.npy --eps 3",
        "in.npy --eps 0.1 --count 5",
        "in.npy --search fast",
        "in.npy --rule late",
        "in.npy --prune 2",
        "in.npy --against narrow.npy",
        "in.npy --against-eps 0.1",
        "in.npy --extend mine",
        "in.parquet --keep absent",
        "in.parquet --vectors text",
    ):
        t.command(f"dedup {flags} --out run", 2)
    for line in "dedup in.npy --out mine", "status mine", "export mine a.csv", "report mine":
        t.command(line, 2)
    t.command("dedup in.npy --out run.csv --eps 0.9 --dry-run")
    start = daskdedup.read("in.npy")
    t.refused("filter", lambda: start.filter(lambda table: [True]).run("run", progress=False))
    t.refused("map", lambda: start.map(lambda block: block[1:]).run("run", progress=False))
    t.refused("prune", lambda: start.prune(0.5, "best"))
    t.refused("weights", lambda: daskdedup.weight_table([1, -1], "table"))


def weights(t):
    table = daskdedup.weight_table(np.arange(1000) % 7 / 4, "table")
    t.content("table")
    t.values("draws", daskdedup.streams.weighted(table, 50, seed=1).to_numpy())


def kmeans(t):
    np.save("in.npy", points(6000, 8, 16))
    np.save("more.npy", points(6500, 8, 16)[6000:])
    for name, flags in {
        "auto": "",
        "cluster": "--search cluster --clusters 20",
        "probe": "--search probe --clusters 60 --eps 0.1",
        "greedy": "--search probe --clusters 60 --eps 0.1 --rule greedy",
        "pruned": "--prune 0.7 --prune-method even",
    }.items():
        t.command(f"dedup in.npy --out {name} {flags}")
        t.run(name)
        t.export(name, f"{name}.parquet", "--rows all")
    t.command("dedup more.npy --out extended --extend probe")
    t.run("extended")
    t.report("probe")


def model_vectors(t):
    models.save_text_model(Path("bert"))
    models.save_image_model(Path("vit"))
    write_csv("in.csv", prose())
    write_images("images")
    for source, model in ("in.csv", "bert"), ("images", "vit"):
        t.command(f"dedup {source} --model {model} --out {model}-run")
        t.run(f"{model}-run")
    t.report("bert-run")


def neighbors(t):
    from daskdedup.training import NeighborBatchSampler

    for mode in "cover", "anchors":
        sampler = NeighborBatchSampler(points(400, 9), 16, mode=mode, folder=mode)
        t.values(mode, np.array(list(sampler)))
        with np.load(f"{mode}/epoch-0.npz") as plan:
            t.note("manifest", json.dumps(json.loads(plan["manifest"].item())))
            t.values("batches", plan["batches"])


def own_process(t):
    np.save("in.npy", points(300))
    t.command("dedup in.npy --out run --workers 1 --memory-limit 1MB", 2)
    line = "-m daskdedup dedup in.npy --out run --workers 1 --memory-limit 2GB"
    ended = subprocess.run([sys.executable, *line.split()], capture_output=True, text=True)
    t.note(f"python {line}: {ended.returncode}", ended.stdout + ended.stderr)
    t.run("run")


PORTABLE = [
    *(npy, parquet, options, flawed_rows, against, extend, chain),
    *(text_records, images, tars, named_models, errors, weights),
]
ON_ONE_MACHINE = [kmeans, model_vectors, neighbors, own_process]
