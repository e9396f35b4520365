"""One attempt at a piece of work: hold its folder, start its cluster, and give it a runner."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import msgspec

from daskdedup.execute import compiling
from daskdedup.execute.clusters.choice import Launch
from daskdedup.execute.progress import Progress, channel, console
from daskdedup.execute.stage import Runner
from daskdedup.store.folder import Folder, writing
from daskdedup.store.lease import Lease

#: Prepares a folder that has just been leased, and gives the place for the stages. The lease
#: still holds when its block ends, and the cluster has stopped by then.
Claim = Callable[[Folder], contextlib.AbstractContextManager[Folder]]


@contextlib.contextmanager
def attempt(
    launch: Launch,
    root: Folder,
    claim: Claim,
    inputs: Sequence[str],
    progress: Progress,
    name: str | None = None,
    search: str | None = None,
) -> Iterator[tuple[Runner, Lease]]:
    """Set up a run, an embedding or an export in `root`.

    The workers must be able to read `inputs`. Errors call the place `name`, if that is given.
    `search` is the search of dense vectors that will come, whose kernels can be compiled ahead.
    """
    progress.place = name or root.path
    with contextlib.ExitStack() as stack:
        with writing(progress.place):
            lease = Lease(root, progress.say, lambda: msgspec.to_builtins(progress.record()))
            stack.enter_context(lease)
        work = stack.enter_context(claim(root))
        notice = compiling.notice(progress)
        if launch.local:
            stack.enter_context(compiling.ahead(search, notice))
        cluster = stack.enter_context(launch.start(work, inputs))
        stack.enter_context(compiling.heard(cluster.client, notice))
        stack.enter_context(channel.heard(cluster.client, progress))
        stack.enter_context(console.showing(progress))

        def watch() -> None:
            cluster.watch()
            lease.check()

        yield Runner(work, replace(cluster, watch=watch), progress), lease
