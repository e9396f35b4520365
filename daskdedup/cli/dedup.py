"""`daskdedup dedup`: find the duplicates in an input."""

import json
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from daskdedup.cli.cluster import cluster_options, take_cluster
from daskdedup.cli.inputs import input_options, take_input
from daskdedup.errors import InputError, say, warn

if TYPE_CHECKING:
    from daskdedup.embedding.copies import Copies
    from daskdedup.pipeline.chain import Pipeline
    from daskdedup.results.manifest import Manifest

# Other tools take the threshold itself. An eps this wide removes nearly every row.
_LIKE_A_COSINE = 0.7
_FILE_SUFFIXES = (".csv", ".json", ".jsonl", ".npy", ".parquet", ".tsv", ".txt")


@click.command(context_settings={"show_default": True})
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("--out", required=True, metavar="RUN", help="The run folder, or its URL.")
@click.option(
    "--copies",
    is_flag=True,
    help="Find edited copies of a text, an image or a clip, not look-alikes. It sets the --model, "
    "--eps and --keep that suit each.",
)
@click.option(
    "--eps",
    type=float,
    help="Remove rows whose similarity is above 1 - eps, so a larger eps removes more.  "
    "[default: 0.05; wider with --copies]",
)
@click.option("--count", type=int, metavar="N", help="Keep exactly N rows, instead of an eps.")
@click.option("--fraction", type=float, metavar="F", help="Keep exactly this share of the rows.")
@click.option(
    "--keep",
    default="hard",
    help="Which duplicate stays: hard, easy, random, first, or columns (quality:desc,date:asc). "
    "Without :desc, the smallest value stays.",
)
@click.option("--rule", default="earlier", help="earlier, or greedy: only kept rows remove.")
@click.option(
    "--within",
    metavar="COLUMN",
    help="Compare only rows that agree in this column. With a run as INPUT, '' turns it off.",
)
@click.option("--seed", default=0, help="Seeds k-means, samples and the random priority.")
@click.option("--search", default="auto", help="auto, exact, probe or cluster.")
@click.option("--recall", default=0.99, help="The share of duplicates that probe must find.")
@click.option("--clusters", type=int, metavar="K", help="The k of k-means; chosen if left out.")
@click.option("--centroids", metavar="FILE.npy", help="Your own centroids, instead of k-means.")
@click.option(
    "--against",
    multiple=True,
    metavar="INPUT_OR_RUN",
    help="First remove rows near this input's rows, or this run's kept rows; repeatable.",
)
@click.option("--against-eps", type=float, metavar="E", help="The eps for --against, if not --eps.")
@click.option(
    "--against-recall",
    default=1.0,
    help="The share of the matches to find. For a large --against, 0.99 is much quicker than 1.",
)
@click.option(
    "--against-text",
    multiple=True,
    metavar="COLUMN",
    help="The column of text in --against, if not --text.",
)
@click.option(
    "--against-ngram",
    type=int,
    metavar="N",
    help="Also remove rows that hold N consecutive words of an --against row; 13 is usual.",
)
@click.option(
    "--extend",
    metavar="RUN",
    help="Write this run to --out with the rows whose ids it lacks. Give --against again.",
)
@click.option(
    "--changed-as-new",
    is_flag=True,
    help="With --extend, also add rows that have a seen id and other content, as when ids restart.",
)
@click.option(
    "--skip-changed",
    is_flag=True,
    help="With --extend, leave out every row that has a seen id, whatever its content.",
)
@click.option(
    "--prune",
    type=float,
    metavar="F",
    help="Then cluster again, and keep this share of the rows that are left.",
)
@click.option(
    "--prune-method", default="prototypes", help="What --prune drops: prototypes, outliers or even."
)
@input_options
@cluster_options
@click.option("--dry-run", is_flag=True, help="Print the plan, and stop.")
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
def dedup(inputs: tuple[str, ...], out: str, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Find the duplicates in INPUT: files, folders or globs of embeddings, texts, images or clips.

    Embeddings are .npy, Parquet, Zarr, JSON Lines, CSV and more. The others are embedded first;
    --text, --image or --video names the column. The same command resumes an interrupted run.

    INPUT can also be a run, to try other options on its vectors. Flags that you leave out, such as
    --eps, --keep and --within, are then those of that run.
    """
    if (where := take_cluster(flags, out, dry_run)) is None:
        return
    copies = _for_copies(inputs, flags) if flags.pop("copies") else None
    if len(inputs) == 1 and flags["extend"] is None:
        _follow_run(inputs[0], flags)
    doubts = _doubts(out, flags, copies)
    pipeline = _with_steps(take_input(flags, inputs, bool(copies)), flags, copies)
    for doubt in doubts:
        warn(doubt, line=True)
    if dry_run:
        from daskdedup.dedup.plan import Plan
        from daskdedup.execute.clusters.choice import Where
        from daskdedup.pipeline import driver

        plan = driver.plan(pipeline._input, pipeline._steps, Where(**where), out)
        figures = {field.name: getattr(plan, field.name) for field in fields(Plan)}
        click.echo(json.dumps(figures) if as_json else str(plan))
        return
    run = pipeline.run(out, **where)
    summary = run.summary
    for warning in summary["warnings"] if as_json else ():
        warn(warning, line=True)
    click.echo(json.dumps(summary) if as_json else str(run))


def _for_copies(inputs: tuple[str, ...], flags: dict[str, Any]) -> "Copies":
    """Set the flags that were not given as they suit copies of what the input holds."""
    from daskdedup.embedding.copies import COPIES

    if flags["vectors"] is not None:
        raise InputError(
            "--copies compares texts or images, and --vectors reads embeddings: give one"
        )
    sized = flags["count"] is not None or flags["fraction"] is not None
    copies = COPIES[_content(inputs, flags)]
    for name, value in copies._asdict().items():
        if not _is_given(name) and not (name == "eps" and sized):
            flags[name] = value
    return copies


def _content(inputs: tuple[str, ...], flags: dict[str, Any]) -> str:
    """What will be embedded: "text", "image" or "video"."""
    from daskdedup.formats.media.finding import media_in
    from daskdedup.paths import absolute
    from daskdedup.verbs.against.reference import precedent_of

    if flags["text"] or flags["roles"] or flags["model"] == "minhash":
        return "text"
    if named := [kind for kind in ("image", "video") if flags[kind]]:
        return named[0]
    paths = tuple(map(absolute, inputs))
    made = precedent_of((absolute(flags["extend"]),) if flags["extend"] else paths)
    if made and made.records:
        media = None if made.records.text else made.records.content
    elif (media := media_in(paths)) and media.column:
        flags[media.kind] = media.column
    return media.kind if media else "text"


def _follow_run(path: str, flags: dict[str, Any]) -> None:
    """If the input is a run, set the flags that were not given as they were for its last dedup."""
    from daskdedup.embedding.models import is_named
    from daskdedup.paths import absolute
    from daskdedup.results.result import open_result
    from daskdedup.store.folder import Folder
    from daskdedup.store.manifest import is_run

    if not is_run(Folder(absolute(path))):
        return
    result, model = open_result(path), flags["model"]
    flags["within"], made = flags["within"] or None, result.manifest.source.model or ""
    own, way = _options_of(result.manifest), result.manifest.source.way
    if model and made not in (model, absolute(model), f"sentence-transformers/{model}"):
        # These suit one model's vectors. So does "hard", for which --copies has its own default.
        unsuited = ["eps", "count", "search", *["keep"] * (own.get("keep") == "hard")]
        own = {name: value for name, value in own.items() if name not in unsuited}
    elif is_named(made) and any(map(_is_given, ("text", "long", "roles"))):
        own |= {"model": made, "long": way.long if way and made != "minhash" else None}
    if way and way.roles and (model or "model" in own) and not flags["text"]:
        own["roles"] = ",".join(way.roles)
    if flags["against"] and not any(map(_is_given, ("eps", "against_eps"))):
        flags["against_eps"] = own.get("eps")
    if any(map(_is_given, ("eps", "count", "fraction"))):
        own |= {"eps": None, "count": None}
    elif "count" in own:
        own["count" if flags["rule"] == "greedy" else "eps"] = None
    own = {name: value for name, value in own.items() if value is not None and not _is_given(name)}
    if differing := [f"--{name} {value}" for name, value in own.items() if value != flags[name]]:
        say(f"As in {path}: {' '.join(differing)}")
    flags |= {"eps": None, **own} if "count" in own else own


def _options_of(manifest: "Manifest") -> dict[str, Any]:
    """The flags of a run's last dedup. One that ran to a size has both a count and an eps."""
    if not manifest.dedups:
        return {}
    last = manifest.dedups[-1]
    own = {name: getattr(last, name) for name in ("keep", "rule", "within", "seed")}
    own |= {"eps": last.own_eps, "search": last.asked.search, "recall": last.asked.recall}
    return own | (
        {"count": manifest.summary.kept} if last.size and manifest.ends_with_dedup else {}
    )


def _doubts(out: str, flags: dict[str, Any], copies: "Copies | None") -> list[str]:
    """Flags that are valid, but more likely a slip. They are named before the work starts."""
    measure = "Jaccard similarity" if flags["model"] == "minhash" else "cosine"
    doubts = [
        f"{flag} {eps:g} removes rows with a {measure} above {1 - eps:.6g}; "
        f"for a {measure} above {eps:g}, give {flag} {1 - eps:.6g}"
        for flag, eps in (("--eps", flags["eps"]), ("--against-eps", flags["against_eps"]))
        if eps is not None and _LIKE_A_COSINE <= eps < 1
    ]
    own = not _is_given("eps") and flags["extend"] is None
    if copies and own and flags["eps"] == copies.eps and flags["model"] != copies.model:
        doubts.append(
            f"--copies sets an eps of {copies.eps}, which suits {copies.model}; with "
            f"{flags['model']} it removes rows with a cosine above {1 - copies.eps:g}: "
            "leave out --copies, or give --eps"
        )
    if out.lower().endswith(_FILE_SUFFIXES):
        doubts.append(
            f"--out {out} is a folder for the run; `daskdedup export` then writes a file from it"
        )
    return doubts


def _is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) != ParameterSource.DEFAULT


