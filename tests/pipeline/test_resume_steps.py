"""Sizes, the greedy rule, references, pruning and extending, stopped in each of their stages."""

import itertools

import numpy as np
import pytest

import daskdedup
from tests.cases import assert_same, decisions, embeddings, write_parquet
from tests.pipeline.crashing import before_each_mark, stage_of

STAGES = {
    "size": ["against-search", "against", "size-trial", "cut", "trim", "prune-limits", "prune"],
    "extend": ["unseen", "model", "append", "roles", "round", "settle", "greedy", "append-ids"],
}


@pytest.mark.system
@pytest.mark.parametrize("kind", STAGES)
def test_a_stopped_run_resumes_with_other_memory_to_the_same_result(run, tmp_path, tune, kind):
    vectors, ids = embeddings(3600, 6), np.arange(3600)
    old, new = (
        daskdedup.read(write_parquet(tmp_path / f"{n}.parquet", vectors[rows], id=ids[rows]))
        for n, rows in enumerate([slice(2400), slice(2000, None)])
    )
    if kind == "size":
        pipeline = old.against(vectors[2400:], 0.01).dedup(fraction=0.5).prune(0.7, "even")
    else:
        pipeline = new.extend(run(old.dedup(0.03, rule="greedy")))
    expected, worked, stop = decisions(run(pipeline)), [], None

    def action(output):
        if stage_of(output) == stop:
            raise daskdedup.DaskdedupError("stopped")
        worked.append((output.folder.path, output.unit))

    before_each_mark(action, tune)
    for stop, capacity in zip(STAGES[kind], itertools.cycle([1100, 10**6])):  # noqa: B007
        tune(capacity=lambda *_, most=capacity: most)
        with pytest.raises(daskdedup.DaskdedupError, match="stopped"):
            run(pipeline, tmp_path / "run")
    stop = None
    assert_same(decisions(run(pipeline, tmp_path / "run")), expected)
    lasting = [unit for unit in worked if "pack-" not in unit[0]]
    assert len(lasting) == len(set(lasting))
    worked.clear()
    run(pipeline, tmp_path / "run")
    assert worked == []
