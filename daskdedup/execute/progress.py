"""Progress on standard error: bars on a terminal, plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from daskdedup.errors import say, warn

# A stage that is still going says so this often in a log.
_LINE_SECONDS = 10.0

#: Told how many more units are done.
Advance = Callable[[int], None]


@dataclass(frozen=True)
class Progress:
    """Where a run's messages go."""

    shown: bool = True

    def say(self, message: str) -> None:
        if self.shown:
            say(message)

    def warn(self, message: str) -> None:
        """Warn the user, also where progress is hidden."""
        warn(message, line=self.shown, stacklevel=2)

    def stage(self, name: str, units: int) -> contextlib.AbstractContextManager[Advance]:
        """Show one stage for the length of a `with` block."""
        return _bar(name, units) if self.shown and sys.stderr.isatty() else self._lines(name, units)

    @contextlib.contextmanager
    def _lines(self, name: str, units: int) -> Iterator[Advance]:
        start = last = time.monotonic()
        done = 0

        def line() -> None:
            self.say(f"{name}: {done:,} of {units:,} units, {time.monotonic() - start:.1f} s")

        def advance(count: int) -> None:
            nonlocal done, last
            done += count
            if time.monotonic() - last > _LINE_SECONDS and done < units:
                last = time.monotonic()
                line()

        yield advance
        line()


@contextlib.contextmanager
def _bar(name: str, units: int) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn(f"{name:<12}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(name, total=units)
        yield lambda count: bar.advance(task, count)
