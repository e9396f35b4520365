"""Index streams: pure functions from (epoch, position) to a row number.

>>> web = arange(1000).shuffle(seed=0)
>>> books = arange(50).shuffle(seed=1).offset(1000)
>>> both = mix([web, books], weights=[3, 1], size=400)
>>> int((both.to_numpy() >= 1000).sum()), len(both.epoch(7).shard(rank=0, world=8))
(100, 50)
"""

from daskdedup.streams.draws import weighted
from daskdedup.streams.mixing import mix
from daskdedup.streams.stream import Stream, arange, of
from daskdedup.streams.weights import class_weights

__all__ = ["Stream", "arange", "class_weights", "mix", "of", "weighted"]
