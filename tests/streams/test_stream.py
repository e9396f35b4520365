import itertools
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from daskdedup import streams
from daskdedup.errors import InputError

bound = st.none() | st.integers(-30, 30)
verb = st.one_of(
    st.tuples(st.just("slice"), bound, bound, st.sampled_from([None, 1, 2, 5, -1, -3])),
    st.tuples(st.just("repeat"), st.integers(0, 3)),
    st.tuples(st.just("offset"), st.integers(0, 9)),
    st.tuples(
        st.just("shard"),
        st.integers(0, 7),
        st.integers(1, 8),
        st.sampled_from(["pad", "drop", "uneven"]),
    ),
)


def apply(stream, rows, name, *args):
    """The verb on a stream, and its plain twin on a list."""
    if name == "slice":
        return stream[slice(*args)], rows[slice(*args)]
    if name == "repeat":
        return stream.repeat(*args), rows * args[0]
    if name == "offset":
        return stream.offset(*args), [row + args[0] for row in rows]
    rank, world, remainder = args
    left = len(rows) % world
    total = len(rows) + {"pad": -left % world, "drop": -left, "uneven": 0}[remainder]
    whole = list(itertools.islice(itertools.cycle(rows), total))
    return stream.shard(rank % world, world, remainder), whole[rank % world :: world]


@settings(deadline=None)
@given(st.lists(st.integers(0, 99), max_size=25), st.lists(verb, max_size=4))
def test_any_chain_of_verbs_matches_plain_lists(rows, verbs):
    stream = streams.of(rows)
    for step in verbs:
        stream, rows = apply(stream, rows, *step)
    assert len(stream) == len(rows)
    assert list(stream) == stream.to_numpy().tolist() == rows
    assert [stream[i] for i in range(-len(rows), len(rows))] == rows * 2


EVERY_KIND = [
    streams.arange(1000).shuffle(1).repeat(2),
    streams.of([5, 1, 9]).shuffle(2).repeat(700),
    *(
        streams.weighted(np.arange(900), 700, method=method).repeat(3)
        for method in ("independent", "even", "distinct")
    ),
    *(
        streams.mix(
            [streams.arange(7).shuffle(0), streams.arange(500).shuffle(0).offset(7)],
            [1, 2.5],
            size=333,
            method=method,
        ).repeat(4)
        for method in ("even", "independent", "round_robin")
    ),
]


@pytest.mark.parametrize("stream", EVERY_KIND, ids=range(len(EVERY_KIND)))
def test_random_access_pickles_and_iteration_agree(stream):
    rows = stream.to_numpy()
    positions = np.random.default_rng(0).integers(len(rows), size=(5, 40))
    assert (stream[positions] == rows[positions]).all()
    assert [stream[i] for i in positions[0]] == rows[positions[0]].tolist()
    assert list(pickle.loads(pickle.dumps(stream))) == rows.tolist()
    assert {type(row) for row in stream} == {type(stream[0])} == {int}
    assert stream[[]].shape == (0,)


def test_every_difference_in_making_changes_the_fingerprint():
    base = streams.arange(10)
    changed = [base, streams.arange(11), streams.of([1]), streams.of([2]), *EVERY_KIND]
    changed += [base.shuffle(0), base.shuffle(1), base[1:], base[:9], base.offset(1)]
    changed += [base.epoch(1), base.batch(3), base.batch(3, drop_last=True), base.repeat()]
    changed += [base.shard(0, 3), base.shard(1, 3), base.shard(1, 3, "drop")]
    assert len(set(changed)) == len(changed)
    assert base.shuffle(3) == streams.arange(10).shuffle(3)


def test_repr_is_the_expression_that_makes_the_stream():
    parts = [streams.arange(9).shuffle(1)[::-2], streams.of([4, 2]).offset(9).repeat(2)]
    stream = streams.mix(parts, [3, 1], size=None).epoch(2)[3:50:2].batch(4).shard(1, 2)
    assert eval(repr(stream), vars(streams).copy()) == stream


def test_a_stream_keeps_its_rows_when_the_input_or_an_output_changes():
    rows = np.array([3, 1, 2])
    stream = streams.of(rows)
    rows[:] = 0
    stream.to_numpy()[:] = 0
    assert list(stream) == [3, 1, 2]
    with pytest.raises(AttributeError):
        stream.size = 1


