"""The README and the pages under docs/, as blocks, commands and links."""

import re
from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted(ROOT.glob("docs/*.md")))]


@dataclass(frozen=True)
class Block:
    page: str
    line: int  # of the opening fence, from 1
    language: str
    text: str

    def commands(self):
        """Each shell command, and the output that a `console` block shows for it."""
        text = self.text.replace("\\\n", " ")
        if self.language == "sh":
            return [(line, "") for line in text.splitlines() if line.strip()]
        if self.language == "console":
            return [tuple(part.split("\n", 1)) for part in re.split(r"(?m)^\$ ", text)[1:]]
        return []


def _tokens(page):
    return MarkdownIt().enable("table").parse((ROOT / page).read_text())


def _inline(page):
    return [child for token in _tokens(page) for child in token.children or ()]


def blocks(page):
    found = (token for token in _tokens(page) if token.type in ("fence", "code_block"))
    return [Block(page, token.map[0] + 1, token.info, token.content) for token in found]


def code_spans(page):
    return [token.content for token in _inline(page) if token.type == "code_inline"]


def links(page):
    targets = (token.attrs.get("href") or token.attrs.get("src") for token in _inline(page))
    return [target for target in targets if target and "://" not in target]


def anchors(page):
    """As GitHub names headings."""
    tokens = _tokens(page)
    titles = (tokens[at + 1].content for at, t in enumerate(tokens) if t.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}
