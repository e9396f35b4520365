import io

import numpy as np
import pyarrow as pa
import pytest

from daskdedup.errors import InputError
from daskdedup.formats.parts import encoding_warnings
from daskdedup.formats.table_files import census, column_names, copy_tables, open_table, pick
from daskdedup.formats.tables.picks import Original
from tests.formats.inputs import table_of, write

TEXTS = ["plain", "José Müller", "señor: 5 € “a” ‘b’"]  # noqa: RUF001
FILES = {
    "a.csv": "id;text\r\n" + "".join(f"{n};{text}\r\n" for n, text in enumerate(TEXTS)),
    "a.jsonl": "".join(f'{{"text": "{text}"}}\n' for text in TEXTS),
    "a.txt": "\r\n".join(TEXTS),
}


def copied(*paths, **added):
    """Every record of the files as one file, with a column for each keyword."""

    def picks(start, stop):
        count = stop - start
        more = {name: pa.array([value] * count, pa.string()) for name, value in added.items()}
        return pa.table({"at": np.arange(count), **more})

    originals = [Original(str(p), picks, census(str(p), None, False).quoted) for p in paths]
    copy_tables(originals, file := io.BytesIO(), paths[0].name)
    return file.getvalue()


@pytest.mark.parametrize("name", FILES)
def test_windows_1252_is_read_picked_and_copied_byte_for_byte(tmp_path, name):
    path = write(tmp_path / name, FILES[name], "cp1252")
    assert table_of(path)["text"] == TEXTS
    assert pick([str(path)], np.array([2]), ["text"]) == ({2: {"text": TEXTS[2]}}, 3)
    assert copied(path) == path.read_bytes()


def test_added_columns_take_the_files_encoding_or_are_refused(tmp_path, tune):
    tune(text_batch_rows=1)
    path = write(tmp_path / "a.csv", "id,text\n1,a\n2,é\n", "cp1252")
    assert copied(path, match="ü") == "id,text,match\n1,a,ü\n2,é,ü\n".encode("cp1252")
    with pytest.raises(InputError, match="Windows-1252 text, which cannot take the '表'"):
        copied(path, match="表")


def test_only_ascii_joins_files_of_another_encoding(tmp_path):
    plain, legacy = write(tmp_path / "1.txt", "a"), write(tmp_path / "2.txt", "é\n", "cp1252")
    assert copied(plain, legacy, plain) == b"a\n\xe9\na"
    for content, encoding in ("é", "utf-8"), ("a", "utf-8-sig"), ("a", "utf-16"):
        with pytest.raises(InputError, match="differ in encoding"):
            copied(write(tmp_path / "0.txt", content, encoding), plain, legacy)


def test_one_warning_names_the_files_that_are_not_unicode(tmp_path):
    encodings = ["utf-8", "cp1252", "utf-16", "cp1252"]
    paths = [write(tmp_path / f"{n}.csv", FILES["a.csv"], e) for n, e in enumerate(encodings)]
    parts = [open_table(str(path)) for path in paths]
    assert encoding_warnings(parts[::2]) == []
    (warning,) = encoding_warnings(parts * 2)
    assert warning.startswith(f"{paths[1]} is not Unicode, and was read as Windows-1252, like 1 ")


def test_every_use_of_a_tsv_file_overlooks_quotes_that_do_not_pair_up(tmp_path):
    path = write(tmp_path / "a.tsv", '"id" no\ttext\n1\t"a\n2\tb\n')
    assert column_names([str(path)]) == ['"id" no', "text"]
    assert table_of(path)["text"] == ['"a', "b"]
    assert pick([str(path)], np.array([0]), ["text"]) == ({0: {"text": '"a'}}, 2)
    assert copied(path) == path.read_bytes()
