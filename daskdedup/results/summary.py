"""A run's summary, as data and as text."""

from typing import Any

from msgspec import to_builtins

from daskdedup.results.manifest import Manifest, Recall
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


def summarise(manifest: Manifest) -> dict[str, Any]:
    """What `Run.summary` gives and `--json` prints. Its keys are part of the public surface."""
    counts, dedup = to_builtins(manifest.summary), manifest.dedups[-1] if manifest.dedups else None
    seconds, facts = counts.pop("seconds"), to_builtins(dedup) or {}
    curve = []
    if dedup and manifest.ends_with_dedup:
        others = manifest.summary.removed - dedup.duplicates
        curve = [{"eps": eps, "removed": others + removed} for eps, removed in dedup.curve]
    return {
        **counts,
        "duplicates": sum(step.duplicates for step in manifest.dedups),
        "truncated": manifest.truncated,
        **{name: facts.get(name) for name in _DEDUP_FACTS},
        "references": [
            {"name": one.name, "eps": one.eps, "removed": one.removed}
            for one in manifest.references
        ],
        "extends": to_builtins(manifest.extends),
        "curve": curve,
        "seconds": seconds,
        "warnings": manifest.warnings + (_audit_warnings(dedup.recall) if dedup else []),
    }


def _audit_warnings(recall: Recall) -> list[str]:
    if recall.target is None or recall.estimate is None:
        return []
    # Among few duplicates one miss puts the estimate under the target, and shows nothing.
    if (recall.estimate if recall.enough else recall.high) >= recall.target:
        return []
    return [
        f"the audit found {recall.estimate:.2%} of its duplicates, under the target of "
        f'{recall.target:.2%}: raise the recall, or use the "exact" search'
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


def headlines(summary: dict[str, Any]) -> list[tuple[str, str]]:
    """The summary's main facts, each with a short name, for a terminal or a notebook."""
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
    return lines + [("warning", warning) for warning in summary["warnings"]]


def describe(summary: dict[str, Any]) -> str:
    """The summary as a command prints it."""
    rows, text = summary["rows"], [f"{name:<9}{value}" for name, value in headlines(summary)]
    if smaller := summary["curve"][1:]:
        text += ["", "At a smaller eps, with no new search:"]
        text += [f"  {p['eps']:<7g}removes {counted(p['removed'], rows)}" for p in smaller]
    return "\n".join(text)
