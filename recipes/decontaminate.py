"""Find the test images that have a near copy in the training set.

python recipes/decontaminate.py [TRAIN TEST] [--eps 0.01] [--out runs/leaks]

TRAIN and TEST are embeddings from one model. With neither, they are Fashion-MNIST's, through a
ResNet-18 (benchmarks/corpora.py builds them once). To clean the training set instead, swap the two.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import daskdedup

FASHION_TRAINING_ROWS = 60_000


def fashion_mnist() -> list[np.ndarray]:
    sys.path.append(str(Path(__file__).parent / "benchmarks"))
    import corpora

    return np.split(np.load(corpora.fashion(), mmap_mode="r"), [FASHION_TRAINING_ROWS])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("inputs", nargs="*", metavar="TRAIN TEST")
    parser.add_argument("--eps", type=float, default=0.01)
    parser.add_argument("--out", type=Path, default=Path("runs/leaks"))
    options = parser.parse_args(arguments)
    if len(options.inputs) not in (0, 2):
        parser.error("give both TRAIN and TEST, or neither")
    train, test = options.inputs or fashion_mnist()

    run = daskdedup.read(test).against(train, eps=options.eps).run(options.out / "run")
    run.select().export(options.out / "leaks.parquet", rows="removed")
    run.select().export(options.out / "clean.npy")

    leaks = pq.read_table(options.out / "leaks.parquet")
    print(f"{len(leaks):,} of {run.rows:,} test rows are within {options.eps:g} of a training row")
    for leak in leaks.sort_by([("reference_score", "descending")])[:10].to_pylist():
        print("  test {row:>6}  train {reference_row:>6}  {reference_score:.5f}".format(**leak))
    print(f"All are in {options.out / 'leaks.parquet'}; the others' numbers are in clean.npy")


if __name__ == "__main__":
    main()
