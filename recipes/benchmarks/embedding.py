"""Time `daskdedup embed` beside a plain loop over the same model, input and cores.

python embedding.py [text] [images] [--texts 10000] [--images 1000] [--cores N]

Each figure is a whole process: imports, loading the model, reading the files and writing the
vectors. The texts are all distinct, so that embedding repeats once gains nothing.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import corpora
import numpy as np
import timing

IMAGE_MODEL = "facebook/dinov2-small"
# A plain loop is timed at each of these, and its best counts.
BATCH_SIZES = {"text": (32, 128), "images": (8, 32)}


def plain_text(source: Path, batch_size: int) -> np.ndarray:
    from sentence_transformers import SentenceTransformer

    texts = [json.loads(line)["text"] for line in source.read_text().splitlines()]
    return SentenceTransformer(corpora.TEXT_MODEL).encode(texts, batch_size=batch_size)


def plain_images(source: Path, batch_size: int) -> np.ndarray:
    import torch
    from PIL import Image
    from transformers import AutoImageProcessor, AutoModel

    processor = AutoImageProcessor.from_pretrained(IMAGE_MODEL)
    model = AutoModel.from_pretrained(IMAGE_MODEL).to(
        "cuda" if torch.cuda.is_available() else "cpu"
    )
    paths, found = sorted(source.iterdir()), []
    with torch.inference_mode():
        for start in range(0, len(paths), batch_size):
            images = [Image.open(path).convert("RGB") for path in paths[start : start + batch_size]]
            inputs = processor(images=images, return_tensors="pt").to(model.device)
            found.append(model(**inputs).pooler_output.cpu().numpy())
    return np.concatenate(found)


def write_input(kind: str, rows: int, folder: Path) -> Path:
    if kind == "text":
        texts = list(dict.fromkeys(corpora.description_texts()))[:rows]
        (folder / "texts.jsonl").write_text("\n".join(json.dumps({"text": t}) for t in texts))
        return folder / "texts.jsonl"
    from PIL import Image

    (folder / "images").mkdir()
    for row, image in enumerate(corpora.fashion_images()[:rows]):
        Image.fromarray(image).save(folder / f"images/{row:06}.png")
    return folder / "images"


def compare(kind: str, rows: int, cores: int | None) -> list[list[object]]:
    import zarr
    from huggingface_hub import snapshot_download

    model = corpora.TEXT_MODEL if kind == "text" else IMAGE_MODEL
    snapshot_download(model, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source, saved, store = write_input(kind, rows, folder), folder / "a.npy", folder / "a.zarr"
        commands = {
            f"plain loop, batches of {size}": [__file__, kind, "--plain", source, size, saved]
            for size in BATCH_SIZES[kind]
        }
        commands["daskdedup embed"] = ["-m", "daskdedup", "embed", source, "--out", store]
        seconds = {
            label: timing.run([sys.executable, *command], cores=cores).seconds
            for label, command in commands.items()
        }
        ours, theirs = zarr.open_array(store / "vectors", mode="r")[:], np.load(saved)
        if kind == "text":  # daskdedup changes the vector of a text with an unknown token.
            known = [json.loads(line)["text"].isascii() for line in source.read_text().splitlines()]
            ours, theirs = ours[known], theirs[known]
    np.testing.assert_allclose(ours, theirs, atol=1e-3 * np.abs(theirs).max())
    best = min(value for label, value in seconds.items() if label.startswith("plain"))
    return [[kind, label, s, rows / s, best / s] for label, s in seconds.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description="Time embedding beside a plain loop.")
    parser.add_argument("kinds", nargs="*", metavar="text|images", default=list(BATCH_SIZES))
    parser.add_argument("--texts", type=int, default=10_000)
    parser.add_argument("--images", type=int, default=1000)
    parser.add_argument("--cores", type=int)
    parser.add_argument("--plain", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not set(options.kinds) <= set(BATCH_SIZES):
        parser.error("choose text, images or both")
    if options.plain:
        source, size, saved = options.plain
        loop = plain_text if options.kinds == ["text"] else plain_images
        np.save(saved, loop(Path(source), int(size)))
        return
    rows = {"text": options.texts, "images": options.images}
    lines = [line for kind in options.kinds for line in compare(kind, rows[kind], options.cores)]
    print(timing.table(["Input", "Method", "Seconds", "Rows a second", "Of the best loop"], lines))


if __name__ == "__main__":
    main()
