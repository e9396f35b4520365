"""Gathering a run's facts, and filling the template with them."""

import base64
import hashlib
import os
import shlex
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from daskdedup.arguments import column_names
from daskdedup.errors import InputError
from daskdedup.export.originals import recorded
from daskdedup.export.targets import new_file, require_harmless
from daskdedup.formats.files import suffix
from daskdedup.formats.registry import format_by_name
from daskdedup.paths import Path, absolute, is_path, is_url
from daskdedup.pipeline.run import Run, open_run
from daskdedup.report import charts, tallies
from daskdedup.report.items import find_items
from daskdedup.report.references import reference_items
from daskdedup.report.thresholds import KEPT_SHOWN, REMOVED_SHOWN, sweep
from daskdedup.report.views import ROOM, Viewer
from daskdedup.results import summary
from daskdedup.results.result import Result
from daskdedup.results.selected import select

_MOST_COLUMNS = 16
_FIXED_PAIRS = 8


def write_report(
    run: Run | Path,
    to: Path | None = None,
    *,
    show: str | Sequence[str] | None = None,
    dataset: Path | Sequence[Path] | None = None,
) -> str:
    """Write one HTML file that shows what a run removed and opens offline. Returns its path.

    `run` is a run or its folder, and `to` defaults to report.html in that folder. Pairs show the
    embedded text or the columns of `show`, or thumbnails where ids are paths of images. `dataset`
    names the tables or the image folder behind a run that was given only vectors.
    """
    run = run if isinstance(run, Run) else open_run(run)
    result = run._result
    target = result.root.locate("report.html") if to is None else absolute(to, "to")
    if not target.lower().endswith((".html", ".htm")):
        raise InputError(f"{target}: the report is a web page: give a name that ends in .html")
    require_harmless(result, target)
    columns = list(dict.fromkeys(column_names("show", show)))
    if len(columns) > _MOST_COLUMNS:
        raise InputError(f"{len(columns)} columns are to be shown: give {_MOST_COLUMNS} at most")
    with result.reading():
        facts = _gather(run, columns, dataset)
    page = _render(facts)
    with new_file(result, target, facts["found"].inputs) as file:
        file.write(page)
    return target


def _why_fixed(result: Result) -> str | None:
    """Why no other eps can be chosen from this run, if none can."""
    dedup = result.manifest.dedups[-1]
    if dedup.rule == "greedy":
        return "The greedy rule's survivors hold for the run's own eps only"
    if not result.manifest.ends_with_dedup:
        return "Steps after dedup saw only the rows that it left"
    return None if dedup.eps else "The run's eps is 0"


def _thresholds(result: Result, eps: float) -> dict[str, Any]:
    """The slider with its curve and its pairs; only pairs where the threshold is fixed."""
    none: dict[str, Any] = {"stops": [], "own": None, "fixed": None, "pairs": []}
    if not (result.dedup and result.dedup.arrays):
        return none
    swept = sweep(result)
    own = min(swept.stops, key=lambda stop: abs(stop.eps - eps))
    if fixed := _why_fixed(result):
        pairs = [swept.pairs[at] for at in tallies.spread(own.cut, _FIXED_PAIRS)]
        return none | {"fixed": fixed, "pairs": pairs}
    curve = charts.curve(swept.stops, result.layout.rows)
    stops = [
        [charts.decimal(stop.eps), stop.kept, stop.cut, *point]
        for stop, point in zip(swept.stops, curve.points, strict=True)
    ]
    return {"stops": stops, "own": swept.stops.index(own), "curve": curve, "pairs": swept.pairs}


def _gather(run: Run, show: Sequence[str], dataset: Any) -> dict[str, Any]:
    """All that the page says of the run, by the names that the template uses."""
    result, selection = run._result, select(run._result)
    thresholds = _thresholds(result, selection.eps or 0)
    groups, group_count = tallies.largest_groups(selection)
    matches = tallies.reference_matches(selection)
    rows = {row for pair in thresholds["pairs"] for row in pair[:2]} | {g.head for g in groups}
    rows |= {pair.row for some in (*matches, *(g.members for g in groups)) for pair in some}
    found = find_items(result, rows, show, dataset)
    shown = next((list(item.cells) for item in found.by_row.values()), [])
    sizes = tallies.cluster_sizes(selection)
    if result.manifest.kind == "signs" and len(sizes) == 1:
        sizes = sizes[:0]
    return thresholds | {
        "path": result.root.path,
        "manifest": result.manifest,
        "summary": run.summary,
        "eps": selection.eps,
        "reasons": tallies.reasons(selection),
        "found": found,
        "groups": groups,
        "group_count": group_count,
        "matches": matches,
        "theirs": [
            reference_items(result, reference, {pair.partner for pair in pairs}, shown)
            for reference, pairs in zip(result.manifest.references, matches, strict=True)
        ],
        "clusters": len(sizes) and charts.cluster_bars(sizes),
        "cluster_count": len(sizes),
        "cluster_range": len(sizes) and np.percentile(sizes.sum(axis=1), [0, 50, 100]).astype(int),
        "commands": _commands(result, dataset),
    }


def _from_here(path: str) -> str:
    """A path as the user would type it, which also keeps their home folder out of the page."""
    near = path if is_url(path) or not path.startswith(f"{os.getcwd()}/") else os.path.relpath(path)
    return f"./{near}" if near.startswith("-") else near


def _commands(result: Result, dataset: Any) -> list[tuple[str, list[str]]]:
    """What to export, each with its command's quoted words less the eps."""
    start, record = ["daskdedup", "export", _from_here(result.root.path)], recorded(result)
    commands = [("The kept rows' ids and scores", [*start, "kept.parquet"])]
    if dataset is not None or record is not None:
        given = [dataset] if is_path(dataset) else dataset or []
        named = [word for path in given for word in ("--dataset", _from_here(absolute(path)))]
        paths = given or [one.path for one in (record.files if record else ())]
        name = os.path.basename(paths[0]) if len(paths) == 1 else ""
        ending = name[name.lower().rfind(suffix(name)) :] if format_by_name(name) else ""
        words = [*start, f"clean{ending}", *(named or ["--dataset"])]
        commands.insert(0, ("The cleaned dataset", words))
    return [(title, list(map(shlex.quote, words))) for title, words in commands]


def _render(facts: dict[str, Any]) -> bytes:
    """The page, with texts and images as large as its room allows."""
    folder = files("daskdedup.report") / "templates"
    script, style = ((folder / name).read_text("utf-8") for name in ("page.js", "page.css"))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("daskdedup.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,}".format, "decimal": charts.decimal, "here": _from_here}
    environment.globals |= {
        "measure": "Jaccard" if facts["manifest"].kind == "signs" else "cosine",
        "basis": summary.basis,
        "more_rows": summary.more_rows,
        "by_words_only": summary.by_words_only,
        "size": (charts.WIDTH, charts.HEIGHT),
        "shown": (REMOVED_SHOWN, KEPT_SHOWN),
        "style": Markup(style),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    template = environment.get_template("page.html")
    items = [item for some in (facts["found"].by_row, *facts["theirs"]) for item in some.values()]
    # What a text costs once escaped and marked is known only afterwards.
    for scale in (1, 0.7, 0.4, 0.2, 0.05):
        html = template.render(facts, viewer=Viewer.of(items, scale))
        if len(page := html.encode(errors="backslashreplace")) <= ROOM:
            break
    return page
