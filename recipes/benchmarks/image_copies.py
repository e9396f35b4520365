"""`dedup --copies` on real photographs, beside the default model and perceptual hashes.

python image_copies.py [accuracy] [speed] [sources] [clips] [--seed 3] [--quick]

accuracy  50 photographs with nine kinds of copy each, and 346 tiles of which none is a copy.
speed     Images a second, from the difference between a small folder and a large one.
sources   The same images as a folder, as tars and as Parquet.
clips     Pans over the photographs, each also encoded anew and resized.
"""

import argparse
import io
import sys
import tarfile
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import photos
import pyarrow as pa
import pyarrow.parquet as pq
import timing
from contest import goal
from PIL import Image, ImageOps

import daskdedup

HASHES = {"pHash, 10 of 64 bits": ("phash", 10), "pHash, 16 of 64 bits": ("phash", 16)}
HASHES |= {"dHash, 10 of 64 bits": ("dhash", 10)}


def dedup(source: object, *flags: object) -> tuple[float, dict[str, str | None]]:
    """The seconds of a run, and for each id that of the row which removed it."""
    with tempfile.TemporaryDirectory() as scratch:
        run, table = f"{scratch}/run", f"{scratch}/all.parquet"
        took = timing.run(
            [sys.executable, "-m", "daskdedup", "dedup", source, "--out", run, *flags]
        )
        columns = "id,duplicate_of_id"
        daskdedup.open_run(run).select().export(table, rows="all", columns=columns)
        return took.seconds, dict(zip(*pq.read_table(table).to_pydict().values(), strict=True))


def largest_stays(folder: Path, close: np.ndarray) -> dict[str, str | None]:
    """A peer's matches, with the priority that suits it best: most pixels, then most bytes."""
    paths = sorted(folder.iterdir())
    sizes = [(np.prod(Image.open(path).size), path.stat().st_size) for path in paths]
    order = sorted(range(len(paths)), key=sizes.__getitem__, reverse=True)
    return {
        paths[row].name: next((paths[one].name for one in order[:at] if close[row, one]), None)
        for at, row in enumerate(order)
    }


def hashed(folder: Path, name: str, bits: int) -> tuple[float, dict[str, str | None]]:
    """Images are turned upright first, and a match with the mirror image counts too."""
    import imagehash

    start, found = time.perf_counter(), []
    for path in sorted(folder.iterdir()):
        image = ImageOps.exif_transpose(Image.open(path))
        found.append(
            [getattr(imagehash, name)(one).hash for one in (image, ImageOps.mirror(image))]
        )
    codes = np.array(found).reshape(len(found), 2, -1)
    distances = (codes[:, None] != codes[None, :, :1]).sum(axis=3).min(axis=2)
    return time.perf_counter() - start, largest_stays(folder, distances <= bits)


def judged(matches: dict[str, str | None]) -> tuple[dict[str, float], float, int]:
    """The share found of each kind, the share of groups whose best stays, and wrong removals.

    A copy is found if it ends at the survivor at which its original does.
    """

    def survivor(name: str) -> str:
        return name if matches[name] is None else survivor(matches[name])

    named = {tuple(Path(name).stem.split("-")[1:]): name for name in matches}
    parts, groups = {name: key for key, name in named.items()}, {group for group, _ in named}
    ends = {key: survivor(name) for key, name in named.items()}
    found = {
        kind: np.mean([ends[group, kind] == ends[group, photos.ORIGINAL] for group in groups])
        for kind in photos.KINDS
    }
    best = [parts[ends[group, photos.ORIGINAL]] for group in groups]
    kept = np.mean([kind in (photos.ORIGINAL, *photos.EQUALS) for _, kind in best])
    print("  survivors:", dict(Counter(kind for _, kind in best)), flush=True)
    wrong = sum(parts[name][0] != parts[other][0] for name, other in matches.items() if other)
    return found, kept, wrong


