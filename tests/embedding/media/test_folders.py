"""Image folders as they really are: with litter, other formats, bad files and turned images."""

import json
import os
import threading

import numpy as np
import pytest
from dask.system import CPU_COUNT
from PIL import Image, ImageOps

import daskdedup
from daskdedup import InputError
from daskdedup.embedding.media.decoding import ahead
from daskdedup.embedding.write_store import write_store
from daskdedup.execute.clusters.choice import Where
from daskdedup.formats.images.decoding import open_image, shown_size, upright
from daskdedup.store import manifest
from daskdedup.store.folder import Folder
from daskdedup.training import ImageFolder
from tests.media import CountingPixels, encoded, picture, tagged, write_files
from tests.models import pixels

A, B, C = (encoded(picture(seed)) for seed in range(3))
COLUMNS = "id,score,distance,width,height,pixels,bytes,fidelity,file_hash"
APPLE_DOUBLE = b"\x00\x05\x16\x07" + bytes(100)


def files_in(root):
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


@pytest.fixture
def cleaned(tmp_path, client):
    def export(result, **options):
        target = tmp_path / "clean"
        result.select().export(target, dataset=True, client=client, progress=False, **options)
        return target

    return export


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_undone_once(form, orientation, tmp_path):
    picture(0).save(path := tmp_path / "image", form, exif=tagged(orientation))
    with open(path, "rb") as file:
        size, turned = shown_size(file), upright(upright(open_image(file)))
    np.testing.assert_array_equal(turned, ImageOps.exif_transpose(Image.open(path)))
    assert size == turned.size


def turned_folder(root):
    sideways = encoded(picture(0).rotate(90, expand=True), exif=tagged(6))
    damaged = encoded(picture(0), exif=b"Exif\0\0II*\0\xff\xff")
    return write_files(root, {"x/a.png": A, "x/b.png": sideways, "x/c.png": damaged, "x/d.png": B})


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_a_turned_copy_is_found_in_a_folder_and_in_a_dataset(run, tmp_path):
    root = turned_folder(tmp_path / "photos")
    result = run(daskdedup.embed(root, pixels).dedup(0.001, keep="fidelity:desc"))
    assert list(result.select().stream()) == [0, 3]
    model = lambda items: pixels([image for image, _ in items])  # noqa: E731
    assert run(daskdedup.embed(ImageFolder(root), model).dedup(0.001)).select().kept == 2


@pytest.mark.filterwarnings("ignore:.*EXIF")
def test_an_extension_follows_a_run_that_did_not_turn_its_images(run, tmp_path):
    root = write_files(tmp_path / "photos", {"x/a.png": A})
    first = run(daskdedup.embed(root, pixels).dedup(0.001))
    turned_folder(root)
    assert run(daskdedup.embed(root, pixels).extend(first)).select().kept == 2
    # Release 0.1.0 recorded no way.
    stored = manifest.read_manifest(Folder(first.path))
    assert stored["source"].pop("way") == {"upright": True}
    manifest.commit(Folder(first.path), stored)
    extended = run(daskdedup.embed(root, pixels).extend(first.path))
    assert extended.select().kept == 3
    assert (
        json.loads(Folder(extended.path).read("manifest.json").tobytes())["source"].get("way")
        is None
    )


def test_hidden_files_keep_their_rows_and_never_stay(run, tmp_path, cleaned):
    litter = dict.fromkeys(("cats/._a.png", "__MACOSX/cats/._a.png"), APPLE_DOUBLE)
    litter |= {".ipynb_checkpoints/a.png": A, "cats/.thumbs/c.png": C, ".DS_Store": b""}
    root = write_files(
        tmp_path / "in", {"cats/a.png": A, "cats/b.png": A, "dogs/c.png": B, **litter}
    )
    result = run(daskdedup.embed(root, pixels).dedup(keep="first"))
    assert (result.summary["rows"], result.summary["filtered"]) == (len(ImageFolder(root)), 4)
    assert "4 hidden files" in result.summary["warnings"][0]
    clean = cleaned(result)
    assert files_in(clean) == ["cats/a.png", "dogs/c.png"]
    assert ImageFolder(clean).classes == ["cats", "dogs"]


def test_a_hidden_folder_does_not_make_a_flat_folder_one_of_classes(run, tmp_path):
    root = write_files(tmp_path / "in", {"a.png": A, "b.png": A, ".ipynb_checkpoints/a.png": B})
    result = run(daskdedup.embed(root, pixels).dedup(keep="first"))
    dataset = ImageFolder(root, subset=result.select())
    assert (dataset.ids.tolist(), dataset.classes, dataset[0][1]) == (["a.png"], ["in"], 0)


def mixed_folder(root):
    others = {"x/d.gif": encoded(picture(0), "GIF"), "x/e.avif": encoded(picture(5), "AVIF")}
    others |= {"x/f.jfif": encoded(picture(6), "JPEG"), "loose.png": C, "x/g.mp4": b"clip"}
    notes = dict.fromkeys(("x/a.txt", "x/b.txt", "x/a.png.json", "x/e.txt", "labels.csv"), b"1")
    return write_files(root, {"x/a.png": A, "x/b.png": A, "x/c.png": B, **others, **notes})


@pytest.mark.parametrize("copy", [False, True])
def test_files_that_are_no_rows_are_counted_and_carried(copy, run, tmp_path, cleaned, capsys):
    root = mixed_folder(tmp_path / "in")
    result = run(daskdedup.embed(root, pixels).dedup(keep="first"))
    loose, unusual, clips = result.summary["warnings"]
    assert (loose[:11], clips[:13]) == ("1 images in", "1 video files")
    assert "(1 .avif, 1 .gif, 1 .jfif)" in unusual
    clean = cleaned(result, copy=copy)
    assert set(files_in(root)) - set(files_in(clean)) == {"x/b.png", "x/b.txt", "labels.csv"}
    assert "1 file belongs to no one image, such as labels.csv" in capsys.readouterr().err
    assert {(clean / name).is_symlink() for name in files_in(clean)} == {not copy}
    assert all(
        (clean / name).read_bytes() == (root / name).read_bytes() for name in files_in(clean)
    )


