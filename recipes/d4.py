"""D4: deduplicate, cluster what is left afresh, and drop the most prototypical rows.

python recipes/d4.py [EMBEDDINGS] [--keep 0.25] [--after-dedup 0.75] [--out runs/d4]

The method is from Tirumala and others, "D4: Improving LLM Pretraining via Document De-Duplication
and Diversification" (2023). Clusters of duplicates would draw centroids to them, so pruning comes
second. With no input, the rows are Debian's package descriptions (see benchmarks/corpora.py).
"""

import argparse
import sys
from pathlib import Path

import daskdedup


def package_descriptions() -> Path:
    sys.path.append(str(Path(__file__).parent / "benchmarks"))
    import corpora

    return corpora.descriptions()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("embeddings", nargs="?")
    parser.add_argument("--keep", type=float, default=0.25, help="the share of the input to keep")
    parser.add_argument("--after-dedup", type=float, default=0.75, help="the share dedup leaves")
    parser.add_argument("--out", type=Path, default=Path("runs/d4"))
    options = parser.parse_args(arguments)
    if not 0 < options.keep <= options.after_dedup:
        parser.error("--keep must be above 0, and at most --after-dedup")

    run = (
        daskdedup.read(options.embeddings or package_descriptions())
        .dedup(fraction=options.after_dedup)
        .prune(keep_fraction=options.keep / options.after_dedup, method="prototypes")
        .run(options.out / "run")
    )
    run.select().export(options.out / "decisions.parquet", rows="all")
    print(run)
    print(f"Each row's decision and reason are in {options.out / 'decisions.parquet'}")


if __name__ == "__main__":
    main()
