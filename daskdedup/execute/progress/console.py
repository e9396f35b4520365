"""Progress on standard error: a live display on a terminal, and plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Iterator

from daskdedup.execute.progress.meter import every
from daskdedup.execute.progress.record import Record
from daskdedup.execute.progress.tracker import Progress

# A stage that is still going says so in a log after this share of its time so far, within limits.
_QUIET_SHARE, _QUIET_SECONDS = 0.1, (10.0, 300.0)


def showing(progress: Progress) -> contextlib.AbstractContextManager[None]:
    """Show the progress for the length of a `with` block, unless it is hidden."""
    if not progress.shown:
        return contextlib.nullcontext()
    if sys.stderr.isatty():
        from daskdedup.execute.progress import terminal  # It imports rich.

        if terminal.can_redraw():
            return terminal.live(progress)
    return _lines(progress)


@contextlib.contextmanager
def _lines(progress: Progress) -> Iterator[None]:
    said, found = time.monotonic(), ""

    def say(record: Record, reminder: bool = False) -> None:
        nonlocal said, found
        progress.say(record.line(counts=reminder or record.found_text != found))
        said, found = time.monotonic(), record.found_text

    def remind() -> None:
        record, (least, most) = progress.record(), _QUIET_SECONDS
        if record.stage is not None and not record.stage.over:
            quiet = min(max(least, _QUIET_SHARE * record.stage.seconds), most)
            if time.monotonic() - said > quiet:
                say(record, reminder=True)

    progress.on_stage = say
    with every(1.0, remind):
        yield
