import os
import pickle
import time

import numpy as np
import pytest
from PIL import Image

from daskdedup.errors import InputError
from daskdedup.formats.images.decoding import decode, visible
from daskdedup.formats.images.listing import Listing, list_images
from daskdedup.formats.media_names import TORCHVISION

AWKWARD = [
    "b/2.jpg", "b/10.jpg", "b/Z.JPEG", "b/a.png", "b/._a.png", "b/notes.txt", "b/moving.gif",
    "b/x/1.webp", "b/x-y/1.bmp", "b/x/y/1.tif", "b/dir.jpg/1.ppm", "B/é.pgm", "10/a.tiff",
    "2/a.jpg", ".hidden/a.jpg", "a_b/a_b_1.jpg", "loose.jpg",
]  # fmt: skip


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    time.sleep(0.05)  # Past the file system's tick, so that a listing can be cached.
    return root


def by_torchvisions_rules(root):
    classes = sorted(path.name for path in root.iterdir() if path.is_dir())
    found = [
        (label, top, name)
        for label, folder in enumerate(classes)
        for top, _, names in os.walk(root / folder, followlinks=True)
        for name in names
        if name.lower().endswith(TORCHVISION)
    ]
    return classes, [(os.path.join(top, name), label) for label, top, name in sorted(found)]


@pytest.fixture
def scans(monkeypatch):
    seen, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: seen.append(path) or scandir(path))
    return seen


def test_classes_order_and_labels_are_torchvisions(tmp_path):
    root = touch(tmp_path / "root", AWKWARD)
    (root / "linked").symlink_to(touch(tmp_path / "elsewhere", ["1.jpg"]))
    (root / "b/again").symlink_to(root / "2")
    listing = list_images(root)
    classes, samples = by_torchvisions_rules(root)
    assert list(listing.classes) == classes == [".hidden", "10", "2", "B", "a_b", "b", "linked"]
    assert [(listing.path(row), label) for row, label in enumerate(listing.labels())] == samples
    assert listing.ids()[-4:-1].to_pylist() == ["b/x/1.webp", "b/x-y/1.bmp", "b/x/y/1.tif"]
    assert sum(b"/" not in name for name in listing.others.to_pylist()) == 1


def test_a_folder_without_class_folders_has_no_labels(tmp_path):
    listing = list_images(touch(tmp_path, ["b.jpg", "a.png"]))
    assert listing.ids().to_pylist() == ["a.png", "b.jpg"]
    assert (listing.classes, listing.labels().tolist()) == ((), [-1, -1])


def test_taken_rows_keep_their_labels(tmp_path):
    listing = list_images(touch(tmp_path, AWKWARD))
    rows = np.array([1, 5, 6, 9])
    taken = pickle.loads(pickle.dumps(listing.take(rows)))
    assert taken.labels().tolist() == listing.labels()[rows].tolist()
    assert taken.path(3) == listing.path(9)
    assert taken.fingerprint != listing.fingerprint


def test_a_name_that_is_not_utf8_opens_and_has_an_id(tmp_path):
    listing = list_images(touch(tmp_path, [os.fsdecode(b"a/caf\xe9.jpg")]))
    assert os.path.exists(listing.path(0))
    assert listing.ids().to_pylist() == ["a/caf\\xe9.jpg"]


def test_an_empty_class_is_refused_unless_allowed(tmp_path):
    touch(tmp_path, ["a/notes.txt", "b/1.jpg"])
    with pytest.raises(InputError, match=r"class folder a\. .*allow_empty"):
        list_images(tmp_path)
    assert list_images(tmp_path, allow_empty=True).labels().tolist() == [1]


def test_bad_folders_are_named(tmp_path):
    with pytest.raises(InputError, match="nowhere: No such file"):
        list_images(tmp_path / "nowhere")
    with pytest.raises(InputError, match="holds no image"):
        list_images(tmp_path)
    touch(tmp_path, ["a/1.jpg"])
    with pytest.raises(InputError, match="put it outside"):
        list_images(tmp_path, cache=tmp_path / "cache")
    (tmp_path / "a/loop").symlink_to(tmp_path / "a")
    with pytest.raises(InputError, match="a/loop is a link to a folder above"):
        list_images(tmp_path)


