import re

import numpy as np
import pandas as pd
import pytest

from tests.formats.inputs import (
    IDS,
    VECTORS,
    assert_reads,
    assert_refused,
    csv_text,
    table_of,
    write,
)


def each_line(change):
    return "".join(change(line) + "\n" for line in csv_text().splitlines())


def with_lists(spell, separator=","):
    rows = [f"{key}{separator}{spell(row)}\n" for key, row in zip(IDS, VECTORS, strict=True)]
    return f"id{separator}features\n" + "".join(rows)


def digits(row, between):
    return between.join(map(str, row))


COMMAS = csv_text(separator=";").replace(".", ",")
FORMS = {
    "plain": csv_text(),
    "tabs": csv_text(separator="\t"),
    "bars": csv_text(separator="|"),
    "semicolons": csv_text(separator=";"),
    "decimal commas": COMMAS,
    "decimal commas and tabs": COMMAS.replace(";", "\t"),
    "decimal commas in quotes": re.sub(r"[^;\n]+", r'"\g<0>"', COMMAS).replace(";", ","),
    "upper case": csv_text().upper(),
    "spaces": each_line(lambda line: line.replace(",", ", ") + " "),
    "spaced quotes": each_line(lambda line: '"' + line.replace(",", '" , "') + '" '),
    "title": "Embeddings, March\n\n" + csv_text(),
    "title with no gap": "Embeddings\n" + csv_text(),
    "padded title": "Embeddings,,,,,\nRows,12,,,,\n,,,,,\n" + csv_text(),
    "comments": "# model: x\n# rows: 12\n" + csv_text(),
    "excel hint": "sep=;\n" + COMMAS,
    "blank rows": each_line(lambda line: line + "\n\n,,,,,"),
    "trailing separator": each_line(lambda line: line + ","),
    "title and trailing separator": "Embeddings\n" + COMMAS.replace("\n", ";\n"),
    "title and separators after some rows": "March, 2\n\n" + COMMAS.replace("\n", ";;\n", 7),
    "separator after all but the header": COMMAS.replace("\n", ";\n").replace(";\n", "\n", 1),
    "reversed columns": each_line(lambda line: ",".join(line.split(",")[::-1])),
    "another number": each_line(lambda line: line + (",quality" if "id" in line else ",0.5")),
    "pandas": "".join(
        f"{n - 1 if n else ''},{line}\n"
        for n, line in enumerate(csv_text().replace("dim_", "").splitlines())
    ),
    "named dimensions": "id,v,w,x,y,z\n" + csv_text().partition("\n")[2],
    "no header": csv_text().partition("\n")[2],
    "no header, decimal commas": COMMAS.partition("\n")[2],
    "typographic minus": csv_text().replace("-", "\u2212"),
    "list": with_lists(lambda row: f'"{row.tolist()}"'),
    "list without quotes": with_lists(lambda row: f"{row.tolist()}"),
    "list among semicolons": with_lists(lambda row: f"{row.tolist()}", ";"),
    "list among tabs": with_lists(lambda row: f"{row.tolist()}", "\t"),
    "list of decimal commas": with_lists(lambda r: f'"[{digits(r, "; ")}]"'.replace(".", ","), ";"),
    "list wrapped after a comma": with_lists(lambda row: '"[' + digits(row, ",\n") + ']"'),
    "numpy's print": with_lists(lambda row: '"[ ' + digits(row, "\n ") + ' ]"'),
    "numpy's scalars": with_lists(lambda row: f'"{list(row)}"'),
    "postgres array": with_lists(lambda row: f'"{{{digits(row, ",")}}}"'),
    "notes above a list": "Made by,me\nRows,12\n\n" + with_lists(lambda row: f'"{row.tolist()}"'),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form):
    assert_reads(write(tmp_path / "a.csv", FORMS[form]), VECTORS, IDS)


@pytest.mark.parametrize("header", ["", "0,1,2,3,4", "a0,a1,a2,a3,a4"])
@pytest.mark.parametrize("vectors", [VECTORS, (40 * VECTORS).astype("int8")], ids=["float", "int"])
def test_bare_numbers_lose_no_row_and_no_column(tmp_path, header, vectors):
    np.savetxt(tmp_path / "a.csv", vectors, "%.9g", ",", header=header)
    assert_reads(tmp_path / "a.csv", vectors)


def test_a_counter_before_headerless_floats_is_the_id(tmp_path):
    content = csv_text(ids=list(map(str, range(12)))).partition("\n")[2]
    assert_reads(write(tmp_path / "a.csv", content), VECTORS, list(range(12)))


