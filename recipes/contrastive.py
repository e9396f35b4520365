"""Learn to find a function's code from its docstring, on batches of neighbours.

python recipes/contrastive.py [--batches cover|anchors|random] [--epochs 8] [--out FOLDER]
torchrun --nproc-per-node 2 recipes/contrastive.py

The pairs come from this machine's Python standard library. The other items of a batch are an item's
negatives, so before each epoch the model embeds the training set and similar items are batched
together. Run the same command again to go on from the last checkpoint, on any number of ranks.
"""

import argparse
import ast
import os
import re
import sysconfig
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from daskdedup.training import EpochLoader, NeighborBatchSampler, refresh_neighbors

BUCKETS, WORDS, WIDTH = 8192, 64, 128
BATCH, TEMPERATURE, SAVE_STEPS = 32, 0.1, 100


def functions() -> Iterator[tuple[str, str, str]]:
    """Each documented function's file, docstring and code. A docstring that recurs comes once."""
    library, seen = Path(sysconfig.get_path("stdlib")), set()
    for path in sorted(library.rglob("*.py")):
        name = path.relative_to(library)
        if {"site-packages", "dist-packages", "test", "tests", "idle_test"} & set(name.parts):
            continue
        with suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(path.read_bytes())):
                text = ast.get_docstring(node) if isinstance(node, ast.FunctionDef) else None
                if text and len(node.body) > 1 and text not in seen:
                    seen.add(text)
                    del node.body[0]
                    yield name.as_posix(), text, ast.unparse(node)


def tokens(text: str) -> list[int]:
    """The first distinct words, hashed; 0 is padding."""
    words = dict.fromkeys(word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+", text))
    hashed = [1 + zlib.crc32(word.encode()) % (BUCKETS - 1) for word in words]
    return (hashed + [0] * WORDS)[:WORDS]


def pairs(rows: int | None) -> tuple[TensorDataset, torch.Tensor]:
    """Training and held-out pairs, of shape [2, WORDS]. A fifth of the files are held out."""
    found = list(islice(functions(), rows))
    both = torch.tensor([[tokens(text), tokens(code)] for _, text, code in found])
    held_out = torch.tensor([zlib.crc32(name.encode()) % 5 == 0 for name, _, _ in found])
    return TensorDataset(both[~held_out]), both[held_out]


class Encoder(nn.Module):
    """A weighted sum of word vectors, for docstrings and code alike."""

    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(BUCKETS, WIDTH, padding_idx=0)
        self.weights = nn.Embedding.from_pretrained(torch.zeros(BUCKETS, 1), freeze=False)

    def forward(self, words: torch.Tensor) -> torch.Tensor:
        weighted = self.words(words) * self.weights(words).sigmoid()
        return functional.normalize(weighted.sum(dim=-2), dim=-1)


def embed(model: nn.Module, batch: list[torch.Tensor]) -> torch.Tensor:
    """With `clips=True` the two sides of a pair arrive as rows, and their vectors are averaged."""
    return model(batch[0])


def similarities(model: nn.Module, both: torch.Tensor) -> torch.Tensor:
    texts, codes = model(both).unbind(dim=1)
    return texts @ codes.T


def loss_of(scores: torch.Tensor) -> torch.Tensor:
    logits, right = scores / TEMPERATURE, torch.arange(len(scores))
    return (functional.cross_entropy(logits, right) + functional.cross_entropy(logits.T, right)) / 2


@torch.no_grad()
def found_first(model: nn.Module, both: torch.Tensor) -> float:
    """The share of docstrings whose own code is the nearest of all."""
    nearest = similarities(model, both).argmax(dim=1)
    return float((nearest == torch.arange(len(both))).float().mean())


def train(options: argparse.Namespace) -> None:
    first = not dist.is_initialized() or dist.get_rank() == 0
    say = print if first else lambda _: None
    folder = options.out / f"{options.batches}-seed{options.seed}"
    folder.mkdir(parents=True, exist_ok=True)
    dataset, held_out = pairs(options.rows)
    if options.batches == "random":
        sampler, loader = None, EpochLoader(dataset, BATCH, shuffle=True, seed=options.seed)
    else:
        sampler = NeighborBatchSampler(
            len(dataset), BATCH, mode=options.batches, folder=folder / "plans", seed=options.seed
        )
        loader = EpochLoader(dataset, batch_sampler=sampler)

    torch.manual_seed(options.seed)
    encoder = Encoder()
    optimizer = torch.optim.Adam(encoder.parameters(), lr=0.02, fused=True)
    parts = {"encoder": encoder, "optimizer": optimizer, "loader": loader}
    if (folder / "checkpoint.pt").exists():
        for name, state in torch.load(folder / "checkpoint.pt", weights_only=True).items():
            parts[name].load_state_dict(state)
    model = nn.parallel.DistributedDataParallel(encoder) if dist.is_initialized() else encoder

    def save() -> None:
        if first:
            torch.save({name: part.state_dict() for name, part in parts.items()}, folder / "new.pt")
            os.replace(folder / "new.pt", folder / "checkpoint.pt")

    say(f"{len(dataset):,} pairs to train on, {len(held_out):,} held out")
    say(f"before epoch {loader.epoch}: held-out top-1 {found_first(encoder, held_out):.1%}")
    for epoch in range(loader.epoch, options.epochs):
        if sampler is not None:
            refresh_neighbors(sampler, model, dataset, embed, epoch=epoch, clips=True)
        losses = []
        for step, (both,) in enumerate(loader, 1):
            loss = loss_of(similarities(model, both))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
            if step % SAVE_STEPS == 0:
                save()
        save()
        mean, top = sum(losses) / len(losses), found_first(encoder, held_out)
        say(f"epoch {epoch}: loss {mean:.3f}, held-out top-1 {top:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description="Contrastive training on batches of neighbours.")
    parser.add_argument("--batches", choices=["cover", "anchors", "random"], default="cover")
    parser.add_argument("--epochs", type=int, default=8)
    parser.add_argument("--rows", type=int, help="the most functions to take")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("runs/contrastive"))
    options = parser.parse_args()
    if "RANK" in os.environ:
        dist.init_process_group("gloo")
    try:
        train(options)
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()


if __name__ == "__main__":
    main()
