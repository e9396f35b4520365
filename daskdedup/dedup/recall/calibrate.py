"""Calibrate: the margin that reaches the recall asked for, and the work that it implies."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus, acting
from daskdedup.dedup.options import Options
from daskdedup.dedup.recall.survey import AUDIT, CALIBRATION, Survey, survey
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.binomial import most_misses
from daskdedup.kernels.centroids import assign, visits
from daskdedup.kernels.products import unit_rows
from daskdedup.kernels.sketch import allowance, sketch
from daskdedup.store.chunks import Record, join, take
from daskdedup.store.folder import Folder
from daskdedup.store.units import Output, read_record

_SLICE_ROWS = 1024
_COUNTED_BLOCKS = 8


@dataclass(frozen=True)
class Calibration:
    """How far a search reaches across cluster borders, and how much work that will be.

    `margin` is None where rows stay at home. `share` is that of all pairs that get compared.
    `duplicates` is how many the audit's sample holds; `census` says that it is every row.
    """

    folder: Folder
    margin: float | None
    share: float
    visits: float
    duplicates: int
    census: bool
    digest: str
    #: What the survey counted for the preview of a wider eps.
    wider: Facts | None = field(default=None, compare=False)

    def audited(self) -> Array:
        """The duplicates in the audit's sample, ascending."""
        return read_record(self.folder)["audited"]

    def visitors(self) -> Array:
        """By cluster, about how many rows visit it, its own included."""
        return read_record(self.folder)["visitors"]


def calibrate(
    runner: Runner, corpus: Corpus, options: Options, width: int, probing: bool
) -> Calibration:
    stage = runner.stage(
        "calibrate", corpus.key, options.eps, options.seed, options.recall, probing
    )
    if (done := stage.reuse(1)) is None:
        surveyed = survey(runner, corpus, options, width)
        recall = options.recall if probing else None
        done = stage.run([partial(_calibrate, corpus, surveyed, options.eps, recall)])
    return Calibration(done.folder, **done.facts[0], digest=done.digest)


def inherit(runner: Runner, corpus: Corpus, margin: float | None) -> Calibration:
    """The work that an earlier run's margin implies. Nothing is surveyed or audited."""
    done = runner.stage("calibrate", corpus.key, margin).run([partial(_inherit, corpus, margin)])
    return Calibration(done.folder, **done.facts[0], digest=done.digest)


def visit_floors(distance: Array, margin: float) -> Array:
    """How similar a centroid must be for a row to visit it."""
    floors: Array = 1 - distance - margin
    return floors


def all_visits(model: Model, record: Record, index: Array, margin: float) -> Array:
    """Which of all the clusters each of the rows `index` visits."""
    axes, centroids = model.load()
    rows = sketch(record["vectors"], axes, 0, index, model.rank)
    floors = visit_floors(record["distance"][index], margin)
    return visits(
        rows, model.rank, centroids.panels, len(centroids), floors, record["cluster"][index]
    )


def _calibrate(
    corpus: Corpus, surveyed: Survey, eps: float, recall: float | None, output: Output
) -> Facts:
    margin, record = None, None
    if recall is not None:
        record = join(surveyed.samples[0].records())
        margin = _margin(corpus.clustering.model, surveyed, record, eps, recall)
    audited = np.sort(surveyed.rows[surveyed.duplicates(AUDIT)])
    facts = _workload(corpus, record, margin, audited, output)
    return {**facts, "census": surveyed.rate == 1, "wider": surveyed.wider}


def _inherit(corpus: Corpus, margin: float | None, output: Output) -> Facts:
    blocks = [b for b in range(corpus.dataset.layout.blocks) if corpus.having(QUERY, b).any()]
    records = corpus.records(QUERY, blocks[:: -(-len(blocks) // _COUNTED_BLOCKS)])
    record = join(take(r, np.flatnonzero(acting(r, QUERY))[: _SLICE_ROWS // 4]) for r in records)
    return {**_workload(corpus, record, margin, np.empty(0, np.int64), output), "census": False}


def _workload(
    corpus: Corpus, record: Record | None, margin: float | None, audited: Array, output: Output
) -> Facts:
    """Estimate the visits and pairs that a margin implies, from a sample of the queries."""
    model, visitors = corpus.clustering.model, corpus.sizes(QUERY).astype(np.float64)
    if record is not None and margin is not None:
        counts, rows = np.zeros(model.clusters), np.arange(len(record["row"]))
        for index in np.split(rows, range(_SLICE_ROWS, len(rows), _SLICE_ROWS)):
            bits = all_visits(model, record, index, margin).view(np.uint8)
            counts += np.unpackbits(bits, axis=1, count=len(counts), bitorder="little").sum(axis=0)
        counts -= np.bincount(record["cluster"], minlength=len(counts))
        visitors += counts * corpus.queries / max(len(rows), 1)
    output.record({"audited": audited, "visitors": visitors})
    return {
        "margin": margin,
        "share": float((visitors * corpus.sizes(KEY)).sum() / float(corpus.keys * corpus.queries)),
        "visits": float(visitors.sum() / corpus.queries),
        "duplicates": len(audited),
    }


def _margin(model: Model, surveyed: Survey, record: Record, eps: float, recall: float) -> float:
    needs = np.sort(surveyed.needs[surveyed.duplicates(CALIBRATION)])
    misses = most_misses(len(needs), recall)
    margin = float(needs[-1 - max(misses, 0)]) if len(needs) else 0.0
    if misses < 0 and surveyed.rate < 1:
        # Too few real duplicates to vouch for any margin: also cover made-up ones.
        needs = _made_up_needs(model, take(record, slice(4 * _SLICE_ROWS)), eps)
        margin = max(margin, float(np.quantile(needs, (1 + recall) / 2)))
    # The search compares in float32.
    return margin + 2 * allowance(model.centroids.shape[1], max(model.rank, 1))


def _made_up_needs(model: Model, record: Record, eps: float) -> Array:
    """The needs of rows whose twin is a full `eps` away, in a direction that the data varies in."""
    axes, centroids = model.load()
    units = unit_rows(record["vectors"])
    aside = np.roll(units, 1, axis=0) - np.roll(units, 2, axis=0)
    aside -= np.einsum("ij,ij->i", aside, units)[:, None] * units
    aside /= np.maximum(np.linalg.norm(aside, axis=1, keepdims=True), 1e-12)
    twins = (max(1 - eps, 1e-3) * units + np.sqrt(eps * (2 - eps)) * aside).astype(np.float32)
    clusters, _ = assign(sketch(twins, axes, 0, rank=model.rank), centroids)
    near = np.einsum("ij,ij->i", units, unit_rows(centroids.vectors, clusters))
    needs: Array = np.maximum(1 - record["distance"] - near, 0)
    return needs
