"""A run's summary, as data and as text."""

from typing import Any

from daskdedup.embedding.notes import truncated_count
from daskdedup.results.result import Result
from daskdedup.wording import clusters_text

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
    "recall",
)
_REASONS = ("filtered", "invalid", "pruned")


def summarise(result: Result) -> dict[str, Any]:
    counts, dedup = dict(result.manifest["summary"]), result.dedup or {}
    seconds = counts.pop("seconds")
    others = counts["removed"] - dedup.get("duplicates", 0)
    curve = dedup["curve"] if result.manifest["ends_with_dedup"] else []
    summary = {
        **counts,
        "duplicates": sum(step["duplicates"] for step in result.manifest["dedups"]),
        "truncated": truncated_count(result.manifest["warnings"]),
        **{name: dedup.get(name) for name in _DEDUP_FACTS},
        "references": result.manifest["references"],
        "extends": result.manifest["extends"],
        "curve": [{"eps": eps, "removed": others + removed} for eps, removed in curve],
        "seconds": seconds,
    }
    return {**summary, "warnings": result.manifest["warnings"] + _warnings(summary["recall"])}


def _warnings(recall: dict[str, Any] | None) -> list[str]:
    if not recall or None in (recall["target"], recall["estimate"]):
        return []
    # Among few duplicates one miss puts the estimate under the target, and shows nothing.
    if recall["estimate" if recall["enough"] else "high"] >= recall["target"]:
        return []
    return [
        f"the audit found {recall['estimate']:.2%} of its duplicates, under the target of "
        f'{recall["target"]:.2%}: raise the recall, or use the "exact" search'
    ]


def counted(count: int, rows: int) -> str:
    """A count with its share of the rows."""
    return f"{count:,} ({count / max(rows, 1):.1%})"


def _recall(summary: dict[str, Any]) -> str:
    recall = summary["recall"]
    if summary["search"] == "exact":
        return "100%: every pair was covered"
    if recall["estimate"] is None:
        return "unknown: the audit's sample held no duplicate, too few to tell"
    found = (
        f"{recall['estimate']:.2%} of duplicates found (95% interval {recall['low']:.2%} to "
        f"{recall['high']:.2%}, from {recall['sampled']:,} audited)"
    )
    if recall.get("inherited"):
        found += ", in the earlier run, whose margin the new rows used"
    return found if recall["enough"] else f"{found}; too few duplicates to tell more closely"


def describe(summary: dict[str, Any]) -> str:
    rows = summary["rows"]
    lines = [
        ("rows", f"{rows:,}"),
        ("kept", counted(summary["kept"], rows)),
        ("removed", counted(summary["removed"], rows)),
        *((name, counted(summary[name], rows)) for name in _REASONS if summary[name]),
    ]
    for one in summary["references"]:
        matched = counted(one["removed"], rows)
        lines += [("against", f"{matched} within eps {one['eps']:g} of {one['name']}")]
    if extends := summary["extends"]:
        counts = f"{extends['added']:,} rows added, {extends['skipped']:,} seen before"
        lines += [("extends", f"{extends['run']}: {counts}")]
    if summary["search"]:
        within = f", within {summary['within']}" if summary["within"] else ""
        rule = ", greedy" * (summary["rule"] == "greedy")
        eps = f"{summary['eps']:g}"
        if summary["size"]:
            eps = f"{summary['size']['eps']:.4g} for this size (scored up to {eps})"
        lines += [
            ("eps", f"{eps}, keep {summary['keep']}{rule}{within}"),
            ("search", f"{summary['search']}, {clusters_text(summary['clusters'])}"),
            ("recall", _recall(summary)),
        ]
    lines += [("seconds", f"{summary['seconds']['total']:.1f}")]
    lines += [("warning", warning) for warning in summary["warnings"]]
    text = [f"{name:<9}{value}" for name, value in lines]
    if smaller := summary["curve"][1:]:
        text += ["", "At a smaller eps, with no new search:"]
        text += [f"  {p['eps']:<7g}removes {counted(p['removed'], rows)}" for p in smaller]
    return "\n".join(text)
