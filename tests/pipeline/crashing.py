"""A run that goes through every stage on a small input, and a way to crash it at any of them.

python -m tests.pipeline.crashing INPUT RUN LOG [STAGE FAULT]
"""

import os
import signal
import sys
from pathlib import Path

from daskdedup import cli
from tests.tuning import Tuning, current

OPTIONS = {"eps": 0.1, "search": "probe", "clusters": 40, "keep": "hard", "within": "label"}
STAGES = (
    *("ids", "ingest", "columns", "sample", "axes", "kmeans-tally", "kmeans-update", "kmeans"),
    *("assign", "priority", "tune", "lens", "encode", "copies", "draw", "survey", "count", "audit"),
    *("cells-draw", "cells", "route", "pack", "regroup", "search", "check", "calibrate"),
    *("collect", "lend", "recheck", "merge"),
)
SINGLE = (
    *("axes", "kmeans-update", "kmeans", "tune", "lens", "copies", "count", "audit", "cells"),
    *("pack", "search", "calibrate"),
)
FINELY = {
    "capacity": lambda *_: 900,
    "most_direct": 0,
    "cut_leaf_rows": 64,
    "light_rows": 2048,
    "kmeans_group_rows": 2000,
    "kmeans_rounds": 2,
}


def stage_of(output):
    return Path(output.folder.path).name.rpartition("-")[0]


def before_each_mark(action, tune):
    """Call `action(output)` once a unit has written its data, and before it says so."""
    finish = current("finish_unit")

    def watched(output, facts):
        action(output)
        return finish(output, facts)

    tune(finish_unit=watched)


def _fill_disk(folder):
    with open(Path(folder).parent / "ballast", "wb", buffering=0) as file:
        while file.write(bytes(4096)):
            pass


def main(source, folder, log, stage=None, fault=None):
    def action(output):
        with open(log, "a") as file:
            print(f"{Path(output.folder.path).name}/done/{output.unit}", file=file)
        # The second unit where there are several, so that the stage is left half done.
        if stage_of(output) == stage and output.unit == (0 if stage in SINGLE else 1):
            if fault == "full":
                _fill_disk(folder)
            else:
                os.kill(os.getpid(), getattr(signal, fault))

    # The program leaves by `os._exit` or a signal, so the caller checks that it crashed.
    tune = Tuning()
    tune.unchecked(**FINELY)
    before_each_mark(action, tune)
    flags = [f"--{name}={value}" for name, value in OPTIONS.items()]
    sys.argv[1:] = ["dedup", source, "--out", folder, *flags]
    cli.main()


if __name__ == "__main__":
    main(*sys.argv[1:])