def test_headerless_whole_numbers_are_ids_only_if_that_is_clear(tmp_path):
    path = tmp_path / "a.csv"
    assert_reads(
        write(path, "5,1,9\n6,2,7\n7,4,0\n8,3,1"), [[1, 9], [2, 7], [4, 0], [3, 1]], [5, 6, 7, 8]
    )
    assert_reads(write(path, "0,0.5\n" * 4), [[0, 0.5]] * 4)
    assert_refused(write(path, "1,0.5\n1,0.5\n2,0.5\n3,0.5"), "could be ids or values")


def test_a_null_in_a_table_of_one_column_keeps_its_row(tmp_path):
    path = write(tmp_path / "a.csv", 'embedding\n"[1, 2]"\n""\n\n"[3, 4]"\n')
    assert_reads(path, [[1, 2], [0, 0], [3, 4]])


def test_dimensions_go_in_numerical_order(tmp_path):
    assert_reads(write(tmp_path / "a.csv", "d10,d2,d1\n3,2,1\n"), [[1, 2, 3]])


def test_two_runs_of_columns_need_a_choice(tmp_path):
    path = write(tmp_path / "a.csv", "img_0,img_1,txt_0,txt_1\n1,2,3,4\n")
    assert_refused(path, "['img*', 'txt*']")
    assert_reads(path, [[3, 4]], vectors="txt*")
    assert_reads(path, [[4, 1]], vectors="txt_1,img_0")


def test_numbers_beside_text_are_not_taken_for_vectors(tmp_path):
    path = write(tmp_path / "a.csv", "id,caption,width,score\n1,a cat,640,0.5\n")
    assert_refused(path, "no column of vectors among ['id', 'caption', 'width', 'score']")


@pytest.mark.parametrize("cell", ["", "NaN", "n/a", "#N/A"])
@pytest.mark.parametrize("row", [0, 1])
def test_a_missing_value_makes_an_invalid_row(tmp_path, cell, row):
    rows, expected = ["a,1,2", "b,1,2"], np.array([[1.0, 2], [1, 2]])
    rows[row], expected[row, 0] = rows[row].replace("1", cell), np.nan
    assert_reads(write(tmp_path / "a.csv", "id,d0,d1\n" + "\n".join(rows)), expected, ["a", "b"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (csv_text() + "x,1,2", "line 14 has 3 cells"),
        (csv_text() + "x,1,2,3,4,5,6", "line 14 has 7 cells"),
        (csv_text() + "x,1,2,about 3,4,5", "line 14 has 'about 3' as value 3"),
        (csv_text() + '"x,1,2,3,4,5\ny,1,2,3,4,5', "line 14 opens a quote that is never closed"),
        (csv_text() + '"x"y,1,2,3,4,5', "line 14 has text after a closing quote"),
        (csv_text().replace("\n", "\n-,m,m,m,m,m\n", 1), "line 2 has 'm' as value 1"),
        ("id,d0,d1\na,(1.5),(2)\nb,(3),4\n", "line 2 has '(1.5)' as value 1"),
        (COMMAS + "x;1.234;2;3;4;5", "same decimal mark"),
        (f'id,embedding\na,"{np.ones(2000)}"', "shortened when it was printed"),
    ],
    ids=range(9),
)
def test_a_damaged_or_ambiguous_row_is_refused_by_line(tmp_path, content, cause):
    assert_refused(write(tmp_path / "a.csv", content), cause)


def test_quotes_are_text_in_a_tsv_file_that_quotes_nothing(tmp_path):
    texts = ["a", '"Hello" she said', '"unclosed', "b, c"]
    content = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    assert table_of(write(tmp_path / "a.tsv", content))["text"] == texts


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.tsv", "text\na, b\nc, d\ne, f\n", {"text": ["a, b", "c, d", "e, f"]}),
        ("a.csv", "text\na; b\nc; d\n", {"text": ["a; b", "c; d"]}),
        ("a.csv", "q,a\nx;y,z\nu;v,w\n", {"q": ["x;y", "u;v"], "a": ["z", "w"]}),
        ("a.csv", "q,a\nx,y\nkey,text\n", {"q": ["x", "key"], "a": ["y", "text"]}),
        ("a.csv", "Made by,me\n\nid,text\nx,y\n", {"id": ["x"], "text": ["y"]}),
        ("a.csv", "kind,n\ntext,\na,1\nb,2\n", {"kind": ["text", "a", "b"], "n": [None, 1, 2]}),
        ("a.csv", "q,q,\nx,y,z\n", {"q": ["x"], "q.1": ["y"], "column_3": ["z"]}),
        ("a.csv", ",caption\n0,x\n1,y\n", {"column_1": [0, 1], "caption": ["x", "y"]}),
        ("a.csv", "title,year\nx,\ny,1999\n", {"title": ["x", "y"], "year": [None, 1999]}),
        ("a.csv", "q,n\nx,?\n\ny,many\nz,1\nu,2\n", {"q": [*"xyzu"], "n": ["?", "many", "1", "2"]}),
    ],
    ids=range(10),
)
def test_tables_of_text_keep_every_record(tmp_path, name, content, expected):
    assert table_of(write(tmp_path / name, content)) == expected


