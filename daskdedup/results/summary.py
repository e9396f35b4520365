"""A run's summary, as data and as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec import to_builtins

from daskdedup.results.manifest import Deduplication, Manifest, Recall, Wider
from daskdedup.wording import NO_ROWS, clusters_text, rows_text

_DEDUP_FACTS = (
    "eps",
    "size",
    "keep",
    "rule",
    "within",
    "seed",
    "search",
    "clusters",
    "margin",
    "cuts",
    "recall",
)
_REFERENCE_FACTS = ("name", "eps", "removed", "ngram", "by_ngram", "recall")
_REASONS = ("filtered", "invalid", "pruned")


def summarise(manifest: Manifest) -> dict[str, Any]:
    """What `Run.summary` gives and `--json` prints. Its keys are part of the public surface."""
    counts, dedup = to_builtins(manifest.summary), manifest.dedups[-1] if manifest.dedups else None
    seconds, facts = counts.pop("seconds"), to_builtins(dedup) or {}
    audits = [*(one.audit for one in manifest.references), dedup and dedup.recall]
    curve = []
    if dedup and manifest.ends_with_dedup:
        others = manifest.summary.removed - dedup.duplicates
        curve = [{"eps": eps, "removed": others + removed} for eps, removed in dedup.curve]
    return {
        **counts,
        "duplicates": sum(step.duplicates for step in manifest.dedups),
        "truncated": manifest.truncated,
        **{name: facts.get(name) for name in _DEDUP_FACTS},
        "kind": manifest.kind,
        "references": [
            {
                **{name: getattr(one, name) for name in _REFERENCE_FACTS},
                "wider": _wider(one.wider),
                "audit": to_builtins(one.audit),
            }
            for one in manifest.references
        ],
        "extends": to_builtins(manifest.extends),
        "curve": curve,
        "wider": _wider(dedup.wider, dedup.rule == "greedy") if dedup else None,
        "seconds": seconds,
        "warnings": manifest.warnings
        + [NO_ROWS] * (not counts["rows"])
        + [line for one in audits if one for line in _audit_warnings(one)],
    }


def _wider(wider: Wider | None, greedy: bool = False) -> dict[str, Any] | None:
    """The preview counts by the rule "earlier", which only approximates the greedy rule."""
    if wider is None:
        return None
    more = [{"eps": eps, "rows": rows} for eps, rows in wider.more]
    return {"rate": wider.rate, "estimated": wider.rate < 1 or greedy, "more": more}


def _audit_warnings(recall: Recall) -> list[str]:
    if recall.target is None or recall.estimate is None:
        return []
    # Among few duplicates one miss puts the estimate under the target, and shows nothing.
    if (recall.estimate if recall.enough else recall.high) >= recall.target:
        return []
    return [
        f"the audit found {recall.estimate:.2%} of its duplicates, under the target of "
        f'{recall.target:.2%}: the "exact" search finds them all'
    ]


def counted(count: int, rows: int) -> str:
    """A count with its share of the rows."""
    return f"{count:,} ({count / max(rows, 1):.1%})"


def _recall(summary: dict[str, Any]) -> str:
    if summary["rows"] <= summary["filtered"] + summary["invalid"]:
        return "unknown: there were no rows to compare"
    exact = summary["search"] == "exact"
    return "100%: every pair was covered" if exact else _audited(summary["recall"])


def _audited(recall: dict[str, Any]) -> str:
    if recall["estimate"] is None:
        return "unknown: the audit's sample held no near duplicate, too few to tell"
    found = (
        f"{recall['estimate']:.2%} of near duplicates found (95% interval {recall['low']:.2%} to "
        f"{recall['high']:.2%}, from {recall['sampled']:,} audited)"
    )
    if "inherited" in recall:
        found += ", in the earlier run" if recall["inherited"] else ", among the new rows"
    return found if recall["enough"] else f"{found}; too few duplicates to tell more closely"


def by_words_only(reference: dict[str, Any]) -> bool:
    """Whether a reference's eps played no part."""
    only = reference["removed"] == reference["by_ngram"]
    return bool(reference["ngram"] and not reference["eps"] and only)


