"""The commands that the page offers to copy. They work from any folder."""

import os
import re
import shlex
from typing import Any, NamedTuple

from daskdedup.export.originals import recorded
from daskdedup.formats.files import suffix
from daskdedup.formats.registry import format_by_name
from daskdedup.paths import absolute, is_path
from daskdedup.report.charts import decimal
from daskdedup.results.result import Result

# With nothing else to go by, eps is doubled, within these limits.
_NARROWEST, _WIDEST = 0.05, 0.5


class Retry(NamedTuple):
    """A wider eps, and the command that tries it if a command can."""

    eps: float
    words: list[str]


def place(text: str) -> str:
    """A path, or a message with some, with `~` to keep the user's home folder out of the page."""
    home = os.path.expanduser("~").rstrip("/")
    return re.sub(rf"(?<!\S){re.escape(home)}/", "~/", text) if home else text


def _word(path: str) -> str:
    home = f"{os.path.expanduser('~').rstrip('/')}/"
    if home == "/" or not path.startswith(home):
        return shlex.quote(path)
    return f"~/{shlex.quote(path.removeprefix(home))}"


def exports(result: Result, dataset: Any) -> list[tuple[str, list[str]]]:
    """What to export, each with its command's quoted words less the eps."""
    start, record = ["daskdedup", "export", _word(result.root.path)], recorded(result)
    commands = [("The kept rows' ids and scores", [*start, "kept.parquet"])]
    if dataset is not None or record is not None:
        given = [dataset] if is_path(dataset) else dataset or []
        named = [word for path in given for word in ("--dataset", _word(absolute(path)))]
        paths = given or [one.path for one in (record.files if record else ())]
        name = os.path.basename(paths[0]) if len(paths) == 1 else ""
        ending = name[name.lower().rfind(suffix(name)) :] if format_by_name(name) else ""
        words = [*start, shlex.quote(f"clean{ending}"), *(named or ["--dataset"])]
        commands.insert(0, ("The cleaned dataset", words))
    return commands


def wider_run(result: Result) -> Retry | None:
    """What to try after finding no duplicate: if it can, an eps at which the preview saw some."""
    dedup, path = result.dedup, result.root.path
    if dedup is None or dedup.size or result.manifest.summary.kept < 2 or dedup.eps >= _WIDEST:
        return None
    more = dedup.wider.more if dedup.wider else []
    tried = max([dedup.eps, *(eps for eps, _ in more)])
    eps = next((eps for eps, rows in more if rows), min(max(2 * tried, _NARROWEST), _WIDEST))
    words = ["daskdedup", "dedup", _word(path), "--eps", decimal(eps), "--out"]
    # A run as the input would put the new dedup after any later step.
    return Retry(eps, [*words, _word(f"{path}-{decimal(eps)}")] * result.manifest.ends_with_dedup)
