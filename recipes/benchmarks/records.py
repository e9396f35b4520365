"""Time RecordDataset on the original tars beside webdataset on the exported copy of the kept rows.

python records.py [--shards 128] [--samples 200] [--workers 2] [--epochs 3]

Both read from a local disk, and then from an S3 server (moto) on loopback. Exits with 1 if
RecordDataset delivers under 80% of webdataset's rate.
"""

import argparse
import contextlib
import io
import json
import logging
import multiprocessing
import os
import statistics
import sys
import tarfile
import tempfile
import time
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import webdataset
from PIL import Image
from sklearn.datasets import load_sample_images
from timing import table
from torch.utils.data import DataLoader

import daskdedup
from daskdedup.training import EpochLoader, RecordDataset

BATCH, GOAL = 256, 0.8
DUPLICATES = 0.25


def write_tars(folder, shards, samples):
    """As img2dataset writes them: a JPEG of 256 pixels, a caption and some JSON."""
    random, photos, pictures = np.random.default_rng(0), load_sample_images().images, []
    for at, (top, left) in enumerate(random.integers(170, size=(200, 2))):
        crop = Image.fromarray(photos[at % 2][top : top + 256, 2 * left : 2 * left + 256])
        crop.save(file := io.BytesIO(), "JPEG", quality=95)
        pictures.append(file.getvalue())
    folder.mkdir()
    captions = []
    for shard in range(shards):
        with tarfile.open(folder / f"{shard:05}.tar", "w") as tar:
            for row in range(shard * samples, (shard + 1) * samples):
                if captions and random.random() < DUPLICATES:
                    captions.append(captions[random.integers(len(captions))])
                else:
                    captions.append(random.bytes(36).hex(" ", 3))
                facts = {"caption": captions[-1], "key": f"{row:09}", "width": 256, "height": 256}
                files = {"jpg": pictures[row % len(pictures)], "json": json.dumps(facts).encode()}
                for extension, content in (files | {"txt": captions[-1].encode()}).items():
                    member = tarfile.TarInfo(f"{row:09}.{extension}")
                    member.size = len(content)
                    tar.addfile(member, io.BytesIO(content))


def serve(port, sent):
    """Run moto's S3 on loopback, and count the bytes of the objects that it sends."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    app = create_backend_app("s3")

    def counting(request, start):
        for chunk in app(request, start):
            with sent.get_lock():
                sent.value += len(chunk)
            yield chunk

    server = make_server("127.0.0.1", 0, counting, threaded=True)
    port.put(server.server_port)
    server.serve_forever()


@contextlib.contextmanager
def s3_server():
    port, sent = multiprocessing.Queue(), multiprocessing.Value("q")
    (process := multiprocessing.Process(target=serve, args=(port, sent), daemon=True)).start()
    options = {"endpoint_url": f"http://127.0.0.1:{port.get()}", "key": "a", "secret": "b"}
    os.environ.update(FSSPEC_S3=json.dumps(options), AWS_EC2_METADATA_DISABLED="true")
    fsspec.config.conf["s3"] = options
    try:
        yield options["endpoint_url"], sent
    finally:
        process.kill()


def item(decode, sample):
    """What a trainer gets. A decoded picture is averaged, so that no tensor's transfer is timed."""
    picture, text = sample["jpg"], sample["txt"]
    if decode:
        picture = Image.open(io.BytesIO(picture)).convert("RGB").reduce(256).tobytes()
    return sample["__key__"], picture, text if isinstance(text, str) else text.decode()


def columns(items):
    return list(zip(*items, strict=True))


def ours(run, decode, workers):
    rows = run.select().stream().shuffle(0, blocks=run.file_rows, window=16)
    dataset = RecordDataset(run, partial(item, decode))
    options = {"num_workers": workers, "persistent_workers": True, "collate_fn": columns}
    return EpochLoader(dataset, BATCH, sampler=rows, **options)


def theirs(urls, decode, workers):
    """Its leanest pipeline that still shuffles, with the batches made in the workers."""
    dataset = webdataset.DataPipeline(
        webdataset.SimpleShardList(urls),
        webdataset.split_by_worker,
        webdataset.shuffle(len(urls)),
        webdataset.tarfile_to_samples(select_files=wanted),
        webdataset.shuffle(1000),
        webdataset.map(partial(item, decode)),
        webdataset.batched(BATCH, collation_fn=columns),
    )
    return DataLoader(dataset, None, num_workers=workers, persistent_workers=True, collate_fn=tuple)


def wanted(name):
    return not name.endswith(".json")


def measure(loaders, kept, epochs, sent):
    """For each loader, the median samples a second and MB fetched. A first epoch is not timed."""
    results = [[] for _ in loaders]
    for _ in range(epochs + 1):
        for loader, own in zip(loaders, results, strict=True):
            start, before = time.perf_counter(), sent.value
            keys = [key for batch in loader for key in batch[0]]
            own.append((len(keys) / (time.perf_counter() - start), (sent.value - before) / 1e6))
            if sorted(map(int, keys)) != kept:
                raise SystemExit(f"{type(loader).__name__} did not give each kept sample once")
    return [[round(statistics.median(one)) for one in columns(own[1:])] for own in results]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--shards", type=int, default=128)
    parser.add_argument("--samples", type=int, default=200, help="in each shard")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as name, s3_server() as (address, sent):
        folder, system = Path(name), fsspec.filesystem("s3")
        write_tars(folder / "original", options.shards, options.samples)

        def dedup(source, out):
            pipeline = daskdedup.embed(source, "minhash", text="txt").dedup(0.1, keep="first")
            return pipeline.run(folder / out, progress=False)

        local = dedup(folder / "original", "local")
        local.select().export(folder / "copy", dataset=True)
        kept, copies = list(local.select().stream()), sorted(folder.glob("copy/*.tar"))
        system.mkdir("bucket")
        for path in folder.glob("*/*.tar"):
            system.put_file(path, f"bucket/{path.relative_to(folder)}", ACL="public-read")
        # curl, which webdataset starts for a URL, is quicker than any client of S3.
        urls = [f"{address}/bucket/copy/{path.name}" for path in copies]
        places = {
            "local": (local, list(map(str, copies))),
            "S3": (dedup("s3://bucket/original", "remote"), urls),
        }
        os.sync()
        for place, (run, copy) in places.items():
            for decode in False, True:
                loaders = ours(run, decode, options.workers), theirs(copy, decode, options.workers)
                (rate, size), (peer, peer_size) = measure(loaders, kept, options.epochs, sent)
                images = "decoded" if decode else "as bytes"
                rows.append((place, images, rate, peer, rate / peer, size, peer_size))
                del loaders
    print(f"{len(kept):,} of {local.rows:,} samples are kept.\n")
    header = [
        "From",
        "Images",
        "Samples a second",
        "webdataset's",
        "Ratio",
        "MB an epoch",
        "Its MB",
    ]
    print(table(header, rows))
    return 0 if all(row[4] >= GOAL for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
