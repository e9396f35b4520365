"""The thumbnails of a reference, and what stands in place of one that is missing."""

import base64
import io
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import daskdedup
from daskdedup.cli import run as cli
from daskdedup.embedding.write_store import write_store
from daskdedup.execute.clusters.choice import Where
from tests.cases import write_parquet
from tests.export.exporting import pixels

COLOURS = {"a": (250, 0, 0), "b": (0, 250, 0), "c": (0, 0, 250)}


def squares(folder, names):
    folder.mkdir()
    for name in names:
        Image.new("RGB", (8, 8), COLOURS[name[0]]).save(folder / f"{name}.png")
    return folder


def vectors_of(folder, path):
    """A table of vectors whose ids are the paths of the folder's images, from beside it."""
    files = sorted(folder.iterdir())
    vectors = pixels([Image.open(io.BytesIO(file.read_bytes())) for file in files])
    return write_parquet(path, vectors, id=[f"{folder.name}/{file.name}" for file in files])


def as_reference(kind, folder, run, client):
    files, beside = sorted(folder.iterdir()), folder.parent
    if kind == "tar":
        with tarfile.open(beside / "test.tar", "w") as tar:
            for file in files:
                tar.add(file, file.name)
        return beside / "test.tar"
    if kind == "column":
        columns = {"uid": [file.name for file in files], "photo": [f.read_bytes() for f in files]}
        pq.write_table(pa.table(columns), beside / "test.parquet")
        return beside / "test.parquet"
    if kind == "store":
        write_store(daskdedup.embed(folder, pixels)._input, beside / "test.zarr", Where(client))
        return beside / "test.zarr"
    if kind == "vectors":
        return daskdedup.read(vectors_of(folder, beside / "test.parquet"))
    return run(daskdedup.embed(folder, pixels)) if kind == "run" else folder


def page_of(run):
    return Path(daskdedup.write_report(run)).read_text()


@pytest.mark.system
@pytest.mark.parametrize("kind", ["folder", "tar", "column", "store", "vectors", "run"])
def test_a_reference_shows_its_ids_and_its_own_pictures(run, client, tmp_path, kind):
    reference = as_reference(kind, squares(tmp_path / "test", ["a1", "b1", "c1"]), run, client)
    ours = daskdedup.embed(squares(tmp_path / "train", ["b2", "c2"]), pixels)
    html = page_of(run(ours.against(reference, 0.01)))
    sides = re.findall(r'side first">\s*<img src=".*?,(.*?)".*?class="id".*?>(.*?)<', html, re.S)
    assert [Path(name).stem for _, name in sides] == ["b1", "c1"]
    for data, name in sides:
        colour = Image.open(io.BytesIO(base64.b64decode(data))).getpixel((0, 0))
        np.testing.assert_allclose(colour, COLOURS[Path(name).name[0]], atol=8)


def test_a_missing_picture_says_why(run, tmp_path, capsys):
    folder = squares(tmp_path / "images", ["a1", "a2", "a3", "a4"])
    done = run(daskdedup.read(vectors_of(folder, tmp_path / "in.parquet")).dedup(keep="first"))
    assert cli(["explain", done.path, "images/a2.png"]) == 0
    assert f"in {folder}/a2.png" in capsys.readouterr().out
    (folder / "a2.png").unlink()
    (folder / "a4.png").write_bytes(b"other bytes")
    assert set(re.findall('class="missing">No picture: (.*?).</p>', page_of(done))) == {
        "the file was not found",
        "it is not an image that Pillow can read",
    }
    shutil.rmtree(folder)
    assert "none was found, such as images/a1.png in" in (html := page_of(done))
    assert "name their folder with --dataset" in html


def test_a_column_of_paths_says_which_file_is_gone(run, tmp_path):
    folder = squares(tmp_path / "images", ["a1", "a2"])
    (tmp_path / "in.csv").write_text("uid,file\nx,images/a1.png\ny,images/a2.png\n")
    done = run(daskdedup.embed(tmp_path / "in.csv", pixels, image="file").dedup(keep="first"))
    (folder / "a2.png").unlink()
    html = page_of(done)
    assert "No picture: it cannot be read as an image: No such file" in html
    assert "<img" in html
