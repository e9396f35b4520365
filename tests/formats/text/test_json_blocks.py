import gzip
import json
from dataclasses import dataclass

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from daskdedup.errors import InputError
from daskdedup.formats.named_columns import with_column
from daskdedup.formats.table_files import open_table
from daskdedup.formats.tables import nesting
from daskdedup.formats.text.decoding import examine
from daskdedup.formats.text.jsonl import JsonLines
from daskdedup.formats.text.scanning import Opened, Syntax, as_text, scan
from tests.formats.inputs import write
from tests.tuning import Tuning, current


@dataclass(frozen=True)
class LineByLine(JsonLines):
    by_block, count, reader = False, Syntax.count, Syntax.reader


VALUES = [
    *("1", "-7", "1.10", "1e400", "NaN", str(2**63), "true", "null", "01", "[1]", "[1.5,null]"),
    *('"a"', '"7"', '"é"', '"\\u00e9\\n"', '"\\ud83d"', '"\\udc00"', '"\t"', '"\\x"', '"\udcff"'),
    *("[]", '["a"]', "[[1]]", '[{"k":[{}]}]', "{}", '{"k":1}', '{"k":0.50}', '{"k":"v","j":{}}'),
]
KEYS = ['"a"', '"b"', '"é"', '"\\u00e9"', '"\\""']
ODD_LINES = ["", " ", "\u3000", "[1]", "null", "{}{}", '{"a":\n1}', '{"a":\r1}', "\ufeff{}", "{},"]
MEMBERS = st.lists(st.tuples(st.sampled_from(KEYS), st.sampled_from(VALUES)), max_size=3)
OBJECTS = MEMBERS.map(lambda pairs: ",".join(map(":".join, pairs)))
LINES = st.one_of(*[OBJECTS.map("{{{}}}".format)] * 3, st.sampled_from(ODD_LINES))


def read(syntax, start):
    """Each column from a row on, as its own type and as text; or the error."""
    try:
        part = scan(Opened(examine(syntax.name), syntax))
        found = [part.rows, part.schema]
        for name in [*part.schema.names, *nesting.paths(pa.schema(part.objects))]:
            own = with_column(part, name)[0]
            for one in own, as_text(own, [name]):
                tables = one.records(start, part.rows, [name])
                found.append(repr([value for t in tables for value in t[name].to_pylist()]))
    except InputError as error:
        return str(error)
    return found


@settings(max_examples=80)
@given(
    st.lists(st.tuples(LINES, st.sampled_from(["\n", "\n", "\r\n", "\r"])), min_size=1, max_size=4),
    st.booleans(),
    st.sampled_from([1, 600]),
    st.integers(0, 3),
)
def test_blocks_give_what_lines_give(tmp_path_factory, lines, padded, size, start):
    padding = '{"pad":"' + "x" * 400 + '",'
    lines = [(padding + a[1:] if padded and a[:2] == '{"' else a) + b for a, b in lines]
    content = "".join(line * 3 for line in lines).encode(errors="surrogateescape")
    path = str(write(tmp_path_factory.getbasetemp() / "blocks.jsonl", content))
    with Tuning() as tune:
        tune.unchecked(text_short_bytes=size, text_block_bytes=size, text_batch_rows=1)
        assert read(JsonLines(path), start) == read(LineByLine(path), start)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_only_a_files_first_lines_are_parsed_one_by_one(tmp_path, tune, pack, ending):
    rows = [{"id": n, "text": f"é {n} " * 30, "meta": {"score": n / 2}} for n in range(300)]
    content = "".join(json.dumps(row, ensure_ascii=False) + ending for row in rows)
    parsed, lines = current("json_line"), []
    tune(text_short_bytes=500, text_block_bytes=5000)
    tune(json_line=lambda self, record: lines.append(record[0]) or parsed(self, record))
    part = open_table(str(write(tmp_path / "a.jsonl", pack(content.encode()))))
    part = with_column(part, "meta.score")[0]
    for name, values in {
        "id": range(300),
        "text": [row["text"] for row in rows],
        "meta.score": [n / 2 for n in range(300)],
    }.items():
        found = pa.concat_tables(part.records(77, 290, [name]))[name]
        assert found.to_pylist() == list(values[77:290])
    assert max(lines) < 5


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_fault_after_many_blocks_is_refused_by_its_line(tmp_path, tune, ending):
    tune(text_short_bytes=50)
    tune.unchecked(text_block_bytes=50)
    sound = (f'{{"text": "é"}}{ending}' * 99 + ending).encode()
    for line, cause in (b'{"text": "a"} {}', "is not JSON"), (b'{"text": "\xff"}', "is not UTF-8"):
        with pytest.raises(InputError, match=f"line 101 {cause}"):
            open_table(str(write(tmp_path / "a.jsonl", sound + line)))