def _against(reference: dict[str, Any], rows: int) -> str:
    matched, name = counted(reference["removed"], rows), reference["name"]
    words = f"{reference['ngram']} consecutive words"
    if by_words_only(reference):
        return f"{matched} with {words} of {name}"
    text = f"{matched} within eps {reference['eps']:g} of {name}"
    if reference["ngram"]:
        text += f", or with {words} of it ({reference['by_ngram']:,} by words alone)"
    if reference["recall"]:
        text += f"; bands find {reference['recall']:.2%} of the matches at that eps"
    if reference["audit"]:
        text += f"; recall {_audited(reference['audit'])}"
    return text


def more_rows(wider: dict[str, Any], rows: int) -> list[tuple[float, str]]:
    """Each wider eps with what it would remove. An estimate is given to two digits."""

    def text(count: int) -> str:
        if not count:
            return "no more of the sample" if wider["rate"] < 1 else "no more"
        if wider["estimated"]:
            count = round(count, 2 - len(str(count)))
        return f"{'about ' * wider['estimated']}{count:,} more ({count / max(rows, 1):.1%})"

    return [(point["eps"], text(point["rows"])) for point in wider["more"]]


def basis(wider: dict[str, Any]) -> str:
    """What follows "at a wider eps", to say how far the counts can be trusted."""
    if wider["rate"] == 1:
        return ", estimated" if wider["estimated"] else ""
    share = np.format_float_positional(100 * wider["rate"], 2, fractional=False, trim="-")
    return f", estimated from a sample of {share}% of the rows"


def previews(summary: dict[str, Any]) -> list[tuple[str, list[tuple[float, str]]]]:
    """The previews of the references and of the last dedup, each with its title."""
    named = [(f"Against {one['name']} at", one["wider"]) for one in summary["references"]]
    return [
        (f"{start} a wider eps{basis(wider)}", more_rows(wider, summary["rows"]))
        for start, wider in (*named, ("At", summary["wider"]))
        if wider
    ]


def headlines(
    summary: dict[str, Any], dedups: Sequence[Deduplication] = ()
) -> list[tuple[str, str]]:
    """The summary's main facts, each with a short name, for a terminal or a notebook."""
    rows = summary["rows"]
    lines = [
        ("rows", f"{rows:,}"),
        ("kept", counted(summary["kept"], rows)),
        ("removed", counted(summary["removed"], rows)),
        *((name, counted(summary[name], rows)) for name in _REASONS if summary[name]),
    ]
    lines += [("against", _against(one, rows)) for one in summary["references"]]
    lines += [
        (f"dedup {n}", f"{counted(one.duplicates, rows)} at eps {one.own_eps:g}, keep {one.keep}")
        for n, one in enumerate(dedups if len(dedups) > 1 else (), 1)
    ]
    if extends := summary["extends"]:
        counts = f"{rows_text(extends['added'])} added, {extends['skipped']:,} seen before"
        lines += [("extends", f"{extends['run']}: {counts}")]
    if summary["search"]:
        within = f", within {summary['within']}" if summary["within"] else ""
        rule = ", greedy" * (summary["rule"] == "greedy")
        eps = f"{summary['eps']:g}"
        if summary["size"]:
            eps = f"{summary['size']['eps']:.4g} for this size (scored up to {eps})"
        search = f"{summary['search']}, {clusters_text(summary['clusters'])}"
        search += f", {summary['cuts']} cuts" * bool(summary["cuts"])
        if summary["kind"] == "signs":
            least = 1 - (summary["size"] or summary)["eps"]
            eps += f", Jaccard {'over ' * (least < 1)}{least:.4g}"
            search = summary["search"]
        lines += [
            ("eps", f"{eps}, keep {summary['keep']}{rule}{within}"),
            ("search", search),
            ("recall", _recall(summary)),
        ]
    lines += [("seconds", f"{summary['seconds']['total']:.1f}")]
    return lines + [("warning", warning) for warning in summary["warnings"]]


def describe(summary: dict[str, Any], dedups: Sequence[Deduplication] = ()) -> str:
    """The summary as a command prints it."""
    rows = summary["rows"]
    text = [f"{name:<9}{value}" for name, value in headlines(summary, dedups)]
    if rows and (smaller := summary["curve"][1:]):
        text += ["", "At a smaller eps, with no new search:"]
        text += [f"  {p['eps']:<7g}removes {counted(p['removed'], rows)}" for p in smaller]
    for title, points in previews(summary):
        text += ["", f"{title}:", *(f"  {eps:<7g}would remove {more}" for eps, more in points)]
    return "\n".join(text)
