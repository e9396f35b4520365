"""Gathering a run's facts, and filling the template with them."""

import base64
import hashlib
from collections.abc import Sequence
from datetime import datetime
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
from markupsafe import Markup

from daskdedup.arguments import column_names
from daskdedup.errors import InputError
from daskdedup.export.targets import new_file, require_harmless
from daskdedup.paths import Path, absolute
from daskdedup.pipeline.run import Run, open_run
from daskdedup.report import charts, commands, tallies
from daskdedup.report.items import find_items
from daskdedup.report.labels import Fates
from daskdedup.report.references import reference_items
from daskdedup.report.thresholds import Slider, sweep
from daskdedup.report.views import ROOM, Viewer
from daskdedup.results import summary
from daskdedup.results.result import Result
from daskdedup.results.selected import select
from daskdedup.store.manifest import REPORT, REPORT_TITLE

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
    target = result.root.locate(REPORT) if to is None else absolute(to, "to")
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


def _thresholds(result: Result) -> tuple[Slider, dict[str, Any]]:
    """The slider with its curve and its pairs; only pairs where the threshold is fixed.

    Each pair comes with the stops that show it.
    """
    none: dict[str, Any] = {"stops": [], "fixed": None, "pairs": []}
    if not (result.dedup and result.dedup.arrays):
        return Slider.fixed(result), none
    swept = sweep(slider := Slider.of(result))
    if fixed := _why_fixed(result):
        places = tallies.spread(swept.stops[slider.own].cut, _FIXED_PAIRS)
        pairs = [(swept.pairs[at], range(1)) for at in places]
        return Slider.fixed(result), none | {"fixed": fixed, "pairs": pairs}
    curve, stops = charts.curve(swept.stops, result.layout.rows), []
    for at, (stop, (x, y)) in enumerate(zip(swept.stops, curve.points, strict=True)):
        eps = charts.decimal(stop.eps)
        name, flag = f"eps {eps}", f"--eps {eps}"
        if result.dedup.size and at == slider.own:
            name, flag = "the run's size", f"--count {stop.kept}"
        stops.append(
            {"name": name, "flag": flag, "kept": stop.kept, "cut": stop.cut, "x": x, "y": y}
        )
    pairs = [(pair, swept.showing(at)) for at, pair in enumerate(swept.pairs)]
    return slider, {"stops": stops, "curve": curve, "pairs": pairs}


def _gather(run: Run, show: Sequence[str], dataset: Any) -> dict[str, Any]:
    """All that the page says of the run, by the names that the template uses."""
    result, selection = run._result, select(run._result)
    slider, thresholds = _thresholds(result)
    groups, group_count = tallies.largest_groups(selection)
    matches = tallies.reference_matches(selection)
    rows = {row for pair, _ in thresholds["pairs"] for row in pair[:2]} | {g.head for g in groups}
    rows |= {pair.row for some in (*matches, *(g.members for g in groups)) for pair in some}
    fates = Fates.of(slider, rows)
    found = find_items(result, fates.links, show, dataset)
    shown = next((list(item.cells) for item in found.by_row.values()), [])
    theirs = [
        reference_items(result, reference, {pair.partner for pair in pairs}, shown)
        for reference, pairs in zip(result.manifest.references, matches, strict=True)
    ]
    sizes = tallies.cluster_sizes(selection)
    if result.manifest.kind == "signs" and len(sizes) == 1:
        sizes = sizes[:0]
    return thresholds | {
        "path": result.root.path,
        "manifest": result.manifest,
        "summary": run.summary,
        "eps": selection.eps,
        "own": slider.own,
        "every_stop": range(len(slider.values)),
        "fates": fates,
        "reasons": tallies.reasons(selection),
        "found": found,
        # Survivors are only named.
        "drawn": [found.by_row[row] for row in rows]
        + [i for s in theirs for i in s.by_row.values()],
        "groups": groups,
        "group_count": group_count,
        "matches": matches,
        "theirs": theirs,
        "clusters": len(sizes) and charts.cluster_bars(sizes),
        "cluster_count": len(sizes),
        "cluster_range": len(sizes) and np.percentile(sizes.sum(axis=1), [0, 50, 100]).astype(int),
        "commands": commands.exports(result, dataset),
        "retry": commands.wider_run(result),
        "written": datetime.now().astimezone(),
    }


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
    environment.filters |= {
        "count": "{:,}".format,
        "decimal": charts.decimal,
        "place": commands.place,
    }
    environment.globals |= {
        "measure": "Jaccard" if facts["manifest"].kind == "signs" else "cosine",
        "basis": summary.basis,
        "more_rows": summary.more_rows,
        "by_words_only": summary.by_words_only,
        "kind_of_page": REPORT_TITLE,
        "style": Markup(style),
        "script": Markup(script),
        "script_hash": base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    }
    template = environment.get_template("page.html")
    # What a text costs once escaped and marked is known only afterwards.
    for scale in (1, 0.7, 0.4, 0.2, 0.05):
        html = template.render(facts, viewer=Viewer.of(facts["drawn"], scale))
        if len(page := html.encode(errors="backslashreplace")) <= ROOM:
            break
    return page
