"""The benchmark inputs. Each function builds one set, once, and returns the path of its .npy file.

Files are cached under $DASKDEDUP_CACHE, or ~/.cache/daskdedup-benchmarks. The real sets need
Debian's apt lists (`apt-get update`) and a model download, but no root.
"""

import gzip
import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import generator
import numpy as np

TEXT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
IMAGE_MODEL = "timm/resnet18.a1_in1k"
IMAGE_SIDE = 64  # Fashion-MNIST has 28 pixels a side, so the model's own 224 would add only time.


def cache() -> Path:
    """The folder that holds the built sets."""
    folder = Path(os.environ.get("DASKDEDUP_CACHE") or Path.home() / ".cache/daskdedup-benchmarks")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def descriptions() -> Path:
    """The one-line description of every package that apt knows, through MiniLM: float32 x 384."""

    def blocks() -> Iterator[np.ndarray]:
        from sentence_transformers import SentenceTransformer

        model = SentenceTransformer(TEXT_MODEL, device="cpu")
        yield model.encode(description_texts(), batch_size=128)

    return _cached("descriptions", (len(description_texts()), 384), "float32", blocks)


def description_texts() -> list[str]:
    """The text behind each row of `descriptions`, in order of package name."""
    path = cache() / "descriptions.json"
    if not path.exists():
        listing = subprocess.check_output(["apt-cache", "dumpavail"], encoding="utf-8")
        entry = r"^Package: (.+)\n(?:.+\n)*?Description(?:-en)?: (.+)"
        texts = [text for _, text in sorted(re.findall(entry, listing, re.MULTILINE))]
        if len(texts) < 10_000:
            raise SystemExit(f"apt knows only {len(texts)} packages: run `apt-get update` first")
        partial = path.with_suffix(f".{os.getpid()}.partial")
        partial.write_text(json.dumps(texts, indent=0))
        partial.replace(path)
    return json.loads(path.read_text())


def fashion() -> Path:
    """Fashion-MNIST, train then test, through ResNet-18: 70,000 rows of float32 x 512."""

    def blocks() -> Iterator[np.ndarray]:
        from huggingface_hub import hf_hub_download
        from safetensors.torch import load_file

        weights = load_file(hf_hub_download(IMAGE_MODEL, "model.safetensors"))
        images = fashion_images()
        for start in range(0, len(images), 250):
            yield _resnet18(weights, images[start : start + 250])

    return _cached("fashion", (70_000, 512), "float32", blocks)


def fashion_images() -> np.ndarray:
    """The image behind each row of `fashion`: uint8, (70,000, 28, 28)."""
    folder = cache() / "dataset-fashion-mnist"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache()) as scratch:
            subprocess.run(["apt-get", "download", folder.name], cwd=scratch, check=True)
            (package,) = Path(scratch).glob("*.deb")
            subprocess.run(["dpkg", "-x", package, "unpacked"], cwd=scratch, check=True)
            Path(scratch, "unpacked/usr/share/datasets/fashion-mnist").rename(folder)
    files = [folder / f"{part}-images-idx3-ubyte.gz" for part in ("train", "t10k")]
    header = 16  # An IDX file of images opens with four 32-bit integers.
    parts = [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files]
    return np.concatenate(parts).reshape(-1, 28, 28)


def passages(rows: int = 400_000) -> Path:
    """The first of `texts.passages`, through a static model made from MiniLM: float32 x 384.

    A passage with no token that the model knows has no direction, and is left out.
    """

    def blocks() -> Iterator[np.ndarray]:
        import texts

        every, left = texts.read(texts.passages(10**6)), rows
        model = _static_model(every[:10_000])
        for start in range(0, len(every), 10_000):
            block = model.encode(every[start : start + 10_000])
            yield (block := block[block.any(axis=1)][:left])
            if not (left := left - len(block)):
                return
        raise SystemExit(f"The passages give only {rows - left:,} rows, not {rows:,}")

    return _cached(f"passages-{rows}", (rows, 384), "float32", blocks)


