"""Pickle one object of each public class, with the daskdedup that is on the import path.

    python -m tests.pickles.make

The pickles go in a folder named by the version. Those of an earlier release are never made again.
`PLACE` stands in them for the working folder, so that they load beside what `prepare` makes.
"""

import contextlib
import pickle
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from torch.utils.data import ConcatDataset

import daskdedup
from daskdedup import streams, training

HERE = Path(__file__).parent
VECTORS = np.float32([[1, 0, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1], [0, 1, 1, 0], [1, 1, 1, 1]])
TEXTS = ["a", "bb", "a", "ccc"]
#: Stands for the working folder. It is as long as a real one, since pickles count their bytes.
PLACE = "/" + "x" * 199


def lengths(texts):
    return np.eye(4)[[len(text) for text in texts]]


def low_rows(table):
    return table["row"] < 4


def prepare():
    """Fill the working folder with what the pickles refer to."""
    for name, kind in {"run": "run-folder", "weights": "weight-table"}.items():
        shutil.copytree(HERE.parent / "stored" / kind / "format-1", name)
    np.save("in.npy", VECTORS)
    for shade, name in enumerate(["cat/a.png", "cat/b.png", "dog/c.png"]):
        (path := Path("images", name)).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2), (shade, 0, 0)).save(path)


def objects():
    from tests.pickles.make import lengths, low_rows  # As the test imports them.

    run, read = daskdedup.open_run("run"), daskdedup.read("in.npy")
    chain = read.map(np.abs).filter(low_rows).against(run.select(eps=0.05), 0.01)
    where = {"workers": 1, "memory_limit": "4GB"}
    return {
        "run": run,
        "selection": run.select(count=5),
        "chain": chain.against(daskdedup.read(VECTORS[3:4])).dedup(count=0).prune(0.5),
        "dedup": daskdedup.read(VECTORS).dedup(count=4, keep="first"),
        "embed": daskdedup.embed(TEXTS, lengths, ids=list("wxyz")).dedup(keep="first"),
        "extend": read.extend(run),
        "plan": read.dedup().plan(**where),
        "steps plan": read.prune(0.5).plan(**where),
        "weight table": daskdedup.open_weight_table("weights"),
        "stream": streams.mix([run.select().stream(), streams.arange(3)], [1, 1], 8).shuffle(1),
        "images": training.ImageFolder("images"),
        "sampler": training.StreamSampler(streams.arange(9).shuffle(), num_replicas=2, rank=1),
        "weighted": training.DistributedWeightedSampler(range(3), [1, 2, 3], 6),
        "mixture": training.MixtureSampler(ConcatDataset([range(3), range(2)]), [1, 1], 6),
        "balanced": training.CostBalancedSampler([1, 5, 2, 4], num_replicas=2, rank=0),
        "neighbors": training.NeighborBatchSampler(VECTORS[1:], 2),
        "loader": training.EpochLoader(list(range(5)), batch_size=2, shuffle=True),
        "error": daskdedup.InputError("bad"),
    }


@contextlib.contextmanager
def working_folder():
    """A prepared working folder with a path as long as `PLACE`. Gives that path as bytes."""
    with tempfile.TemporaryDirectory() as top:
        (path := Path(f"{Path(top).resolve()}/".ljust(len(PLACE), "y"))).mkdir()
        with contextlib.chdir(path):
            prepare()
            yield bytes(path)


if __name__ == "__main__":
    folder = HERE.resolve() / daskdedup.__version__
    folder.mkdir()
    with working_folder() as path:
        for name, value in objects().items():
            (folder / f"{name.replace(' ', '_')}.pickle").write_bytes(
                pickle.dumps(value).replace(path, PLACE.encode())
            )
