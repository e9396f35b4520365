"""Deduplicate docstrings of this machine's Python standard library, and show what goes.

python recipes/demo.py [--rows 4000] [--eps 0.1] [--out runs/demo]
"""

import argparse
import ast
import json
import sys
import sysconfig
import textwrap
import tokenize
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import daskdedup

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
WIDTH = 384  # The model's, and that of the hashed vectors.
SHORTEST = 30  # Characters. Shorter docstrings, such as "Internal.", make dull pairs.
SKIPPED = {"site-packages", "dist-packages", "test", "tests", "idle_test"}
DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def docstrings(library: Path) -> Iterator[dict[str, str]]:
    """The place and first paragraph of each docstring under a folder. Nothing is imported."""
    for path in sorted(library.rglob("*.py")):
        name = path.relative_to(library)
        if SKIPPED.intersection(name.parts):
            continue
        try:
            with tokenize.open(path) as source:
                tree = ast.parse(source.read())
        except (OSError, SyntaxError, ValueError):
            continue
        for node in ast.walk(tree):
            if isinstance(node, DOCUMENTED):
                text = " ".join((ast.get_docstring(node) or "").split("\n\n")[0].split())
                if len(text) >= SHORTEST:
                    place = f"{name.as_posix()}:{getattr(node, 'lineno', 1)}"
                    yield {"place": place, "text": text.encode(errors="replace").decode()}


def choose_model(name: str = MODEL) -> str | Callable[[list[str]], np.ndarray]:
    """The model's name, or a function that makes hashed vectors if it cannot be had."""
    try:
        from sentence_transformers import SentenceTransformer

        SentenceTransformer(name, device="cpu")
    except Exception as error:  # A missing package, the network and the hub each raise their own.
        reason = textwrap.shorten(f"{type(error).__name__}: {error}", 200)
        print(f"Cannot load {name} ({reason}).", file=sys.stderr)
        print("Using hashed n-gram vectors, which see spelling but not meaning.", file=sys.stderr)
        return hashed_ngrams
    return name


def hashed_ngrams(texts: list[str]) -> np.ndarray:
    """Signed counts of each text's four-byte runs, hashed into WIDTH buckets."""
    vectors = np.zeros((len(texts), WIDTH), np.float32)
    for vector, text in zip(vectors, texts, strict=True):
        data = f"  {text.lower()}  ".encode()
        for start in range(len(data) - 3):
            sign, bucket = divmod(zlib.crc32(data[start : start + 4]) % (2 * WIDTH), WIDTH)
            vector[bucket] += 1 if sign else -1
    return vectors


def describe_pairs(removed: pa.Table, records: list[dict[str, str]], count: int = 6) -> str:
    """Some removed rows beside the rows they repeat, from the closest pair to the loosest."""
    pairs = removed.sort_by([("score", "descending")]).to_pylist()
    reworded = [p for p in pairs if records[p["row"]]["text"] != records[p["duplicate_of"]]["text"]]
    lines = [f"{len(pairs) - len(reworded):,} removed docstrings are word-for-word copies."]
    if reworded:
        lines.append(f"{len(reworded):,} are worded differently, for example:")
    for index in np.linspace(0, len(reworded) - 1, min(count, len(reworded)), dtype=int):
        pair = reworded[index]
        lines.append(f"\ncosine {pair['score']:.3f}")
        for label, row in (("removed", pair["row"]), ("repeats", pair["duplicate_of"])):
            lines.append(f"  {label} {records[row]['place']}")
            lines.append(f"    {textwrap.shorten(records[row]['text'], 200)}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description="Deduplicate the standard library's docstrings.")
    parser.add_argument("--rows", type=int, default=4000, help="the most docstrings to take")
    parser.add_argument("--eps", type=float, default=0.1)
    parser.add_argument("--out", type=Path, default=Path("runs/demo"))
    options = parser.parse_args()
    if options.rows < 1:
        parser.error(f"--rows is {options.rows}; give 1 or more")

    records = list(islice(docstrings(Path(sysconfig.get_path("stdlib"))), options.rows))
    print(f"Embedding {len(records):,} docstrings of the standard library.", file=sys.stderr)
    options.out.mkdir(parents=True, exist_ok=True)
    source, lines = options.out / "docstrings.jsonl", "".join(f"{json.dumps(r)}\n" for r in records)
    # Left alone if it is the same, so that a second run reuses the vectors.
    if not source.exists() or source.read_text() != lines:
        source.write_text(lines)

    texts = daskdedup.embed(source, choose_model(), text="text", ids="place")
    run = texts.dedup(eps=options.eps).run(options.out / "run")
    print(run)
    run.select().export(options.out / "removed.parquet", rows="removed")
    print(f"\n{describe_pairs(pq.read_table(options.out / 'removed.parquet'), records)}")
    run.select().export(options.out / "clean.jsonl", dataset=True, progress=False)
    print(f"\nThe docstrings without their duplicates are in {options.out / 'clean.jsonl'}.")
    print(f"Open the report: {daskdedup.write_report(run, options.out / 'report.html')}")


if __name__ == "__main__":
    main()
