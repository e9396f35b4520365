"""Deduplicate two sources of text, mix them by weight, and train a model that stops and resumes.

python recipes/text.py [FIRST.jsonl SECOND.jsonl] [--weights 3 1] [--steps 600] [--stop STEP]

Each line of a source is an object with a "text". With no sources, they are the docstrings and the
comments of this machine's Python standard library. The model is a small one that predicts bytes.
Run it with --stop 300, then without: it ends with the weights of a run that never stopped.
"""

import argparse
import json
import math
import re
import sysconfig
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from torch import nn

import daskdedup
from daskdedup import streams
from daskdedup.training import EpochLoader, StreamSampler

# The first line of a docstring, and a line of a comment.
PATTERNS = {"docstrings": r'"""(\w[^"\n]{40,})', "comments": r"(?m)^ *# (\w.{40,})"}
SKIPPED = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
BATCH, LENGTH, SAVE_EVERY = 32, 96, 50
PADDING = 256  # No byte has this value.


def library_texts(pattern: str) -> Iterator[str]:
    library = Path(sysconfig.get_path("stdlib"))
    for path in sorted(library.rglob("*.py")):
        if not SKIPPED.intersection(path.relative_to(library).parts):
            source = path.read_text(errors="replace")
            yield from (" ".join(text.split()) for text in re.findall(pattern, source))


def write_sources(folder: Path, rows: int) -> list[Path]:
    """Written once: a file written again is a changed input, and would be embedded again."""
    paths = [folder / f"{name}-{rows}.jsonl" for name in PATTERNS]
    for path, pattern in zip(paths, PATTERNS.values(), strict=True):
        if not path.exists():
            lines = (json.dumps({"text": text}) for text in islice(library_texts(pattern), rows))
            path.with_suffix(".partial").write_text("\n".join(lines))
            path.with_suffix(".partial").replace(path)
    return paths


def collate(texts: list[str]) -> torch.Tensor:
    rows = [[PADDING, *text.encode(errors="replace")[:LENGTH]] for text in texts]
    return nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, PADDING)


class ByteModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(PADDING + 1, 32), nn.Linear(128, PADDING)
        self.recurrence = nn.LSTM(32, 128, batch_first=True)

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        """The loss of predicting each byte from those before it."""
        logits = self.head(self.recurrence(self.embedding(batch[:, :-1]))[0])
        return nn.functional.cross_entropy(logits.mT, batch[:, 1:], ignore_index=PADDING)


def train(texts: list[str], rows: streams.Stream, checkpoint: Path, stop: int | None) -> None:
    torch.manual_seed(0)
    model, step = ByteModel(), 0
    optimizer = torch.optim.AdamW(model.parameters(), 1e-2)
    loader = EpochLoader(texts, batch_size=BATCH, sampler=StreamSampler(rows), collate_fn=collate)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        print(f"Resuming after step {(step := saved['step'])}")
    last = len(rows) // BATCH if stop is None else min(stop, len(rows) // BATCH)
    for batch in islice(loader, max(0, last - step)):
        optimizer.zero_grad()
        (loss := model(batch)).backward()
        optimizer.step()
        step += 1
        if step % SAVE_EVERY == 0 or step == last:
            state = {name: part.state_dict() for name, part in parts.items()}
            torch.save({**state, "step": step}, checkpoint.with_suffix(".partial"))
            checkpoint.with_suffix(".partial").replace(checkpoint)
            print(f"step {step}: {loss.item() / math.log(2):.3f} bits a byte")


def main() -> None:
    parser = argparse.ArgumentParser(description="Train on a deduplicated mixture of texts.")
    parser.add_argument("sources", nargs="*", type=Path, help="JSON Lines files")
    parser.add_argument("--out", type=Path, default=Path("runs/text"))
    parser.add_argument("--rows", type=int, default=4000, help="of each default source")
    parser.add_argument("--eps", type=float, default=0.1)
    parser.add_argument("--weights", type=float, nargs="+", default=[3, 1])
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--stop", type=int, help="save and stop after this step")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    sources = options.sources or write_sources(options.out, options.rows)
    if len(options.weights) != len(sources):
        parser.error(f"give a weight for each of the {len(sources)} sources")

    texts, kept = [], []
    for number, path in enumerate(sources):
        pipeline = daskdedup.embed(path, text="text", on_invalid="drop").dedup(options.eps)
        run = pipeline.run(options.out / f"run-{number}", progress=False)
        print(f"{path.name}: {len(run.select()):,} of {run.rows:,} texts kept")
        # Rows number the lines that are not blank, so an offset makes them indices into `texts`.
        kept.append(run.select().stream().shuffle(seed=number).offset(len(texts)))
        with path.open(encoding="utf-8-sig") as lines:
            texts += [json.loads(line).get("text") for line in lines if line.strip()]
    mixed = streams.mix(kept, options.weights, size=options.steps * BATCH, seed=0)
    train(texts, mixed, options.out / "checkpoint.pt", options.stop)


if __name__ == "__main__":
    main()