def synthetic(rows: int, width: int = 384, dtype: str = "float32", seed: int = 0) -> Path:
    """Unit rows modelled on `descriptions`; see generator.py. The dtype only rounds the values."""
    name = f"synthetic-{rows}x{width}-{np.dtype(dtype).name}-seed{seed}"
    return _cached(name, (rows, width), dtype, lambda: generator.topical(rows, width, seed))


def copied(rows: int, share: float) -> Path:
    """Distinct synthetic rows, shuffled among exact copies that are `share` of all: float32 x 384.

    A third of the copies are of one vector, and most of the other vectors that have any have a few.
    """
    copies = round(rows * share)
    name, shape = f"copied-{copies}-of-{rows}", (rows, 384)
    return _cached(name, shape, "float32", lambda: generator.copied(copies, rows - copies, 384, 0))


def flood(copies: int = 300_000, others: int = 100_000) -> Path:
    """Near-identical rows (relative noise 0.01) shuffled among synthetic ones: float32 x 384."""
    name, shape = f"flood-{copies}-among-{others}", (copies + others, 384)
    return _cached(name, shape, "float32", lambda: generator.flooded(copies, others, 384, 0.01, 0))


def isotropic(rows: int, width: int = 384) -> Path:
    """Unit float32 rows with no structure: no axis matters more than another."""
    name = f"isotropic-{rows}x{width}"
    return _cached(name, (rows, width), "float32", lambda: generator.isotropic(rows, width, 0))


def _static_model(sample: list[str]):
    """A model2vec model: a text's vector is a weighted mean of what MiniLM makes of each token.

    The commoner a token is in the sample, the less it weighs.
    """
    import torch
    from model2vec import StaticModel
    from tokenizers import Tokenizer
    from transformers import AutoModel

    tokenizer = Tokenizer.from_pretrained(TEXT_MODEL)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    size, (opening, closing) = tokenizer.get_vocab_size(), tokenizer.encode("").ids
    alone = torch.tensor([[opening, token, closing] for token in range(size)])
    model = AutoModel.from_pretrained(TEXT_MODEL)
    with torch.inference_mode():
        vectors = torch.cat([model(some).last_hidden_state.mean(1) for some in alone.split(1024)])
    tokens = np.concatenate([text.ids for text in tokenizer.encode_batch(sample)])
    weights = 1 / (1 + 1000 * np.bincount(tokens, minlength=size) / len(tokens))
    weighted = (vectors - vectors.mean(0)).numpy() * weights[:, None]
    return StaticModel(weighted.astype(np.float32), tokenizer, normalize=True)


def _resnet18(weights: dict, images: np.ndarray) -> np.ndarray:
    """The pooled features of grey uint8 images: (n, 512)."""
    import torch
    from torch.nn import functional

    def layer(x, convolution, norm, stride=1):
        kernel = weights[f"{convolution}.weight"]
        x = functional.conv2d(x, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        names = ("running_mean", "running_var", "weight", "bias")
        return functional.batch_norm(x, *(weights[f"{norm}.{name}"] for name in names))

    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = functional.interpolate(torch.tensor(images)[:, None] / 255, IMAGE_SIDE, mode="bilinear")
    x = ((x - mean) / deviation).contiguous(memory_format=torch.channels_last)
    x = functional.max_pool2d(layer(x, "conv1", "bn1", 2).relu(), 3, stride=2, padding=1)
    for block in (f"layer{stage}.{step}" for stage in (1, 2, 3, 4) for step in (0, 1)):
        stride = 2 if f"{block}.downsample.0.weight" in weights else 1
        y = layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = (x + layer(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return x.mean(dim=(2, 3)).numpy()


def _cached(
    name: str, shape: tuple[int, int], dtype: str, blocks: Callable[[], Iterable[np.ndarray]]
) -> Path:
    """Write the blocks one after another, unless the file exists. It appears only when whole."""
    path = cache() / f"{name}.npy"
    if not path.exists():
        partial = path.with_suffix(f".{os.getpid()}.partial")
        header = {"descr": np.dtype(dtype).str, "fortran_order": False, "shape": shape}
        try:
            with partial.open("wb") as file:
                np.lib.format.write_array_header_1_0(file, header)
                for block in blocks():
                    file.write(np.ascontiguousarray(block, dtype).data)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    return path
