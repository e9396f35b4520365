"""A JSON array of records, on one line or on many. Only a piece of it is held at a time."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from daskdedup.errors import InputError
from daskdedup.formats.parts import REPLACE_IT
from daskdedup.formats.text.decoding import LONGEST_LINE, Block, Text
from daskdedup.formats.text.json_limits import MOST_CONTAINERS, require_modest
from daskdedup.formats.text.json_objects import JsonObjects
from daskdedup.formats.text.scanning import Opened, Record

_SPACE = re.compile(r"[ \t\r\n]*")
# A list of numbers on the first line is a vector in JSON Lines.
_START = re.compile(r"([ \t\r\n]*\[([ \t\r\n]*))(?:[{\[]|\][ \t\r\n]*\Z)")
_DECODER = json.JSONDecoder(strict=False)


def open_array(text: Text) -> Opened | None:
    """The file's records, if it starts as an array of objects or of lists does."""
    if not (start := _START.match(text.start())):
        return None
    header, offset = start[1], len(text.encode(text.mark + start[1]))
    syntax = JsonArray(text.name, indent=start[2])
    return Opened(text, syntax, header, 1 + header.count("\n"), offset)


@dataclass(frozen=True)
class JsonArray(JsonObjects):
    #: The white space before the first record, which a copy puts before each.
    indent: str = field(default="", compare=False)
    by_line = False

    def before(self, written: str) -> str:
        return f",{self.indent}"

    def footer(self) -> str:
        ending = self.indent.rstrip(" \t")
        return f"{ending}]" + (ending or "\n")

    def parsed(self, record: Record) -> Any:
        return record[3]

    def records(self, text: Text, block: Block) -> Iterator[Record]:
        window = _Window(text, block)
        while window.next_character() != "]":
            number, offset = window.number, window.offset
            if window.next_character() not in ("{", "["):
                raise window.fault("an item is not an object, as a record must be")
            yield number, offset, *window.take_value()
            if (after := window.next_character()) not in (",", "]"):
                raise window.fault("a comma or the closing ] is missing")
            window.take(after == ",")
        window.take(1)
        if window.next_character():
            raise window.fault("more follows the closing ]")


class _Window:
    """The text that is yet to be parsed, and the number of its first line and byte."""

    def __init__(self, text: Text, block: Block):
        self.number, self.offset = block.number, block.offset
        self._text, self._pieces = text, text.pieces(block.number, block.offset)
        self._held, self._at = "", 0

    def _extend(self) -> bool:
        """Hold at least twice as much, so that a long record is parsed only a few times."""
        held = [self._held[self._at :]]
        for piece in self._pieces:
            held.append(piece)
            if sum(map(len, held)) >= 2 * len(held[0]):
                break
        self._held, self._at = "".join(held), 0
        return len(held) > 1

    def take(self, count: int) -> str:
        taken = self._held[self._at : self._at + count]
        self._at, self.number = self._at + count, self.number + taken.count("\n")
        self.offset += len(self._text.encode(taken))
        return taken

    def next_character(self) -> str:
        """Pass over white space, and show what follows it; nothing at the end of the file."""
        while (one := self._held[self._at : self._at + 1]) in " \t\r\n":
            if space := _SPACE.match(self._held, self._at):
                self.take(space.end() - self._at)
            if self._at == len(self._held) and not self._extend():
                return ""
        return one

    def take_value(self) -> tuple[str, Any]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._held, self._at)
                break
            except json.JSONDecodeError as error:
                sound = error.pos - self._at
                if len(self._held) - self._at > LONGEST_LINE:
                    cause = f"{error.msg}, or a record is over {LONGEST_LINE:,} characters"
                elif self._extend():
                    if len(self._held) > MOST_CONTAINERS:
                        self._require_modest(len(self._held))
                    continue
                else:
                    cause = error.msg.removesuffix(" at")
                self.take(sound)
                raise self.fault(cause) from None
            except (ValueError, RecursionError) as error:
                self._require_modest(len(self._held))
                raise self.fault(str(error)) from None
        self._require_modest(end)
        return self.take(end - self._at), value

    def _require_modest(self, end: int) -> None:
        require_modest(self._held[self._at : end], self._text.name, self.number)

    def fault(self, cause: str) -> InputError:
        if not self._held[self._at :].strip() and not self._extend():
            cause = "the file ends before its closing ]"
        return InputError(
            f"{self._text.name} is not a JSON array of records: at line {self.number} "
            f"(byte {self.offset:,}), {cause[0].lower()}{cause[1:]}. "
            f"If it is cut short or damaged, {REPLACE_IT}"
        )
