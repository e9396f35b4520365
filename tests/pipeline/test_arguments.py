"""Python arguments of the wrong type."""

import os

import numpy as np
import pytest

from daskdedup import InputError, open_run, open_weight_table, read, weight_table, write_report
from daskdedup.training import make_loader
from tests.export.exporting import dedup


@pytest.fixture(scope="module")
def run(tmp_path_factory, client):
    return dedup(tmp_path_factory.mktemp("arguments") / "run", client, rows=200)[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.select().export(None), "the output is None"),
        (lambda run: run.select().export(b"a.csv"), "the output is b'a.csv'"),
        (lambda run: run.select().export("a\0.csv"), "give a path"),
        (lambda run: run.select().export("a.csv", columns=5), "columns is 5"),
        (lambda run: run.select().export("a.csv", columns=[["id"]]), "columns is"),
        (lambda run: run.select().export("a.csv", eps="0.1"), "eps is '0.1'"),
        (lambda run: run.select().export("a.csv", eps=0.01), r"call run.select\(eps=0.01\)"),
        (lambda run: run.select().export("a.csv", eps=[None]), "eps is None"),
        (lambda run: run.select().export("a.csv", eps=np.array(2.0)), "eps is array"),
        (lambda run: run.select().export("a.csv", dataset=5), "the source is 5"),
        (lambda run: write_report(run.select()), "the run folder is <Selection"),
        (lambda run: write_report(run, 5), "to is 5"),
        (lambda run: write_report(run, show=5), "show is 5"),
        (lambda run: write_report(run, show=[["a"]]), "show is"),
        (lambda run: write_report(run, dataset=True), "the source is True"),
        (lambda run: make_loader(range(200), sampler=run.select()), r"selection.stream\(\)"),
        (lambda run: open_run(None), "the run folder is None"),
        (lambda run: read("a.npy").run(5), "the run folder is 5"),
        (lambda run: read("a.npy", ids_file=["a"]), "ids_file is"),
        (lambda run: weight_table([1], None), "folder is None"),
        (lambda run: weight_table([1], "table", client=5), "client is 5"),
        (lambda run: open_weight_table([1]), "folder is"),
    ],
)
def test_a_wrong_type_is_refused_by_name(run, call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        call(run)
    assert not os.listdir()


def test_a_misspelt_keyword_names_the_method_that_was_called(run, tmp_path):
    for name, call in {
        "export": lambda **given: run.select().export(tmp_path / "a.csv", **given),
        "run": lambda **given: read("a.npy").run(tmp_path, **given),
        "plan": read("a.npy").plan,
    }.items():
        with pytest.raises(TypeError, match=rf"^{name}\(\) got an unexpected keyword .*'worker'"):
            call(worker=2)


def test_an_export_takes_no_device(run, tmp_path):
    with pytest.raises(TypeError, match=r"^export\(\) got an unexpected keyword .*'device'"):
        run.select().export(tmp_path / "a.parquet", dataset=True, device="cuda")