def test_a_cached_listing_is_not_walked_again(tmp_path, scans):
    root = touch(tmp_path / "root", AWKWARD)
    first = list_images(root, cache=tmp_path / "cache")
    assert scans
    scans.clear()
    second = list_images(root, cache=tmp_path / "cache")
    assert not scans
    assert second.fingerprint == first.fingerprint
    assert second.labels().tolist() == first.labels().tolist()


@pytest.mark.parametrize("name", ["b/x/y/0.jpg", "new/1.jpg"])
def test_a_cache_follows_a_changed_tree(tmp_path, name):
    root = touch(tmp_path / "root", AWKWARD)
    list_images(root, cache=tmp_path / "cache")
    assert name in list_images(touch(root, [name]), cache=tmp_path / "cache").ids().to_pylist()


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b.replace(b"10.jpg", b"11.jpg")])
def test_a_damaged_cache_is_rebuilt(tmp_path, damage):
    root = touch(tmp_path / "root", AWKWARD)
    expected = list_images(root, cache=tmp_path / "cache").fingerprint
    (file,) = (tmp_path / "cache").glob("*.arrow")
    file.write_bytes(damage(file.read_bytes()))
    assert list_images(root, cache=tmp_path / "cache").fingerprint == expected


def test_a_cache_that_cannot_be_written_only_warns(tmp_path):
    touch(tmp_path, ["root/a/1.jpg", "file"])
    with pytest.warns(UserWarning, match="is not cached"):
        assert len(list_images(tmp_path / "root", cache=tmp_path / "file/cache")) == 1


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "1"])
def test_every_mode_decodes_to_rgb(tmp_path, mode):
    Image.new("RGB", (3, 2), "white").convert(mode).save(tmp_path / "a.tif")
    assert np.array_equal(decode(str(tmp_path / "a.tif")), np.full((2, 3, 3), 255))


def test_an_unreadable_image_is_named(tmp_path):
    Image.effect_noise((64, 64), 50).save(tmp_path / "cut.jpg")
    os.truncate(tmp_path / "cut.jpg", 900)
    (tmp_path / "text.jpg").write_text("<html>")
    for name in "cut.jpg", "text.jpg", "missing.jpg":
        with pytest.raises(InputError, match=name):
            decode(str(tmp_path / name))


@pytest.mark.parametrize(
    ("dtype", "samples"),
    [("u2", [300, 1300, 5400]), ("i4", [-100, 900, 5000]), ("f4", [np.nan, 0.1, 0.51, 0])],
)
def test_deep_samples_are_stretched_and_not_clipped(tmp_path, dtype, samples):
    Image.fromarray(np.array([samples], dtype)).save(tmp_path / "a.tif")
    shown = np.array(visible(Image.open(tmp_path / "a.tif")))
    assert shown[0, :3].tolist() == [[0] * 3, [50] * 3, [255] * 3]


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_a_picture_that_lies_in_its_transparency_is_visible(tmp_path, ink, mode):
    icon = Image.fromarray(np.array([[[ink] * 3 + [255], [ink] * 3 + [0]]], np.uint8))
    icon.convert(mode).save(tmp_path / "a.png")
    shown = np.array(visible(Image.open(tmp_path / "a.png")))
    assert shown.tolist() == [[[ink] * 3, [255 - ink] * 3]]


@pytest.mark.parametrize("cache", [True, "memory://listings"])
def test_a_cache_that_is_no_local_path_is_refused(tmp_path, cache):
    with pytest.raises(InputError, match="cache"):
        list_images(touch(tmp_path, ["a/1.jpg"]), cache=cache)


@pytest.mark.parametrize(("name", "now"), [("Listing", Listing), ("decode", decode)])
def test_the_names_in_the_first_releases_pickles_are_found(name, now):
    assert pickle.loads(f"cdaskdedup.formats.images\n{name}\n.".encode()) is now
