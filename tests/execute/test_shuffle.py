from functools import partial

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from daskdedup.execute.shuffle import Shuffled, split, table_pieces


@given(st.lists(st.integers(-1, 4)))
def test_split_gives_each_piece_its_positions_in_order(targets):
    found = [index.tolist() for index in split(np.array(targets, np.int64), 5)]
    assert found == [[at for at, own in enumerate(targets) if own == piece] for piece in range(5)]


def send(rows, output):
    output.pieces(table_pieces(pa.table({"row": rows}), rows % 3, 4))
    return {}


def test_a_receiver_gets_its_rows_from_each_sender_in_turn(runner):
    works = [partial(send, rows) for rows in np.split(np.arange(20), [7, 7])]
    shuffled = Shuffled.of(runner.stage("send").run(works), 4)
    received = [shuffled.table(piece)["row"].to_pylist() for piece in range(4)]
    assert received == [list(range(piece, 20, 3)) for piece in range(3)] + [[]]
    assert shuffled.table(1, [2])["row"].to_pylist() == [7, 10, 13, 16, 19]
