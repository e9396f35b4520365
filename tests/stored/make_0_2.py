"""Write examples of what release 0.2.0 added to format 1, for the tests.

    python -m tests.stored.make_0_2

They are the proof that later releases open them, and are never made again.
"""

import io
import json
from pathlib import Path

import fsspec
import numpy as np
import pyarrow as pa
from PIL import Image

import daskdedup
from daskdedup import cli, streams
from daskdedup.training import StreamSampler
from tests.stored.make import REFERENCE, ROWS, in_memory, table_of

FOLDER = Path(__file__).parent / "release-0.2.0" / "format-1"
TIDE = "the tide came in over the flats before the boats had left the harbour for the day"
BREAD = "let the dough rest under a cloth for an hour and then fold it over twice more"
QUESTION = "how many moons go round the fourth planet"
#: By file: each post's id, votes and text.
POSTS = {
    "a": [("tide", 1, TIDE), ("bread", 2, BREAD), ("spam", -1, "buy cheap boats now")],
    "b": [("tide again", 5, TIDE.upper()), ("quiz", 1, f"tonight we ask {QUESTION} of the sun")],
}
#: Each picture's id, colour and width. The last is no image.
PICTURES = [("small", "red", 8), ("blue", "blue", 8), ("large", "red", 16), ("broken", None, 0)]
SIZES = [120, 0, 7, 200, 73, 100]
SAMPLERS = {
    "blocks": lambda: streams.arange(500).shuffle(1, blocks=SIZES, window=2),
    "by-rank": lambda: streams.arange(500).shuffle(1, blocks=SIZES, window=2).by_rank(3),
}


def post_files():
    for name, posts in POSTS.items():
        with fsspec.open(f"memory://posts/{name}.jsonl", "w") as file:
            for post in posts:
                print(json.dumps(dict(zip(("id", "votes", "body"), post, strict=True))), file=file)
    return "memory://posts"


def make_copies(folder):
    posts = daskdedup.records(post_files(), ids="id").filter(lambda table: table["votes"] > 0)
    posts = posts.assign(rank=lambda table: -table["votes"]).embed("minhash", text="body")
    posts.against([QUESTION], 0.2, text="text", ngram=6).dedup(0.2, keep="rank:asc").run(folder)


def make_store(folder):
    line = f"embed {post_files()} --text body --ids id --model minhash --out"
    assert cli.run([*line.split(), str(folder)]) == 0


def mean_colour(images):
    return [np.asarray(image).mean(axis=(0, 1)) for image in images]


def picture(colour, width):
    file = io.BytesIO(b"no image")
    if colour:
        Image.new("RGB", (width, 8), colour).save(file, "PNG")
    return file.getvalue()


def make_images(folder):
    names, files = [row[0] for row in PICTURES], [picture(*row[1:]) for row in PICTURES]
    source = in_memory("pictures", pa.table({"id": names, "file": files}))
    pictures = daskdedup.records(source, ids="id", on_invalid="drop")
    pictures.embed(mean_colour, image="file", version="1").dedup(keep="pixels:desc").run(folder)


def make_probe(folder):
    pipeline = daskdedup.read(in_memory("rows", table_of(ROWS)), ids="id", on_invalid="drop")
    pipeline = pipeline.against(np.array(REFERENCE, np.float16), recall=0.99)
    pipeline.dedup(0.1, keep="quality:desc", within="language", search="probe").run(folder)


def sampler(name):
    return StreamSampler(SAMPLERS[name](), num_replicas=3, rank=1)


def make_checkpoints(file):
    stored = {}
    for name in SAMPLERS:
        (reader := sampler(name)).set_epoch(3)
        rows = iter(reader)
        for _ in range(10):
            next(rows)
        stored[name] = {"checkpoint": reader.state_dict(), "rows": list(rows)}
    file.write_text(json.dumps(stored) + "\n")


if __name__ == "__main__":
    makers = {"copies": make_copies, "store": make_store, "images": make_images}
    makers |= {"probe": make_probe, "checkpoints.json": make_checkpoints}
    for name, make in makers.items():
        if not (FOLDER / name).exists():
            make(FOLDER / name)