def accuracy(options: argparse.Namespace):
    methods = {"daskdedup --copies": lambda folder: dedup(folder, "--copies")}
    if not options.quick:
        methods["daskdedup, defaults"] = dedup
    methods |= {name: lambda folder, way=way: hashed(folder, *way) for name, way in HASHES.items()}
    lines, results = [], {}
    for name, method in methods.items():
        seconds, matches = method(photos.with_copies(options.seed))
        found, kept, wrong = judged(matches)
        tiles = method(photos.unrelated())[1]
        same = [a.split("-")[0] == b.split("-")[0] for a, b in tiles.items() if b]
        unrelated = (wrong + same.count(False)) / (len(matches) + len(tiles))
        results[name] = found, kept, unrelated
        shares = np.mean(list(found.values())), *found.values(), kept, unrelated
        lines.append((name, seconds, *map("{:.1%}".format, (*shares, sum(same) / len(tiles)))))
    header = "Method", "Seconds", "Found", *photos.KINDS, "Best kept", "Unrelated", "Same scene"
    print(timing.table(header, lines))
    found, kept, unrelated = results["daskdedup --copies"]
    yield goal("share of copies found", np.mean(list(found.values())), 0.95)
    yield goal("share found of the hardest kind", min(found.values()), 0.85)
    yield goal("share of unrelated images removed", unrelated, 0.005, most=True)
    yield goal("share of groups whose original or its equal stays", kept, 0.8)


def speed(options: argparse.Namespace, few: int = 2, many: int = 258):
    paths, rates = sorted(photos.with_copies(options.seed).iterdir()), {}
    with tempfile.TemporaryDirectory() as scratch:
        for count in (few, many):
            Path(scratch, str(count)).mkdir()
            for path in paths[:count]:
                Path(scratch, str(count), path.name).symlink_to(path)
        for name, flags in {"--copies": ["--copies"], "the default model": []}.items():
            small, large = (
                min(dedup(f"{scratch}/{count}", *flags)[0] for _ in range(2))
                for count in (few, many)
            )
            rates[name] = (many - few) / (large - small)
            print(f"{name}: {rates[name]:.1f} images a second, after {small:.1f} s of start-up")
    yield goal("times the default model", rates["--copies"] / rates["the default model"], 3)


def sources(options: argparse.Namespace):
    paths = sorted(photos.with_copies(options.seed).iterdir())
    with tempfile.TemporaryDirectory() as scratch:
        for shard, start in enumerate(range(0, len(paths), 200)):
            with tarfile.open(f"{scratch}/{shard:05}.tar", "w") as tar:
                for path in paths[start : start + 200]:
                    tar.add(path, path.name)
        images = [{"bytes": path.read_bytes(), "path": path.name} for path in paths]
        table = pa.table({"id": [path.name for path in paths], "image": images})
        pq.write_table(table, f"{scratch}/train.parquet", row_group_size=100)
        found = [
            {Path(name).stem: other and Path(other).stem for name, other in matches.items()}
            for source in (paths[0].parent, f"{scratch}/*.tar", f"{scratch}/train.parquet")
            for matches in [dedup(source, "--copies")[1]]
        ]
    differing = sum(one[name] != found[0][name] for one in found for name in found[0])
    yield goal("matches that differ between a folder, tars and Parquet", differing, 0, most=True)


def write_clip(path: Path, frames: list[Image.Image], codec: str, width: int, rate: int) -> None:
    import av

    with av.open(path, "w") as container:
        stream = container.add_stream(codec, 12, width=width, height=width * 3 // 4, bit_rate=rate)
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())


def clips(options: argparse.Namespace):
    ways = {"original.mp4": ("libx264", 320, 600_000), "resized.mp4": ("libx264", 160, 150_000)}
    ways["encoded.avi"] = "mpeg4", 320, 200_000
    with tempfile.TemporaryDirectory() as scratch:
        for path in photos.with_copies(options.seed).glob(f"*-{photos.ORIGINAL}.jpg"):
            photo = Image.open(io.BytesIO(path.read_bytes())).resize((640, 400))
            frames = [
                photo.crop((10 * at, 5 * at, 10 * at + 320, 5 * at + 240)) for at in range(30)
            ]
            for name, way in ways.items():
                write_clip(Path(scratch, f"{path.stem.split('-')[1]}-{name}"), frames, *way)
        seconds, matches = dedup(scratch, "--copies")
    kept = [name.split("-") for name, other in matches.items() if other is None]
    groups = len(matches) // len(ways)
    print(f"{len(matches)} clips in {seconds:.1f} s; kept {Counter(kind for _, kind in kept)}")
    yield goal("distinct clips that stay", len({group for group, _ in kept}), groups)
    yield goal("share of copies found", (len(matches) - len(kept)) / (len(matches) - groups), 0.95)


def main() -> None:
    parts = {part.__name__: part for part in (accuracy, speed, sources, clips)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    parser.add_argument("--seed", type=int, default=3, help="Chooses each copy's strength.")
    parser.add_argument("--quick", action="store_true", help="Leave out the default model.")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is named {', '.join(unknown)}")
    met = [met for name in options.parts for met in parts[name](options)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
