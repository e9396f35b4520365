import itertools

import pytest

from daskdedup import streams
from daskdedup.streams.views import Turns


@pytest.mark.parametrize(
    ("size", "world", "turn", "start"),
    [(43, 2, 3, 0), (43, 3, 2, 5), (24, 4, 3, 0), (2, 3, 4, 0), (9, 1, 4, 2), (7, 2, 2, 7)],
)
def test_turns_give_each_rank_its_shard_and_then_the_rest_in_order(size, world, turn, start):
    stream, span = streams.arange(size).shuffle(1), world * turn
    rest = list(stream)[start:]
    whole = len(rest) - len(rest) % span
    rounds = [rest[first : first + span] for first in range(0, whole, span)]
    wanted = [row for rows in rounds for rank in range(world) for row in rows[rank::world]]
    wanted += rest[whole:]
    filler = list(itertools.islice(itertools.cycle(stream), -len(rest) % span))
    for fill, more in (False, []), (True, filler):
        assert list(streams.Stream(Turns(stream._node, world, turn, start, fill))) == wanted + more