def _with_steps(pipeline: "Pipeline", flags: dict[str, Any], copies: "Copies | None") -> "Pipeline":
    """The pipeline with the steps that `flags` asks for. No other flags are left in it."""
    from daskdedup.arguments import require_share
    from daskdedup.dedup.options import DEFAULT_EPS

    names = "against", "against_eps", "extend", "prune", "prune_method"
    references, reference_eps, earlier, prune, method = map(flags.pop, names)
    ways = {name: flags.pop(f"against_{name}") for name in ("text", "ngram", "recall")}
    for name in ("eps", *ways):
        if _is_given(f"against_{name}") and not references:
            raise InputError(f"--against-{name} is the {name} for --against: give that too")
    if prune is None and _is_given("prune_method"):
        raise InputError("--prune-method says what --prune drops: give that too")
    changed = _take_changed(flags, earlier)
    eps = flags["eps"] if earlier is None else _earlier_eps(earlier, flags)
    if eps is None:
        eps = copies.eps if copies else DEFAULT_EPS
    if reference_eps is not None:
        eps = require_share("--against-eps", reference_eps)
    for reference in references:
        pipeline = pipeline.against(reference, eps, **ways)
    if earlier is None:
        pipeline = pipeline.dedup(**flags)
    else:
        pipeline = pipeline.extend(earlier, changed=changed)
    if prune is None:
        return pipeline
    return pipeline.prune(prune, method, seed=flags["seed"], clusters=flags["clusters"])


def _take_changed(flags: dict[str, Any], earlier: str | None) -> str:
    new, skip = flags.pop("changed_as_new"), flags.pop("skip_changed")
    if (new and skip) or ((new or skip) and earlier is None):
        raise InputError("give one of --changed-as-new and --skip-changed, and only with --extend")
    return "new" if new else "skip" if skip else "check"


def _earlier_eps(folder: str, flags: dict[str, Any]) -> float:
    """The eps of the run to extend. Any flag that is given must agree with that run."""
    from daskdedup.results.result import open_result
    from daskdedup.verbs.extend.verb import earlier_options

    result = open_result(folder)
    options = earlier_options(result)
    own = {**vars(options), "clusters": result.manifest.dedups[-1].clusters}
    for name, value in flags.items():
        if _is_given(name) and value != own.get(name):
            had = "" if own.get(name) is None else f" ({own[name]})"
            raise InputError(
                f"--{name} is {value}, and --extend keeps the options of the run in {folder}{had}: "
                "leave it out"
            )
    return options.eps
