"""The live display: a line for each step, and under the running one its stage."""

import contextlib
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from daskdedup.execute.progress.record import Record, StageRecord, duration, queue_text
from daskdedup.execute.progress.tracker import Progress

_STYLES = {"done": "", "running": "bold", "waiting": "dim"}
_BAR_COLUMNS = 30


def can_redraw() -> bool:
    return Console(stderr=True).is_interactive


@contextlib.contextmanager
def live(progress: Progress) -> Iterator[None]:
    """Other messages appear above it. In the end the steps stay, and the stage of a failure."""
    finished = False
    display = Live(
        console=Console(stderr=True, soft_wrap=True),
        get_renderable=lambda: _picture(progress.record(), finished),
        redirect_stdout=False,
    )
    display.start()
    try:
        yield
        finished = True
    finally:
        with contextlib.suppress(OSError):  # The terminal has closed.
            display.stop()


def _picture(record: Record, finished: bool) -> RenderableType:
    lines: list[RenderableType] = []
    width = max((len(step.name) for step in record.steps), default=0)
    for number, step in enumerate(record.steps, 1):
        state = "done" if finished else step.state
        time = "" if step.state == "waiting" else duration(step.seconds)
        title = f"{number}/{len(record.steps)} {step.name:<{width}}  {time}"
        lines.append(Text(title, _STYLES[state]))
        if state == "running" and record.stage is not None:
            lines += _stage(record.stage)
    if record.found_text and not finished:
        lines.append(Text(f"So far: {record.found_text}"))
    if record.queue and not finished:
        lines.append(Text(f"SLURM jobs: {queue_text(record.queue)}"))
    return Group(*lines)


def _stage(stage: StageRecord) -> list[RenderableType]:
    bar = Table.grid(padding=(0, 1))
    share = f"{int(100 * stage.share):>3}%"
    bar.add_row("   ", ProgressBar(1, stage.share, _BAR_COLUMNS), share, Text(stage.title))
    figures = stage.rows_text or stage.units_text, stage.rate_text, stage.time_text
    return [bar, Text("    " + ", ".join(filter(None, figures)))]
