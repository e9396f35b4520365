"""Scoring a sample against all the rows, for vectors of any kind."""

from functools import partial, reduce

import numpy as np

from daskdedup.dedup.clustering.priority import KEY, QUERY, Corpus, acting, bit_rows
from daskdedup.dedup.clustering.sample import Sample
from daskdedup.dedup.recall.survey import block_matches
from daskdedup.execute.stage import Runner
from daskdedup.kernels.arrays import Array
from daskdedup.kernels.bits import cosines, most_differing, nearest
from daskdedup.store.chunks import Record, join
from daskdedup.store.units import Output, read_record


def best_scores(
    runner: Runner, name: str, corpus: Corpus, sample: Sample, eps: float, width: int = 0
) -> Array:
    """Each sampled row's score, or 0 if it is no duplicate at `eps`. `width` is the sketches'."""
    stage = runner.stage(name, corpus.key, sample.digest, repr(sample.only), eps, scratch=True)
    work, spans = partial(_score_bits, corpus, sample, eps), corpus.dataset.layout.spans()
    if corpus.bits is None:
        work = partial(_score, corpus, sample, eps, width, runner.cluster.device)
    stage.run([partial(work, span) for span in spans])
    scores = (read_record(stage.folder, unit)["scores"] for unit in range(len(spans)))
    return reduce(np.maximum, scores)


def _score(
    corpus: Corpus, sample: Sample, eps: float, width: int, device: str, span: range, output: Output
) -> None:
    scores = np.zeros(sum(len(record["row"]) for record in sample.records()), np.float32)
    for found, _ in block_matches(corpus, sample, eps, width, device, span):
        scores[found.queries] = np.maximum(scores[found.queries], found.scores)
    output.record({"scores": scores})


def _score_bits(corpus: Corpus, sample: Sample, eps: float, span: range, output: Output) -> None:
    def playing(record: Record, role: Array) -> Record:
        return {"bits": record["bits"], "order": record["order"], "role": role}

    record, width = join(sample.records()), corpus.dataset.width
    queries = playing(record, np.full(len(record["row"]), QUERY, np.uint8))
    scores = np.zeros(len(record["row"]), np.float32)
    for rows in corpus.records(KEY, span):
        both = join([queries, playing(rows, acting(rows, KEY) * np.uint8(KEY))])
        found = nearest(bit_rows(both, corpus.label_words), most_differing(eps, width))
        scores[found.queries] = np.maximum(scores[found.queries], cosines(found.differing, width))
    output.record({"scores": scores})
