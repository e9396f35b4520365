"""The sampler over a stream. Sharding, epochs and resume are written here for all samplers."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import torch.distributed as dist
from numpy.typing import ArrayLike, NDArray
from torch.utils.data import DistributedSampler

from daskdedup.arguments import require_choice
from daskdedup.errors import InputError, warn
from daskdedup.streams import Stream
from daskdedup.streams.checks import refuse_selection, seed_number, whole
from daskdedup.streams.nodes import REMAINDERS, Node
from daskdedup.streams.views import Shard, Turns
from daskdedup.training.callers import accelerate, lightning, transformers
from daskdedup.training.checkpoint import Checkpoint, read_checkpoint
from daskdedup.training.progress import Progress


# Lightning shards any other kind of sampler again. The parent's __init__ needs a process group and
# is never called; its attributes are properties here.
class StreamSampler(DistributedSampler[Any]):
    """Rank r of w reads positions r, r + w, r + 2w and so on of a stream, epoch by epoch.

    Left out, `num_replicas` and `rank` come from the process group at each `iter()` or `len()`, or
    are those of one process where there is none. A `seed` other than 0 re-keys every random choice
    in the stream. `remainder` is as in `Stream.shard`. Over a batched stream this is a batch
    sampler, which deals whole batches.

    >>> from daskdedup import streams
    >>> list(StreamSampler(streams.arange(7), num_replicas=2, rank=1))
    [1, 3, 5, 0]
    """

    _depends_on_ranks = False
    _passes: int | None = None  # the latest count of passes that Accelerate or Fabric gave

    def __init__(
        self,
        stream: Stream,
        *,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
        remainder: str = "pad",
    ) -> None:
        refuse_selection("stream", stream)
        if not isinstance(stream, Stream):
            raise InputError(
                f"stream is a {type(stream).__name__}: give a stream, such as "
                "streams.arange(len(dataset)).shuffle(seed=0) or streams.of(rows)"
            )
        self.seed = seed_number(seed)
        self.remainder = require_choice("remainder", remainder, REMAINDERS, quoted=True)
        self.drop_last = remainder == "drop"
        self._source = stream._node.reseeded(self.seed) if self.seed else stream._node
        self._world = None if num_replicas is None else whole("num_replicas", num_replicas, 1)
        self._rank = None if rank is None else whole("rank", rank)
        if self._world is not None and self._rank is not None:
            self._placement()
        self._epoch = 0
        self._asked = False  # set_epoch has been called since the last pass began
        self._overruled = 0  # the epoch asked for before a checkpoint was loaded
        self._resume: Checkpoint | None = None  # loaded, and no pass has begun from it
        self._latest: Progress | None = None

    @property
    def stream(self) -> Stream:
        """The global stream, which the ranks read between them."""
        return Stream(self._node_for(self.num_replicas))

    @property
    def num_replicas(self) -> int:  # type: ignore[override]
        """The number of ranks: as given, else that of the process group now, else 1."""
        return self._placement()[1]

    @property
    def rank(self) -> int:  # type: ignore[override]
        """This process's rank: as given, else that in the process group now, else 0."""
        return self._placement()[0]

    @property
    def num_samples(self) -> int | None:  # type: ignore[override]
        """Items an epoch over all ranks, before padding; None if endless."""
        return self._source.size

    @property
    def total_size(self) -> int | None:  # type: ignore[override]
        """Items that the ranks yield between them in a whole epoch; None if endless."""
        size, world = self.num_samples, self.num_replicas
        if size is None or self.remainder == "uneven":
            return size
        return size + -size % world if self.remainder == "pad" else size - size % world

    @property
    def epoch(self) -> int:
        """The epoch last set or loaded."""
        return self._epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        self.set_epoch(epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch of the next pass. A loaded checkpoint of that epoch still applies.

        An endless sampler never finishes an epoch, so its checkpoint applies whatever is set.
        """
        if accelerate.is_counting() or lightning.is_counting():
            self._count_pass(epoch)
        else:
            self._choose(whole("epoch", epoch))

    def __iter__(self) -> Iterator[Any]:
        self._find_epoch()
        transformers.check_resume(self)
        if lightning.is_dividing() and self.num_replicas > 1:
            warn(
                "Lightning divides this rank's rows among the ranks again, so most are never "
                "read: give it use_distributed_sampler=False"
            )
        self._latest = self._pass_for_caller()
        return _Reader.over(self, self._latest)

    def __len__(self) -> int:
        """What the next pass yields on this rank: after `load_state_dict`, the epoch's rest."""
        if self._resume and self._resume.position:
            transformers.check_loaded(self)
        return len(Stream(self._pass_for_caller().yielded))

    def __bool__(self) -> bool:
        return self.num_samples is None or len(self) > 0

    def is_padding(self, positions: ArrayLike | None = None) -> NDArray[np.bool_]:
        """True for the items of this rank's pass (by default, all of them) that are padding.

        The pass is the latest one, or the next after `set_epoch` or `load_state_dict`.
        """
        progress = self._latest or self._next_pass()
        return Stream(progress.shard).epoch(progress.origin.epoch).is_padding(positions)

    def state_dict(self, *, consumed: int | None = None) -> dict[str, Any]:
        """The place reached, as JSON values. Ranks in step give the same, so save that of rank 0.

        A plain DataLoader with workers reads ahead of the trainer: give `consumed`, the number of
        items of this pass that this rank has trained on, or use `EpochLoader`.
        """
        progress = self._latest or self._next_pass()
        if consumed is None:
            if not self._chosen and accelerate.is_ahead(self):
                warn(
                    "a prepared loader reads ahead, so this checkpoint skips rows: "
                    "save sampler.state_dict(consumed=steps * batch_size)",
                    stacklevel=2,
                )
            return progress.checkpoint().to_dict()
        return progress.after(whole("consumed", consumed)).to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a checkpoint. Refuses the checkpoint of another stream."""
        resume = self._read(state)
        self._overruled = self._epoch if self._asked else 0
        self._epoch, self._asked, self._resume, self._latest = resume.epoch, False, resume, None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._source.describe()}, remainder={self.remainder!r})"

    if not TYPE_CHECKING:  # or any misspelt attribute would pass

        def __getattr__(self, name):
            # Lightning and Accelerate set a batch sampler's epoch through its `sampler`.
            if name == "sampler" and self._source.width:
                return self
            return object.__getattribute__(self, name)

        def _class(self):
            accelerate.check_kept(self)
            return type(self)

        # Before Accelerate drops a sampler, it only calls `isinstance`, which reads this.
        __class__ = property(_class, vars(object)["__class__"].__set__)

    def _choose(self, epoch: int) -> None:
        if epoch != self._epoch and self.num_samples is not None:
            self._resume = self._latest = None
        self._epoch, self._asked = epoch, True

    @property
    def _chosen(self) -> bool:
        """Whether `set_epoch` or a checkpoint has settled the next pass."""
        return self._asked or self._resume is not None

    def _count_pass(self, passes: int) -> None:
        """Go on by as many epochs as a trainer's count has, which starts at 0 in each process."""
        more, self._passes = passes - (self._passes or 0), passes
        if not self._chosen:
            if self._latest and self._latest.origin.position == self.num_samples:
                more = max(more, 1)  # Accelerate does not count a pass with no rows
            self._choose(max(self._epoch + more, 0))

    def _find_epoch(self) -> None:
        """Take the epoch from a trainer whose `set_epoch` has not come."""
        for epoch in transformers.epoch(self), lightning.epoch():
            if epoch is not None and not self._chosen:
                self._choose(epoch)
        if (passes := accelerate.passes(self)) is not None:
            self._count_pass(passes)

    def _pass_for_caller(self) -> Progress:
        """The next pass, with the items of all ranks if Accelerate will divide them."""
        if (division := accelerate.division(self)) is None:
            return self._next_pass()
        if self._world is None and self.num_replicas != division.world:
            self._world, self._rank = division.world, division.rank
        progress = self._next_pass()
        shard = progress.shard
        if shard.world in (1, division.world):
            # Accelerate would fill the last step from the rows that a resumed pass begins with.
            turn = division.turn * division.world // shard.world
            turns = Turns(shard.source, shard.world, turn, shard.start, division.fills)
            return replace(progress, turns=turns)
        if division.world > 1:
            warn(
                f"num_replicas is {shard.world}, and Accelerate divides each share again "
                f"among {division.world} ranks: leave out num_replicas and rank"
            )
        return progress

    def _node_for(self, world: int) -> Node:
        """The global stream for so many ranks."""
        return self._source

    def _placement(self) -> tuple[int, int]:
        grouped = dist.is_available() and dist.is_initialized()
        world = self._world or (dist.get_world_size() if grouped else 1)
        rank = self._rank
        if rank is None:
            rank = dist.get_rank() if grouped and world > 1 else 0
        if rank >= world:
            raise InputError(
                f"rank is {rank} and num_replicas is {world}: give a rank from 0 to {world - 1}, "
                "or a larger num_replicas"
            )
        return rank, world

    def _read(self, state: Mapping[str, Any]) -> Checkpoint:
        start = self._start(0)
        return read_checkpoint(state, start.stream, self.num_samples, start.ranks)

    def _start(self, epoch: int) -> Checkpoint:
        world = self.num_replicas
        ranks = world if self._depends_on_ranks else None
        return Checkpoint(self._node_for(world).fingerprint, epoch, 0, ranks)

    def _next_pass(self) -> Progress:
        # Read again, since the number of ranks may have changed since the checkpoint was loaded.
        resume = self._resume and self._read(self._resume.to_dict())
        return self._pass_from(resume or self._start(self._epoch))

    def _pass_from(self, origin: Checkpoint) -> Progress:
        rank, world = self._placement()
        shard = Shard(self._node_for(world), rank, world, self.remainder, origin.position)
        return Progress(origin, shard)

    def _begin(self, progress: Progress) -> Iterator[Iterator[Any]]:
        # Loaders make iterators that they never read, so only reading uses up a checkpoint.
        if self._latest is progress:
            self._resume, self._asked, self._overruled = None, False, 0
        yield from progress.windows()

    def _restore(self, state: Mapping[str, Any]) -> Progress:
        """The pass of an iterator that torchdata restores.

        It restores the sampler only inside `iter(loader)`, after the trainer's `set_epoch`. A later
        epoch set that way is for the pass after the saved one, and must not be lost.
        """
        origin = self._read(state)
        self._epoch, self._resume = max(origin.epoch, self._overruled), None
        if self._epoch > origin.epoch and origin.position == self.num_samples:
            origin = replace(origin, epoch=self._epoch, position=0)
        self._latest = self._pass_from(origin)
        return self._latest


class _Reader(itertools.chain[Any]):
    """An iterator with a checkpoint of its own. `chain` supplies `__next__`, at the speed of C."""

    _sampler: StreamSampler
    _progress: list[Progress]  # one entry, shared with a generator that has not started

    @classmethod
    def over(cls, sampler: StreamSampler, progress: Progress) -> Self:
        shared = [progress]

        def windows() -> Iterator[Iterator[Any]]:
            yield from sampler._begin(shared[0])

        reader = cast(Self, cls.from_iterable(windows()))
        reader._sampler, reader._progress = sampler, shared
        return reader

    def state_dict(self) -> dict[str, Any]:
        return self._progress[0].checkpoint().to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        if self._progress[0].checkpoint() != self._progress[0].origin:
            raise InputError("this iterator has been read from: load the checkpoint into a new one")
        self._progress[0] = self._sampler._restore(state)