@pytest.mark.parametrize("make", [list, tuple, np.uint8, torch.tensor, zarr.array])
def test_rows_come_from_any_kind_of_array(make):
    assert streams.of(make(np.array([3, 1, 2]))) == streams.of([3, 1, 2])


def test_a_pinned_epoch_makes_a_split_that_holds_in_every_epoch():
    order = streams.arange(100).shuffle(0)
    train = order.epoch(0)[:80].shuffle(1)
    assert set(train.epoch(5)) == set(train) == set(order[:80])
    assert list(train.epoch(5)) != list(train)
    assert list(order.epoch(1).epoch(2)) == list(order.epoch(2))


def test_batches_move_whole_and_the_short_one_stays_short():
    batches = streams.arange(7).batch(3)
    assert list(batches.offset(10)) == [[10, 11, 12], [13, 14, 15], [16]]
    assert sorted(batches.shuffle(0)) == list(batches)
    assert list(batches.shard(0, 2)) == [[0, 1, 2], [6]]
    assert batches[-1] == [6]
    assert batches.shard(1, 2).is_padding().tolist() == [[False] * 3, [True] * 3]
    assert streams.arange(7).batch(3, drop_last=True).to_numpy().shape == (2, 3)
    shuffled = streams.arange(7).shuffle(0)
    assert list(itertools.chain(*shuffled.batch(3).repeat(4))) == list(shuffled.repeat(4))


@pytest.mark.parametrize(("size", "world"), [(10, 4), (3, 8), (8, 4), (0, 2)])
def test_leaving_out_padding_counts_each_row_once(size, world):
    shards = [streams.arange(size).shuffle(0).shard(rank, world) for rank in range(world)]
    real = np.concatenate([shard.to_numpy()[~shard.is_padding()] for shard in shards])
    assert sorted(real) == list(range(size))


def test_an_endless_stream_has_no_len_but_slices_shards_and_batches():
    endless = streams.arange(3).repeat()
    with pytest.raises(TypeError, match="endless"):
        len(endless)
    assert list(endless[10**15 : 10**15 + 3]) == [1, 2, 0]
    assert list(itertools.islice(endless[1:].shard(1, 2).batch(2), 2)) == [[2, 1], [0, 2]]
    assert endless


@pytest.mark.parametrize("position", [5, -6, 10**30, [0, 5]])
def test_a_position_outside_is_an_index_error(position):
    with pytest.raises(IndexError, match=r"outside arange\(5\)"):
        streams.arange(5)[position]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: streams.arange(-1), "n is -1"),
        (lambda: streams.arange(2.5), "n is 2.5"),
        (lambda: streams.of([0, -4]), r"rows\[1\] is -4"),
        (lambda: streams.of([0.5]), "float64"),
        (lambda: streams.of([True]), "flatnonzero"),
        (lambda: streams.of([[1]]), r"shape \(1, 1\)"),
        (lambda: streams.of(5), "of type int"),
        (lambda: streams.arange(5).shard(2, 2), "rank is 2.*0 to 1"),
        (lambda: streams.arange(5).shard(0, 2, "wrap"), "'wrap'.*'uneven'"),
        (lambda: streams.arange(5).shuffle(None), "seed is None"),
        (lambda: streams.arange(5).batch(0), "batch size is 0"),
        (lambda: streams.arange(5).batch(2).batch(2), "batched already"),
        (lambda: streams.arange(5).batch(2).to_numpy(), "drop_last"),
        (lambda: streams.arange(5).repeat().shuffle(0), "endless"),
        (lambda: streams.arange(5).repeat().to_numpy(), "endless"),
        (lambda: streams.arange(5).repeat()[-2:], "no end"),
        (lambda: streams.arange(0).repeat(), "empty"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_streams_import_no_torch_dask_or_zarr():
    code = "import sys, daskdedup.streams; print({'torch', 'dask', 'zarr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("rows", [range(3, 10**12, 7), range(10**12, 4, -9), range(5, 6, 10**30)])
def test_a_range_is_not_written_out(rows):
    stream = streams.of(rows)
    assert (len(stream), list(stream[:3]), stream[-1]) == (len(rows), list(rows[:3]), rows[-1])


def test_a_pickle_is_no_larger_once_the_stream_has_been_read():
    stream = streams.mix([streams.weighted([1, 2], 10**5), streams.arange(2)], [99, 1], 10**5)
    before = pickle.dumps(stream)
    rows = stream.to_numpy()
    assert len(pickle.dumps(stream)) == len(before)
    assert (pickle.loads(before).to_numpy() == rows).all()