def test_unquoted_commas_under_one_name_are_refused_rather_than_split(tmp_path):
    assert_refused(write(tmp_path / "a.csv", "text\na, b\nc, d\ne, f\n"), "line 2 has 2 cells")


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("row", [0, 5])
def test_a_row_of_bare_separators_shifts_no_row_of_a_table_without_ids(tmp_path, header, row):
    vectors = np.where(np.arange(12)[:, None] == row, np.nan, VECTORS)
    content = pd.DataFrame(vectors).to_csv(index=False, header=header)
    assert_reads(write(tmp_path / "a.csv", content + ",,,,\n" * 3), vectors)


def test_a_first_row_with_only_its_id_is_not_taken_for_a_title(tmp_path):
    content = "a1,,\n" + "".join(f"a{n},0.5,1.5\n" for n in range(2, 6))
    expected = [[np.nan] * 2] + [[0.5, 1.5]] * 4
    assert_reads(write(tmp_path / "a.csv", content), expected, [f"a{n}" for n in range(1, 6)])


def test_endless_bare_separators_are_padding_or_refused_but_never_all_held(tmp_path, tune):
    tune(most_null_records=3)
    content = "d0,d1\n1,2\n" + ",\n" * 9
    assert_reads(write(tmp_path / "a.csv", content), [[1, 2]])
    assert_refused(write(tmp_path / "a.csv", content + "3,4"), "line 3 starts over 3 rows of bare")


def test_a_short_row_is_quoted_in_its_refusal(tmp_path):
    assert_refused(write(tmp_path / "a.csv", csv_text() + "The end\n"), "it starts 'The end'")


def test_numbers_between_spaces_are_vectors_whatever_the_suffix(tmp_path):
    np.savetxt(tmp_path / "a.csv", VECTORS)
    assert_reads(tmp_path / "a.csv")


@pytest.mark.parametrize("ids", [range(3, 39, 3), [900 + 7 * n % 12 for n in range(12)]])
def test_whole_numbers_before_headerless_int8_are_ids_if_they_rise_or_are_large(tmp_path, ids):
    vectors = (40 * VECTORS).astype("int8")
    np.savetxt(tmp_path / "a.csv", np.column_stack([ids, vectors]), "%d", ",")
    assert_reads(tmp_path / "a.csv", vectors, list(ids))


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[1,2,3]", [1, 2, 3]),
        ("[ 1,2,3 ]", [1, 2, 3]),
        ("[1 ,2 ,3]", [1, 2, 3]),
        ("[1,2,3, 4]", [1, 2, 3, 4]),
        ("[1,\n 2,\n 3]", [1, 2, 3]),
        ("[1,5 2,5]", [1.5, 2.5]),
        ("[1,5, 2,5]", [1.5, 2.5]),
    ],
)
def test_a_comma_in_a_list_is_a_decimal_mark_only_if_something_else_parts_it(
    tmp_path, cell, expected
):
    assert_reads(write(tmp_path / "a.csv", f'embedding\n"{cell}"\n'), [expected])


WIDE = np.random.default_rng(0).normal(size=(12, 9)).astype(np.float32)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("prefix", ["", "dim_"])
def test_a_header_that_appending_repeats_is_no_record(tmp_path, prefix, index):
    frame = pd.DataFrame(WIDE).add_prefix(prefix)
    for piece in (frame[:5], frame[5:]):
        piece.to_csv(tmp_path / "a.csv", index=index, mode="a")
    assert_reads(tmp_path / "a.csv", WIDE)


def test_a_record_may_equal_the_name_of_its_one_column(tmp_path):
    assert table_of(write(tmp_path / "a.csv", "text\na\ntext\n")) == {"text": ["a", "text"]}


@pytest.mark.parametrize(("name", "separator"), [("a.txt", "\t"), ("a.csv", " ")])
def test_column_numbers_above_plain_lines_are_not_taken_for_a_vector(tmp_path, name, separator):
    pd.DataFrame(WIDE).to_csv(tmp_path / name, sep=separator, index=False)
    assert_refused(tmp_path / name, "line 1 seems to number the columns")


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_unnamed_row_numbers_and_labels_are_not_taken_for_values(tmp_path, name):
    path, rows = tmp_path / name, np.arange(12)
    for place, table in (("first", np.c_[rows, WIDE]), ("last", np.c_[WIDE, rows % 3])):
        np.savetxt(path, table, delimiter=",")
        assert_refused(path, f"whole numbers in its {place} column")
    for table in (np.c_[WIDE, 0 * rows], np.rint(30 * WIDE)):
        np.savetxt(path, table, delimiter=",")
        assert_reads(path, table)
