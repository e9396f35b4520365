import pyarrow as pa
import pyarrow.parquet as pq

from daskdedup.formats.parts import encoding_warnings
from daskdedup.formats.table_files import open_tables
from daskdedup.formats.text_columns import text_columns
from tests.formats.inputs import ids_of, opened, table_of, write, write_records


def test_folders_give_back_the_columns_that_pyarrow_put_in_their_names(tmp_path):
    columns = {"n": [0, 1, 2], "a b": ["x/y=é", "", None], "year": [-1, None, 2024]}
    pq.write_to_dataset(pa.table(columns), tmp_path, partition_cols=["a b", "year"])
    assert pa.table(table_of(tmp_path)).sort_by("n").to_pydict() == columns


def test_a_column_has_one_type_in_all_files_and_a_files_own_wins(tmp_path):
    write(tmp_path / "code=007/text=x/a.csv", "text\nJosé\n", "cp1252")
    write(tmp_path / "code=8/a.csv", "text\nb\n")
    write(tmp_path / "z=1.csv", "text\nc\n")
    assert table_of(tmp_path) == {"text": ["José", "b", "c"], "code": ["007", "8", None]}
    assert len(encoding_warnings(open_tables([str(tmp_path)])[1].chain.parts)) == 1


def test_a_folders_column_is_the_ids_or_the_text_only_if_it_is_named(tmp_path):
    path = write_records(tmp_path / "id=4/lang=en/a.parquet", [{"body": "a", "emb": [0.5]}])
    assert text_columns(open_tables([path])[1].chain.parts[0], ()) == ("body",)
    assert ids_of(opened(tmp_path)) is None
    assert ids_of(opened(tmp_path, ids="id")) == [4]


def test_ids_stay_as_typed_in_a_partition(tmp_path):
    write(tmp_path / "lang=en/a.csv", "id,emb\n1.10,[0.5]\n1.1,[0.5]\n")
    assert ids_of(opened(tmp_path)) == ["1.10", "1.1"]
