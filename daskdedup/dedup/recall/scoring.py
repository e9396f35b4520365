"""Scoring a sample against all the rows, for vectors of any kind."""

from functools import lru_cache, partial, reduce

import numpy as np
from threadpoolctl import threadpool_limits

from daskdedup.dedup.clustering.fit import Model
from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus, acting, bit_rows
from daskdedup.dedup.clustering.sample import Picked, Sample
from daskdedup.dedup.recall.wider import widest
from daskdedup.execute.stage import Facts, Runner
from daskdedup.kernels.arrays import Array, threshold
from daskdedup.kernels.backend import backend
from daskdedup.kernels.bits import cosines, most_differing, nearest
from daskdedup.kernels.hashing import hashes
from daskdedup.kernels.pairs import Places, arrange, home_pairs, place
from daskdedup.kernels.products import pack, project, unit_rows
from daskdedup.kernels.search import match
from daskdedup.kernels.sketch import Sketched, pass_rates, sketch
from daskdedup.store.chunks import Record, join
from daskdedup.store.units import Output, read_record

# For so few rows that tuning the sketches would cost more than it saves.
_SKETCH_WIDTH = 63
# A row is in a crowd if it is within eps of so many of so many rows of a sample: about 3%.
_CROWD, _PIVOTS = 16, 512


def tune(runner: Runner, model: Model, eps: float) -> dict[int, float]:
    """For each sketch width, the share of pairs that pass the bound."""
    done = runner.stage("tune", model.digest, eps).run([partial(_count, model, eps)])
    return dict(done.facts[0]["rates"])


def _count(model: Model, eps: float, output: Output) -> Facts:
    with threadpool_limits(1):
        rates = pass_rates(read_record(model.start)["vectors"], model.axes.read(), eps)
    return {"rates": list(rates.items())}


def crowded(sample: Record, eps: float, label_words: int = 0) -> Array:
    """Which of a sample's rows lie in a crowd of rows that share their label."""
    vectors, rows = sample["vectors"], np.arange(len(sample["row"]))
    pivots = np.argsort(hashes(rows, 0, "pivots"))[:_PIVOTS]
    products = np.empty((len(vectors), len(pivots)), np.float32)
    project(vectors, rows, pack(unit_rows(vectors, pivots)), products)
    close = products > threshold(eps)
    for word in sample["order"].T[:label_words]:
        close &= word[:, None] == word[pivots]
    many: Array = np.count_nonzero(close, axis=1) > _CROWD
    return many


def best_scores(
    runner: Runner,
    name: str,
    corpus: Corpus,
    sample: Sample,
    eps: float,
    width: int = 0,
    wide: Picked | None = None,
    crowds: bool = True,
) -> Array:
    """Each sampled row's score, or 0 if it is no duplicate at `eps`. `width` is the sketches'.

    The rows that `wide` picks are scored up to the preview's widest eps. Without `crowds`, dense
    rows that lie in one get 0: their best match would take long to tell.
    """
    stage = runner.stage(name, corpus.key, sample.digest, eps, repr(wide), scratch=True)
    work, spans = partial(_score_bits, corpus, sample, eps, wide), corpus.dataset.layout.spans()
    if corpus.bits is None:
        work = partial(_score, corpus, sample, eps, wide, width, crowds, runner.cluster.device)
    stage.run([partial(work, span) for span in spans], rows=corpus.dataset.layout.rows)
    scores = (read_record(stage.folder, unit)["scores"] for unit in range(len(spans)))
    return reduce(np.maximum, scores)


def all_scores(corpus: Corpus, eps: float, device: str) -> Array:
    """The scores of the duplicates in a corpus that is small enough to hold."""
    record, width = (
        join(map(corpus.read, range(corpus.dataset.layout.blocks))),
        corpus.dataset.width,
    )
    if corpus.bits is not None:
        found = nearest(bit_rows(record, corpus.label_words), most_differing(eps, width))
        return cosines(found.differing, width)
    axes, living = corpus.clustering.model.load()[0], np.flatnonzero(acting(record, KEY))
    rows = sketch(record["vectors"], axes, min(len(axes), _SKETCH_WIDTH), living)
    keys = arrange(rows, order := record["order"][living], label_words=corpus.label_words)
    return match(keys, rows, [home_pairs(keys, place(keys, order))], eps, backend(device)).scores


@lru_cache(maxsize=1)
def _queries(
    sample: Sample, model: Model, eps: float, width: int, crowds: bool, label_words: int
) -> tuple[Record, Sketched, Array]:
    """The sample, its sketches, and which of its rows are to be scored."""
    record = join(sample.records())
    scored = np.ones(len(record["row"]), bool) if crowds else ~crowded(record, eps, label_words)
    return record, sketch(record["vectors"], model.load()[0], width), scored


def _score(
    corpus: Corpus,
    sample: Sample,
    eps: float,
    wide: Picked | None,
    width: int,
    crowds: bool,
    device: str,
    span: range,
    output: Output,
) -> None:
    model, scores = corpus.clustering.model, np.zeros(sum(sample.sizes), np.float32)
    record, queries, scored = _queries(sample, model, eps, width, crowds, corpus.label_words)
    picked = wide(record["row"]) if wide else np.zeros(len(queries), bool)
    for rows in corpus.records(KEY, span):
        living = np.flatnonzero(acting(rows, KEY))
        sketches = sketch(rows["vectors"], model.load()[0], width, living)
        keys = arrange(sketches, rows["order"][living], label_words=corpus.label_words)
        places = place(keys, record["order"])
        for own, chosen in ((eps, scored & ~picked), (widest(eps), scored & picked)):
            if chosen.any():
                pairs = home_pairs(keys, Places(*(a[chosen[places.queries]] for a in places)))
                found = match(keys, queries, [pairs], own, backend(device))
                scores[found.queries] = np.maximum(scores[found.queries], found.scores)
    output.record({"scores": scores})


def _score_bits(
    corpus: Corpus, sample: Sample, eps: float, wide: Picked | None, span: range, output: Output
) -> None:
    def playing(record: Record, role: Array) -> Record:
        return {"bits": record["bits"], "order": record["order"], "role": role}

    record, width = join(sample.records()), corpus.dataset.width
    queries = playing(record, np.full(len(record["row"]), QUERY, np.uint8))
    scores = np.zeros(len(record["row"]), np.float32)
    limits = np.full(len(scores) + corpus.dataset.layout.block, most_differing(eps, width))
    if wide:
        limits[np.flatnonzero(wide(record["row"]))] = most_differing(widest(eps), width)
    for rows in corpus.records(KEY, span):
        both = join([queries, playing(rows, acting(rows, KEY) * np.uint8(KEY))])
        found = nearest(bit_rows(both, corpus.label_words), limits[: len(both["role"])])
        scores[found.queries] = np.maximum(scores[found.queries], cosines(found.differing, width))
    output.record({"scores": scores})
