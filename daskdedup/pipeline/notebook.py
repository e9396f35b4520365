"""Runs and selections as a notebook shows them."""

from collections.abc import Iterable
from html import escape

from daskdedup.results.result import Result
from daskdedup.results.selected import Selected
from daskdedup.results.summary import counted, headlines, previews, summarise

# Styles are inline, since notebooks strip style sheets; text takes the theme's own colour.
_CELL = "text-align:left;padding:2px 16px 2px 0;background:none"
_BAR = "height:8px;border-radius:4px"


def run_html(result: Result) -> str:
    summary, rows = summarise(result.manifest), result.layout.rows
    facts = headlines(summary, result.manifest.dedups)
    for point in summary["curve"][1:]:
        facts.append((f"at eps {point['eps']:g}", f"keeps {rows - point['removed']:,}"))
    for title, points in previews(summary):
        facts.append(
            (
                "wider",
                f"{title}: " + "; ".join(f"{eps:g} would remove {more}" for eps, more in points),
            )
        )
    return _card(f"Run {result.root.path}", summary["kept"], rows, facts)


def selection_html(selection: Selected) -> str:
    kept, rows = selection.kept, selection.kept + selection.removed
    facts = [
        (name, counted(count, rows))
        for name, count in (("kept", kept), ("removed", selection.removed))
    ]
    facts += [] if selection.eps is None else [("eps", f"{selection.eps:g}")]
    return _card(f"Selection from {selection.result.root.path}", kept, rows, facts)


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
