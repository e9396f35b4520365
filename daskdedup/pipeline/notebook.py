"""Runs and selections as a notebook shows them."""

from collections.abc import Iterable
from html import escape
from typing import TYPE_CHECKING

from daskdedup.results.summary import counted, describe

if TYPE_CHECKING:
    from daskdedup.pipeline.run import Run
    from daskdedup.pipeline.selection import Selection

# Styles are inline, since notebooks strip style sheets; text takes the theme's own colour.
_CELL = "text-align:left;padding:2px 16px 2px 0;background:none"
_BAR = "height:8px;border-radius:4px"


def run_html(run: "Run") -> str:
    summary = run.summary
    lines = describe(summary).partition("\n\n")[0].splitlines()
    facts = [(name, value.strip()) for name, _, value in (line.partition(" ") for line in lines)]
    for point in summary["curve"][1:]:
        facts.append((f"at eps {point['eps']:g}", f"keeps {run.rows - point['removed']:,}"))
    return _card(f"Run {run.path}", summary["kept"], run.rows, facts)


def selection_html(selection: "Selection") -> str:
    kept, rows = selection.kept, selection.kept + selection.removed
    facts = [
        (name, counted(count, rows))
        for name, count in (("kept", kept), ("removed", selection.removed))
    ]
    facts += [] if selection.eps is None else [("eps", f"{selection.eps:g}")]
    return _card(f"Selection from {selection._result.root.path}", kept, rows, facts)


def _card(title: str, kept: int, rows: int, facts: Iterable[tuple[str, str]]) -> str:
    cells = "".join(
        f'<tr style="background:none"><th style="{_CELL};opacity:.7">{escape(name)}</th>'
        f'<td style="{_CELL}">{escape(value)}</td></tr>'
        for name, value in facts
    )
    # The classes keep MathJax from reading a path's dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="max-width:44em">'
        f"<strong>{escape(title)}</strong>"
        f'<div style="{_BAR};margin:6px 0;background:#d9822b" title="{kept:,} of {rows:,} kept">'
        f'<div style="{_BAR};width:{kept / max(rows, 1):.1%};background:#2b6cb0"></div></div>'
        f'<table style="margin:0">{cells}</table></div>'
    )
