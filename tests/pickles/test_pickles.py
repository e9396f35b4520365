"""Pickles that release 0.1.0 made load as today's classes, and still work."""

import pickle
import subprocess
import sys

import pytest

import daskdedup
from daskdedup import streams
from tests.pickles import make

FOLDER = make.HERE / "0.1.0"


@pytest.fixture
def load():
    with make.working_folder() as path:
        yield lambda name: pickle.loads(
            (FOLDER / f"{name.replace(' ', '_')}.pickle")
            .read_bytes()
            .replace(make.PLACE.encode(), path)
        )


def test_each_is_what_the_same_call_gives_today(load):
    for name, fresh in make.objects().items():
        old = pickle.loads(pickle.dumps(load(name)))
        assert type(old) is type(fresh), name
        if name == "loader":
            assert [batch.tolist() for batch in old] == [batch.tolist() for batch in fresh]
        elif name in ("stream", "sampler", "weighted", "mixture", "balanced", "neighbors"):
            assert list(old) == list(fresh), name
        elif name not in ("plan", "steps plan", "weight table"):
            assert repr(old) == repr(fresh)


def test_a_run_and_a_selection_still_read_their_folder(load):
    assert load("run").summary == daskdedup.open_run("run").summary
    assert list(load("run").select().stream()) == [1, 3, 4, 8]
    assert list(load("selection").stream()) == [1, 3, 4, 5, 8]


def test_pipelines_still_run(load, run):
    assert list(run(load("dedup")).select().stream()) == [0, 2, 3, 4]
    assert list(run(load("embed")).select().stream()) == [0, 1, 3]
    summary = run(load("chain")).summary
    assert (summary["filtered"], [one["removed"] for one in summary["references"]]) == (1, [3, 1])


def test_plans_tables_and_images_keep_their_content(load):
    assert str(load("plan")).startswith("Plan: 5 rows x 4 float32")
    assert "keeping 50.0% of the rows left" in str(load("steps plan"))
    assert list(streams.weighted(load("weight table"), 4, seed=1)) == [1, 7, 1, 1]
    image, label = load("images")[2]
    assert (image.getpixel((0, 0)), label) == ((2, 0, 0), 1)


def test_a_pickle_loads_before_daskdedup_is_imported():
    code = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')).rows)"
    output = subprocess.check_output([sys.executable, "-c", code, FOLDER / "plan.pickle"])
    assert output.split() == [b"5"]


@pytest.mark.parametrize(
    "old", ["pipeline.reading read", "pipeline.reading embed", "stages.weights weight_table"]
)
def test_a_public_function_is_found_under_its_old_module(old):
    module, name = old.split()
    assert pickle.loads(f"cdaskdedup.{module}\n{name}\n.".encode()) is getattr(daskdedup, name)