def test_an_image_of_several_frames_gets_a_warning(run, tmp_path):
    pages = encoded(picture(0), "TIFF", save_all=True, append_images=[picture(1)])
    phone = encoded(picture(2), "MPO", save_all=True, append_images=[picture(3)])
    root = write_files(tmp_path / "in", {"a.tif": pages, "b.jpg": phone})
    (warning,) = run(daskdedup.embed(root, pixels).dedup()).summary["warnings"]
    assert warning.startswith("1 image has several frames")


def many(root, count):
    return write_files(root, {f"{n:03}.png": encoded(picture(n, (4, 4))) for n in range(count)})


def test_a_bad_file_stops_the_run_at_once_and_deleting_it_costs_no_vectors(run, tmp_path):
    root, model = many(tmp_path / "in", 320), CountingPixels()
    (root / "100.png").write_bytes(b"<html>404</html>")
    pipeline = daskdedup.embed(root, model, version="1", dim=48).dedup(keep="bytes")
    with pytest.raises(InputError, match=r"100\.png is not an image"):
        run(pipeline, tmp_path / "run")
    assert 96 <= model.count < 319
    (root / "100.png").unlink()
    result = run(pipeline, tmp_path / "run")
    assert model.count == 319
    fresh = run(daskdedup.embed(root, pixels).dedup(keep="bytes"))
    for name, one in (("result", result), ("fresh", fresh)):
        one.select().export(tmp_path / f"{name}.csv", rows="all", columns=COLUMNS)
    assert (tmp_path / "result.csv").read_text() == (tmp_path / "fresh.csv").read_text()


def test_a_rerun_embeds_only_the_files_that_changed(run, tmp_path):
    root, model = many(tmp_path / "in", 40), CountingPixels()
    run(daskdedup.embed(root, model, version="1", dim=48).dedup(), tmp_path / "run")
    (root / "003.png").unlink(), os.utime(root / "004.png"), write_files(root, {"005.png": A})
    result = run(daskdedup.embed(root, model, version="1", dim=48).dedup(), tmp_path / "run")
    assert (model.count, result.select().kept) == (41, 38)
    run(daskdedup.embed(root, model, version="2", dim=48).dedup(), tmp_path / "run")
    assert model.count == 80


def test_an_extension_notices_an_edited_image_without_embedding_the_others(run, tmp_path):
    root, model = many(tmp_path / "in", 5), CountingPixels()
    first = run(daskdedup.embed(root, model, dim=48).dedup())
    write_files(root, {"002.png": encoded(picture(77)), "new.png": encoded(picture(78))})
    (warning,) = run(daskdedup.embed(root, model, dim=48).extend(first)).summary["warnings"]
    assert "but 1 of them differs" in warning
    assert "'002.png'" in warning
    assert model.count == 6


@pytest.mark.parametrize("stored", [False, True])
def test_a_touched_image_is_exported_and_an_edited_one_is_not(
    run, client, tmp_path, cleaned, stored
):
    root, later = write_files(tmp_path / "in", {"a.png": A, "b.png": B}), (2 * 10**9,) * 2
    pipeline = daskdedup.embed(root, pixels)
    if stored:
        write_store(pipeline._input, tmp_path / "store", Where(client))
        pipeline = daskdedup.read(tmp_path / "store")
    result = run(pipeline.dedup())
    os.utime(root / "a.png", later)
    assert files_in(cleaned(result)) == ["a.png", "b.png"]
    (root / "b.png").write_bytes(C), os.utime(root / "b.png", later)
    with pytest.raises(InputError, match=r"b\.png has changed"):
        cleaned(result)


def test_a_pipe_and_a_broken_link_are_invalid_rows(run, tmp_path):
    root = write_files(tmp_path / "in", {"a.png": A})
    os.mkfifo(root / "b.png"), (root / "c.png").symlink_to("gone.png")
    (warning,) = run(daskdedup.embed(root, pixels, on_invalid="drop").dedup()).summary["warnings"]
    assert "b.png cannot be read as an image: it is no plain file" in warning
    assert "c.png cannot be read as an image: No such file" in warning


def test_decoding_uses_every_core_and_stays_a_bounded_way_ahead():
    everyone, taken = threading.Barrier(CPU_COUNT, timeout=60), []

    def decode(number):
        if number < CPU_COUNT:
            everyone.wait()
        return number

    results = ahead(decode, (taken.append(n) or n for n in range(1000)), CPU_COUNT + 3)
    assert (next(results), len(taken)) == (0, CPU_COUNT + 4)
    assert list(results) == list(range(1, 1000))


def test_an_extended_folder_keeps_its_columns(run, tmp_path):
    root = write_files(tmp_path / "in", {"x/b.png": A, "y/c.png": B})
    first = run(daskdedup.embed(root, pixels).dedup(keep="fidelity:desc"))
    write_files(root, {"x/a.png": encoded(picture(0, (64, 48))), "y/a.png": A})
    extended = run(daskdedup.embed(root, pixels).extend(first))
    again = run(daskdedup.read(extended).dedup(keep="pixels:desc", within="label"))
    again.select().export(tmp_path / "kept.csv", columns="id,label,width")
    rows = (tmp_path / "kept.csv").read_text().replace('"', "").split()
    assert rows[1:] == ["y/c.png,y,32", "x/a.png,x,64", "y/a.png,y,32"]
