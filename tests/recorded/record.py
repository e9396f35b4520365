"""Records what the daskdedup on PYTHONPATH gives, as a text file for each scenario.

    python tests/recorded/record.py OUT [--all] [--only NAME ...]

`expected/` holds the records of this version. After a change that users are meant to see, record
into that folder and read the diff. `--all` adds the scenarios whose results follow the processor,
for comparing two trees on one machine.
"""

import argparse
import contextlib
import logging
import os
import sys
import tempfile
import traceback
from pathlib import Path


def cluster():
    """The current client, which every scenario then uses: two threads in this process."""
    from distributed import Client

    return Client(
        processes=False,
        n_workers=1,
        threads_per_worker=2,
        memory_limit=0,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--all", action="store_true")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    options = parser.parse_args()
    os.environ.update(CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_PROGRESS_BARS="1")

    # The package comes first, so that it is the one on PYTHONPATH and not this tree's.
    import daskdedup

    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))
    from tests.recorded.scenarios import ON_ONE_MACHINE, PORTABLE
    from tests.recorded.transcript import Transcript

    print(f"Recording {Path(daskdedup.__file__).parent}")
    scenarios = {one.__name__: one for one in PORTABLE + ON_ONE_MACHINE * options.all}
    options.out.mkdir(parents=True, exist_ok=True)
    with cluster():
        for name in options.only or scenarios:
            transcript = Transcript()
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                try:
                    scenarios[name](transcript)
                except Exception:
                    transcript.note("UNEXPECTED error", traceback.format_exc())
            (options.out / f"{name}.txt").write_text(transcript.text, "utf-8")


if __name__ == "__main__":
    main()
