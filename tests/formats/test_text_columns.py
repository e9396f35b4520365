import json

import numpy as np
import pytest

from daskdedup.errors import InputError
from daskdedup.formats.locations import is_location
from daskdedup.formats.table_files import open_table, pick
from daskdedup.formats.text_columns import as_texts, text_columns
from tests.formats.inputs import column_of, write, write_records

ROLES, SHARED = ("system", "user", "assistant"), ("system", "human", "gpt")
formats = pytest.mark.parametrize("suffix", [".jsonl", ".json", ".parquet"])


def texts(path, roles=()):
    part = open_table(str(path))
    part, (name,) = as_texts(part, text_columns(part, ()), roles)
    return column_of(part, name)


@formats
@pytest.mark.parametrize(
    ("column", "who", "what", "names"),
    [("messages", "role", "content", ROLES), ("conversations", "from", "value", SHARED)],
)
def test_a_chat_is_found_and_becomes_its_turns_text(tmp_path, suffix, column, who, what, names):
    said = [("Rules", "Hi", "Hello"), ("Rules", None, "Só"), ("Rules",), ()]
    chats = [[{who: n, what: t} for n, t in zip(names, one, strict=False)] for one in said]
    records = [{"source": "web", column: chat} for chat in [*chats, None]]
    path = write_records(tmp_path / f"a{suffix}", records)
    assert texts(path) == ["Hi\nHello", "Só", None, None, None]
    assert texts(path, ("user",)) == texts(path, ("Human",)) == ["Hi", None, None, None, None]
    assert texts(path, ("assistant", "system"))[:3] == ["Rules\nHello", "Rules\nSó", "Rules"]
    assert pick([path], np.array([0]), [column])[0] == {0: {column: "user: Hi\nassistant: Hello"}}


@formats
def test_a_turns_parts_give_their_texts(tmp_path, suffix):
    parts = [{"type": "text", "text": "a"}, {"type": "image", "text": None}, {"text": "b"}]
    chat = [{"role": "developer", "content": [{"text": "x"}]}, {"role": "user", "content": parts}]
    assert texts(write_records(tmp_path / f"a{suffix}", [{"chosen": chat}])) == ["a\nb"]


@formats
def test_a_tool_call_counts_by_its_name_and_arguments_and_not_by_its_id(tmp_path, suffix):
    def chat(call_id, city):
        call = {"id": call_id, "function": {"name": "weather", "arguments": f'{{"in": "{city}"}}'}}
        return [
            {"role": "user", "content": "Rain?"},
            {"role": "assistant", "content": None, "tool_calls": [call]},
        ]

    older = [{"role": "assistant", "content": "Wait.", "function_call": {"name": "clock"}}]
    chats = [chat("a", "Oslo"), chat("b", "Oslo"), chat("a", "Rome"), older]
    path = write_records(tmp_path / f"a{suffix}", [{"messages": one} for one in chats])
    oslo, rome = (f'Rain?\nweather {{"in": "{city}"}}' for city in ("Oslo", "Rome"))
    assert texts(path) == [oslo, oslo, rome, "Wait.\nclock"]
    assert texts(path, ("user",)) == ["Rain?"] * 3 + [None]


def test_with_no_roles_a_chat_is_read_as_the_first_release_read_it(tmp_path):
    records = [{"messages": [{"role": "user", "content": "é"}]}]
    path = write_records(tmp_path / "a.jsonl", records)
    assert texts(path, None) == ['[{"role": "user", "content": "é"}]']
    with pytest.raises(InputError, match=r"holds list<.*not text"):
        texts(write_records(tmp_path / "a.parquet", records), None)


@formats
def test_texts_that_are_no_chats_stay_beside_those_that_are(tmp_path, suffix):
    others = ["[1] a note", "[]", '[{"role": "Hamlet"}]', "plain", None]
    chat = json.dumps([{"role": "user", "content": "half \ud83d"}])
    path = write_records(tmp_path / f"a{suffix}", [{"text": one} for one in [*others, chat]])
    assert texts(path) == [*others, "half \\ud83d"]


def test_a_column_named_text_comes_before_chats_and_two_of_chats_are_refused(tmp_path):
    chat = [{"role": "user", "content": "Hi"}]
    assert texts(write_records(tmp_path / "a.jsonl", [{"messages": chat, "Text": "a"}])) == ["a"]
    pair = {"chosen": chat, "rejected": chat}
    assert texts(write_records(tmp_path / "b.jsonl", [pair | {"messages": chat}])) == ["Hi"]
    with pytest.raises(InputError, match="no one clear column of text"):
        texts(write_records(tmp_path / "c.jsonl", [pair]))


LOCATIONS = """clip_001.mp4
videos/clip_001.MP4 3
videos/clip.mkv playing the guitar
playing ukulele/0wR5jVB-WPk_000417_000427.mp4 12
My Videos/summer holiday 01.mov beach
holiday clip 01.mp4,dog
"a/b.jpg"\tgolden retriever
C:\\Users\\José Ruiz\\My Documents\\notes for today.txt
/data/frames/abseiling/x1
abseiling/x1 150 3
../src/main.py
影片/片段1.mp4
https://example.org/watch?v=a1&t=2 cat
s3://bucket/key"""
PROSE = """See https://example.org/a/b for more.
Look at this https://example.org/cat.jpg
https://example.org is down again today
Take the bus and/or the train.
input/output
12/03/2024
3.14
main.py is broken since the merge
The whole procedure is described at length in docs/guide.pdf
Open photo.jpg now
/me waves at everyone in the room
请访问https://example.org了解详情。
Thanks."""


def test_paths_and_urls_are_told_from_prose():
    assert [line for line in LOCATIONS.splitlines() if not is_location(line)] == []
    assert [line for line in PROSE.splitlines() if is_location(line)] == []


def test_a_column_of_paths_is_the_text_only_if_it_is_named(tmp_path):
    lines = LOCATIONS.splitlines()
    table = write_records(tmp_path / "a.parquet", [{"id": 1, "video": one} for one in lines])
    for path, name in (table, "video"), (write(tmp_path / "a.txt", LOCATIONS), "text"):
        with pytest.raises(InputError, match=f"paths or URLs, such as 'clip_001.*--text {name}"):
            texts(path)
        assert text_columns(open_table(str(path)), [name]) == (name,)
    assert len(texts(write(tmp_path / "b.txt", f"{lines[0]}\n{PROSE}"))) == 14
