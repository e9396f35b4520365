"""Deduplicate embeddings on SLURM, from a login node.

    python recipes/slurm/dedup.py "/shared/embeddings/*.parquet" /shared/runs/web cluster.yaml

Edit a copy of cluster.yaml first. Run it again to resume.
"""

import sys

import daskdedup

if len(sys.argv) != 4:
    sys.exit(__doc__)
source, folder, settings = sys.argv[1:]

pipeline = daskdedup.read(source).dedup(eps=0.05)
run = pipeline.run(folder, slurm=settings, performance_report=f"{folder}-performance.html")
print(run)
run.select().export(f"{folder}-kept.parquet")
