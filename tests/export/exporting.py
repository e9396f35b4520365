"""A small run with known decisions, and records to go with it."""

import io
import tarfile

import numpy as np

import daskdedup
from tests.cases import decisions, embeddings

ROWS = 2500  # Three blocks.
IDS = [f"doc-{row:04}" for row in range(ROWS)]


def dedup(folder, client, source=None, rows=ROWS, **options):
    """The run, and every row's decisions."""
    pipeline = daskdedup.read(embeddings(rows) if source is None else source, **options)
    pipeline = pipeline.dedup(eps=0.1, search="exact", clusters=4)
    run = pipeline.run(folder, client=client, progress=False)
    found = decisions(run)
    assert 0 < found["keep"].sum() < len(found["keep"])
    return run, found


def pick(items, mask):
    return [items[row] for row in np.flatnonzero(mask)]


def write_tar(path, keys, mode="w"):
    """Each sample is an image of its own length and a caption."""
    with tarfile.open(path, mode) as tar:
        for key in keys:
            for extension, content in sample(key).items():
                member = tarfile.TarInfo(f"{key}.{extension}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
    return path


def sample(key):
    return {"jpg": key.encode() * (sum(key.encode()) % 90), "en.txt": f"of {key}".encode()}


def write_images(folder, count, side):
    """Noise in two classes. Each odd image is the one before it with a little more."""
    from PIL import Image

    random, paths = np.random.default_rng(0), []
    for row in range(count):
        noise = random.integers(256, size=(side, side, 3))
        if row % 2 == 0:
            original = noise
        share = row % 2 * 0.1 * row / count
        paths.append(folder / "ab"[row // 2 % 2] / f"{row}.png")
        paths[-1].parent.mkdir(parents=True, exist_ok=True)
        mixed = ((1 - share) * original + share * noise).astype(np.uint8)
        Image.fromarray(mixed).save(paths[-1], compress_level=0)
    return paths


def pixels(images):
    return np.stack([np.asarray(image)[:4, :4].ravel() - 127.5 for image in images])
