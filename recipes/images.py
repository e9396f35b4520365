"""Deduplicate Fashion-MNIST, then train on all rows, on the kept ones, and on as many at random.

python recipes/images.py [--data FOLDER] [--rows 12000] [--eps 0.05] [--epochs 4] [--seeds 0 1 2]

FOLDER holds the data set's four IDX files, as Debian's dataset-fashion-mnist installs them. To
take minutes on two cores, this uses a fifth of the images, and shows them to the model at 56 pixels
a side. The same command resumes the embedding, and skips the trainings that are done.
"""

import argparse
import gzip
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from PIL import Image
from torch import nn

import daskdedup
from daskdedup import streams
from daskdedup.training import EpochLoader, ImageFolder, StreamSampler, make_loader

MODEL, SIDE = "facebook/dinov2-small", 56
CLASSES = "top trousers pullover dress coat sandal shirt sneaker bag boot"
RANKS, BATCH = 2, 64  # The batch is each rank's.
ARMS = ("all", "kept", "random")


def write_folder(data: Path, part: str, rows: int, folder: Path) -> None:
    """The first images of a part as PNG files, one folder a class."""
    if folder.exists():
        return

    def idx(name: str, header: int) -> np.ndarray:
        content = gzip.decompress((data / f"{part}-{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header)

    images, labels = idx("images-idx3", 16).reshape(-1, 28, 28), idx("labels-idx1", 8)
    classes = [folder.with_suffix(".partial") / name for name in CLASSES.split()]
    for path in classes:
        path.mkdir(parents=True, exist_ok=True)
    for row, (image, label) in enumerate(zip(images[:rows], labels[:rows], strict=True)):
        Image.fromarray(image).save(classes[label] / f"{row:05}.png")
    folder.with_suffix(".partial").rename(folder)


class SmallImages:
    """The default image model at a quarter of its usual size. Each worker makes one."""

    def __init__(self) -> None:
        from transformers import AutoModel

        self.model = AutoModel.from_pretrained(MODEL)

    def __call__(self, images: list[Image.Image]) -> torch.Tensor:
        resized = [image.resize((SIDE, SIDE), Image.Resampling.BICUBIC) for image in images]
        mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
        pixels = (torch.from_numpy(np.stack(resized)) / 255 - mean) / deviation
        return self.model(pixels.permute(0, 3, 1, 2)).pooler_output


def to_tensor(image: Image.Image) -> torch.Tensor:
    return torch.from_numpy(np.array(image.getchannel(0)))[None] / 255


def train(dataset: ImageFolder, rows: streams.Stream, epochs: int, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    network = nn.Sequential(
        *(nn.Conv2d(1, 16, 5, stride=2, padding=2), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 64), nn.ReLU(), nn.Linear(64, 10)),
    )
    model = nn.parallel.DistributedDataParallel(network)
    loader = EpochLoader(dataset, batch_size=BATCH, sampler=StreamSampler(rows.shuffle(seed)))
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, epochs * len(loader))
    for _ in range(epochs):
        for images, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
    return network


@torch.no_grad()
def accuracy(network: nn.Module, dataset: ImageFolder) -> float:
    right = torch.zeros(())
    for images, labels in make_loader(dataset, 250, train=False):
        right += (network(images).argmax(1) == labels).sum()
    dist.all_reduce(right)
    return right.item() / len(dataset)


def rank_main(rank: int, meeting: str, options: argparse.Namespace, todo: list) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=RANKS)
    dataset = ImageFolder(options.tree, to_tensor, split="train")
    test = ImageFolder(options.tree, to_tensor, split="val")
    kept = daskdedup.open_run(options.tree / "run").select().stream(dataset)
    every = streams.arange(len(dataset))
    for arm, seed in todo:
        # Pinned to one epoch, or each epoch would draw other rows.
        chosen = every.shuffle(seed).epoch(0)[: len(kept)]
        rows = {"all": every, "kept": kept, "random": chosen}[arm]
        result = accuracy(train(dataset, rows, options.epochs, seed), test)
        if rank == 0:
            print(f"{arm}, seed {seed}: {result:.2%}", file=sys.stderr)
            saved = result_file(options, arm, seed)
            saved.with_suffix(".partial").write_text(json.dumps([len(rows), result]))
            saved.with_suffix(".partial").replace(saved)
    dist.destroy_process_group()


def result_file(options: argparse.Namespace, arm: str, seed: int) -> Path:
    return options.tree / f"{arm}-eps{options.eps}-epochs{options.epochs}-seed{seed}.json"


def main() -> None:
    parser = argparse.ArgumentParser(description="Train on deduplicated Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--out", type=Path, default=Path("runs/images"))
    parser.add_argument("--rows", type=int, default=12_000, help="of the 60,000 training images")
    parser.add_argument("--eps", type=float, default=0.05)
    parser.add_argument("--epochs", type=int, default=4)
    parser.add_argument("--seeds", type=int, nargs="*", default=[0, 1, 2])
    options = parser.parse_args()
    if not (options.data / "train-images-idx3-ubyte.gz").exists():
        parser.error(
            f"{options.data} has no IDX files: install dataset-fashion-mnist, or give --data"
        )
    options.tree = options.out / f"{options.rows}-rows"
    write_folder(options.data, "train", options.rows, options.tree / "train")
    write_folder(options.data, "t10k", options.rows, options.tree / "val")

    vectors = daskdedup.embed(options.tree / "train", SmallImages, version=f"{MODEL} at {SIDE}")
    print(vectors.dedup(options.eps, within="label").run(options.tree / "run"))

    pairs = [(arm, seed) for seed in options.seeds for arm in ARMS]
    if todo := [pair for pair in pairs if not result_file(options, *pair).exists()]:
        # Both ranks are on this machine, so they need no other interface.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        with tempfile.TemporaryDirectory() as scratch:
            torch.multiprocessing.spawn(rank_main, (f"{scratch}/meeting", options, todo), RANKS)
    print(f"\nTest accuracy after {options.epochs} epochs, by seed:")
    for arm in ARMS if options.seeds else ():
        found = [json.loads(result_file(options, arm, seed).read_text()) for seed in options.seeds]
        each = " ".join(f"{result:.2%}" for _, result in found)
        mean = statistics.mean(result for _, result in found)
        print(f"{arm:<7}{found[0][0]:>7,} rows  {each}  mean {mean:.2%}")


if __name__ == "__main__":
    main()
