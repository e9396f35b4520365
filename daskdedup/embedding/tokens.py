"""Measuring texts with a transformers tokenizer: their lengths, and what the model will miss."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from daskdedup.embedding.encoder import Measured
from daskdedup.embedding.unread import Unread

# A text's head of this many characters a token is tried before the whole is tokenised.
_HEAD_CHARACTERS = 10
# Cutting a text can change its last word's tokens, so the head must pass the limit by this many.
_SPARE_TOKENS = 128
# Words in the scripts from Devanagari to Sinhala, which write vowels as marks on the letters.
_INDIC_WORD = re.compile("[\u0900-\u0dff]+")


@dataclass(frozen=True)
class Ruler:
    """Measures for a model that puts `prompt` before each text, and reads `limit` tokens."""

    tokenizer: Any
    prompt: str
    limit: int

    @cached_property
    def _drops_vowels(self) -> bool:
        """Whether it strips those marks as if they were accents, as uncased tokenizers do."""
        bare, with_vowel = self._ids(["\u0915", "\u0915\u0941"])
        return bare == with_vowel

    def _stripped(self, text: str) -> tuple[str, ...]:
        """The words that lose a vowel on the way to the model. They count as unknown."""
        found = () if text.isascii() or not self._drops_vowels else _INDIC_WORD.findall(text)
        return tuple(word for word in found if "Mn" in map(unicodedata.category, word))

    def __call__(self, texts: list[str]) -> Measured:
        enough = self.limit + _SPARE_TOKENS
        reach = enough * _HEAD_CHARACTERS if self.tokenizer.truncation_side == "right" else None
        heads, lengths, unread = [text[:reach] for text in texts], [], {}
        unknown = self.tokenizer.unk_token_id
        for at, (text, ids) in enumerate(zip(texts, self._ids(heads), strict=True)):
            if len(heads[at]) < len(text) and len(ids) < enough:
                heads[at], (ids,) = text, self._ids([text])
            lengths.append(len(ids))
            if len(ids) > self.limit or unknown in ids or self._stripped(heads[at]):
                unread[at] = self._missed(text, heads[at])
        return Measured(heads, lengths, unread)

    def _ids(self, texts: list[str]) -> list[list[int]]:
        bare = {"return_attention_mask": False, "return_token_type_ids": False, "verbose": False}
        return list(self.tokenizer([self.prompt + text for text in texts], **bare)["input_ids"])

    def _missed(self, text: str, head: str) -> Unread:
        ids, spans = self._pieces(head)
        room = self.limit - self.tokenizer.num_special_tokens_to_add()
        rest, read = "", slice(None)
        if len(ids) > room and self.tokenizer.truncation_side == "right":
            rest, read = text[spans[room][0] :], slice(room)
        elif len(ids) > room:
            rest, read = text[: spans[-room - 1][1]], slice(-room, None)
        unknown = self.tokenizer.unk_token_id
        pairs = zip(ids[read], spans[read], strict=True)
        pieces = tuple(text[slice(*span)] for token, span in pairs if token == unknown)
        share = len(pieces) / max(len(ids[read]), 1)
        seen = text[: len(text) - len(rest)] if read.start is None else text[len(rest) :]
        return Unread(rest, len(rest) / max(len(text), 1), pieces + self._stripped(seen), share)

    def _pieces(self, head: str) -> tuple[list[int], list[tuple[int, int]]]:
        """Each token, with where it starts and ends in the text."""
        fast, shift = self.tokenizer.is_fast, len(self.prompt)
        options = {"add_special_tokens": False, "return_offsets_mapping": fast, "verbose": False}
        found = self.tokenizer(self.prompt + head, **options)
        ids = found["input_ids"]
        if fast:
            return ids, [(max(a - shift, 0), max(b - shift, 0)) for a, b in found["offset_mapping"]]
        # A tokenizer in Python gives no places, so the whole text stands for any unknown piece.
        return ids, [(at * len(head) // len(ids), len(head)) for at in range(len(ids))]
