import os
import subprocess
import sys

import pytest

from daskdedup.errors import InputError
from daskdedup.formats.images.listing import list_images
from daskdedup.formats.images.subsets import read_subset
from tests.formats.images.test_listing import touch

NAMES = [
    "big_cat/0.jpg",
    "big_cat/big_cat_1.jpg",
    "big_cat/deep/cafe\u0301 2.jpg",
    "n01440764/0.jpg",
    "n01440764/big_cat_1.jpg",
    "n01440764/n01440764_10026.JPEG",
]


@pytest.fixture
def rows(tmp_path):
    listing = list_images(touch(tmp_path / "train", NAMES))

    def read(text, encoding="utf-8"):
        (tmp_path / "subset.txt").write_bytes(text.encode(encoding))
        return read_subset(listing, tmp_path / "subset.txt").tolist()

    return read


def test_rows_come_in_the_files_order(rows):
    assert rows("\n".join([*NAMES[::-1], NAMES[0]])) == [5, 4, 3, 2, 1, 0, 0]


def test_a_file_name_is_enough_whatever_its_class_is_called(rows):
    assert rows("n01440764_10026.JPEG\nbig_cat_1.jpg\ncafé 2.jpg\n") == [5, 1, 2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_marks_line_ends_and_blank_lines_do_not_matter(rows, encoding):
    assert rows("n01440764_10026.JPEG\r\n\r\n \r\nbig_cat/0.jpg \r\n\r\n", encoding) == [5, 0]


def test_paths_may_be_spelled_as_other_tools_print_them(rows, tmp_path):
    forms = ["./{}", "train/{}", f"{tmp_path}/train/{{}}", '"{}"', "\ufeff{}", "\t{}"]
    lines = [form.format("n01440764/0.jpg") for form in forms]
    assert rows("\n".join([*lines, "n01440764\\0.jpg"])) == [3] * 7


def test_all_bad_names_are_reported_at_once_with_their_lines(rows):
    with pytest.raises(InputError, match=r"subset\.txt: 3 of 4 names") as caught:
        rows("gone.jpg\n\nbig_cat/0.jpg\n0.jpg\nval/big_cat/0.jpg\n")
    assert str(caught.value).splitlines()[1:] == [
        "  line 1: 'gone.jpg' is not there",
        "  line 4: '0.jpg' fits 2 images, such as big_cat/0.jpg and n01440764/0.jpg",
        "  line 5: 'val/big_cat/0.jpg' is not there",
    ]
    with pytest.raises(InputError, match=r"line 10: 'x' is not there\n  and 990 more$"):
        rows("x\n" * 1000)


def test_an_empty_file_is_refused(rows):
    with pytest.raises(InputError, match="names no image"):
        rows("\n")


def test_accented_names_are_found_in_an_ascii_locale(tmp_path):
    (tmp_path / "images/a").mkdir(parents=True)
    for name in ("b.png", "café.png"):
        (tmp_path / "images/a" / name).touch()
    (tmp_path / "subset.txt").write_bytes("a/café.png\n".encode())
    script = (
        "from daskdedup.formats.images import listing, subsets\n"
        f"images = listing.list_images({str(tmp_path / 'images')!r})\n"
        f"print(subsets.read_subset(images, {str(tmp_path / 'subset.txt')!r}))"
    )
    locale = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert subprocess.check_output([sys.executable, "-c", script], env=locale) == b"[1]\n"
