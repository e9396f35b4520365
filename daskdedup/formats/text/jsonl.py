"""JSON Lines: one object a line. A file of these suffixes may instead hold one array of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import orjson
import pyarrow as pa

from daskdedup.formats.text import json_blocks
from daskdedup.formats.text.decoding import examine
from daskdedup.formats.text.format import TextFormat
from daskdedup.formats.text.json_array import open_array
from daskdedup.formats.text.json_limits import SURELY_FEW, require_modest
from daskdedup.formats.text.json_objects import JsonObjects
from daskdedup.formats.text.scanning import Opened, Record, Types


@dataclass(frozen=True)
class JsonLines(JsonObjects):
    by_block = True

    def parsed(self, record: Record) -> Any:
        require_modest(record[2], self.name, record[0])
        try:
            return orjson.loads(record[2])
        except orjson.JSONDecodeError:
            return self.tolerantly(record)

    def count(self, block: bytes, types: Types) -> int | None:
        return json_blocks.count(block, types) if len(block) <= SURELY_FEW else None

    def reader(self, schema: pa.Schema) -> Callable[[bytes], pa.Table | None]:
        return json_blocks.reader(schema, self.paths)


def _open(path: str) -> Opened:
    text = examine(path)
    return open_array(text) or Opened(text, JsonLines(path))


FORMAT = TextFormat(_open)
