"""Scoring a sample against all the rows, for vectors of any kind."""

from functools import partial, reduce

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus, acting, bit_rows
from daskdedup.dedup.clustering.sample import Picked, Sample
from daskdedup.dedup.recall.survey import block_matches
from daskdedup.dedup.recall.wider import widest
from daskdedup.execute.stage import Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.backend import backend
from daskdedup.kernels.bits import cosines, most_differing, nearest
from daskdedup.kernels.pairs import arrange, home_pairs, place
from daskdedup.kernels.search import match
from daskdedup.kernels.sketch import sketch
from daskdedup.store.chunks import Record, join
from daskdedup.store.units import Output, read_record

# For so few rows that tuning the sketches would cost more than it saves.
_SKETCH_WIDTH = 63


def best_scores(
    runner: Runner,
    name: str,
    corpus: Corpus,
    sample: Sample,
    eps: float,
    width: int = 0,
    wide: Picked | None = None,
) -> Array:
    """Each sampled row's score, or 0 if it is no duplicate at `eps`. `width` is the sketches'.

    The rows that `wide` picks are scored up to the preview's widest eps.
    """
    stage = runner.stage(name, corpus.key, sample.digest, eps, repr(wide), scratch=True)
    work, spans = partial(_score_bits, corpus, sample, eps, wide), corpus.dataset.layout.spans()
    if corpus.bits is None:
        work = partial(_score, corpus, sample, eps, wide, width, runner.cluster.device)
    stage.run([partial(work, span) for span in spans])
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


def _score(
    corpus: Corpus,
    sample: Sample,
    eps: float,
    wide: Picked | None,
    width: int,
    device: str,
    span: range,
    output: Output,
) -> None:
    scores = np.zeros(sum(sample.sizes), np.float32)
    for found, _ in block_matches(corpus, sample, eps, width, device, span, wide):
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
