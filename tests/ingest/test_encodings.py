"""Files that Excel saved as Windows-1252, from the input to the summary and the export."""

import numpy as np
import pytest

import daskdedup
from tests.formats.inputs import write

HEADER, *ROWS = [
    "id;text;dim_0;dim_1\r\n",
    "José;señor;1,0;0,0\r\n",
    "Müller;señor;1,0;0,0\r\n",
    "€5;“quoted”;0,0;1,0\r\n",
]


@pytest.fixture
def table(tmp_path):
    return write(tmp_path / "excel.csv", HEADER + "".join(ROWS), "cp1252")


@pytest.fixture
def run(client, tmp_path):
    return lambda pipeline: pipeline.run(tmp_path / "run", client=client, progress=False)


def assert_named(summary, path):
    (warning,) = summary["warnings"]
    assert warning.startswith(f"{path} is not Unicode, and was read as Windows-1252: ")


@pytest.mark.system
def test_the_summary_names_the_file_and_its_export_is_byte_for_byte(run, table, tmp_path, client):
    done = run(daskdedup.read(table).dedup(eps=0.1, keep="first"))
    assert_named(done.summary, table)
    done.select().export(tmp_path / "kept.txt")
    assert (tmp_path / "kept.txt").read_bytes() == "José\n€5\n".encode()
    done.select().export(tmp_path / "kept.csv", dataset=True, client=client)
    assert (tmp_path / "kept.csv").read_bytes() == (HEADER + ROWS[0] + ROWS[2]).encode("cp1252")


def test_the_summary_names_an_ids_file(run, tmp_path):
    np.save(tmp_path / "a.npy", np.eye(2))
    ids = write(tmp_path / "ids.txt", "José\nMüller\n", "cp1252")
    assert_named(run(daskdedup.read(tmp_path / "a.npy", ids_file=ids)).summary, ids)


def test_the_summary_names_a_reference(run, table):
    assert_named(run(daskdedup.read(np.eye(2)).against(table, eps=0.1)).summary, table)


def test_the_summary_names_a_file_that_was_embedded(run, table):
    def model(texts):
        return np.array([[1.0, text == "“quoted”"] for text in texts])

    done = run(daskdedup.embed(table, model, text="text").dedup(eps=0.1))
    assert_named(done.summary, table)
    assert done.select().kept == 2
