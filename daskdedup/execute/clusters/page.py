"""daskdedup's page on the dashboard. It runs on the scheduler, and needs no Bokeh."""

import contextlib
import secrets
from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from typing import Any

import jinja2
import msgspec
from distributed import Client, Scheduler, SchedulerPlugin
from tornado.web import RequestHandler

from daskdedup.execute.progress import Progress
from daskdedup.execute.progress.meter import every
from daskdedup.execute.progress.record import FINDINGS, Record, duration
from daskdedup.store.folder import size_text

_PATH = "daskdedup"
_SEND_SECONDS, _PATIENCE = 0.5, 2.0
_MOST_WORKERS = 200


class Board(SchedulerPlugin):
    """Holds one run's latest record on the scheduler, until the run or its client ends.

    It also corrects Dask's own progress bars. They count the tasks that the scheduler holds, and
    the driver gives it only a few at a time. So the stage's other units are added to the counts of
    its `TaskPrefix`, which are internal, and which the scheduler only displays.
    """

    def __init__(self, topic: str, client: str, folder: str, record: dict[str, Any]) -> None:
        self.name, self.client, self.folder = topic, client, folder
        self.record = msgspec.convert(record, Record)
        #: By the worker's address.
        self.devices: dict[str, str] = {}
        self._added: list[tuple[dict[Any, int], str, int]] = []

    async def start(self, scheduler: Scheduler) -> None:
        self._scheduler, application = scheduler, scheduler.http_application
        if not application.settings.get(_PATH):
            application.settings[_PATH] = True
            # A site's proxy may put a prefix before the dashboard's paths.
            application.add_handlers(".*", [(f"(?:/.*)?/{_PATH}", _Page, {"scheduler": scheduler})])

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != self.name:
            return
        if "device" in msg:
            self.devices[msg["worker"]] = msg["device"]
        elif "record" in msg:
            self.record = msgspec.convert(msg["record"], Record)
            self._correct_bars()
        elif "ended" in msg:
            self._leave()

    def transition(self, key: Any, *_: Any, **__: Any) -> None:
        if self._added:
            self._correct_bars()

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self.client:
            self._leave()

    def _leave(self) -> None:
        self._restore_bars()
        self._scheduler.remove_plugin(self.name)

    def _restore_bars(self) -> None:
        while self._added:
            states, state, count = self._added.pop()
            states[state] -= count

    def _correct_bars(self) -> None:
        self._restore_bars()
        stage = self.record.stage
        if stage and not stage.over and (prefix := self._scheduler.task_prefixes.get(stage.name)):
            states: dict[Any, int] = prefix.states
            ended = sum(states[state] for state in ("memory", "released", "erred"))
            held = sum(states.values()) - states["forgotten"]
            done = max(0, stage.units_done - ended)
            for state, count in ("memory", done), ("queued", max(0, stage.units - held - done)):
                states[state] += count
                self._added.append((states, state, count))


class _Page(RequestHandler):
    def initialize(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler

    def get(self) -> None:
        runs = [one for one in self._scheduler.plugins.values() if isinstance(one, Board)]
        workers, nonce = list(self._scheduler.workers.values()), secrets.token_hex(16)
        own = f"'nonce-{nonce}'"
        policy = f"default-src 'none'; connect-src 'self'; script-src {own}; style-src {own}"
        self.set_header("Content-Security-Policy", policy)
        self.set_header("Cache-Control", "no-store")
        page = _template().render(
            runs=runs,
            workers=workers,
            most=_MOST_WORKERS,
            devices={address: name for run in runs for address, name in run.devices.items()},
            nonce=nonce,
        )
        self.write(page)


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters.update(duration=duration, size=size_text, number="{:,}".format)
    text = files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(text, {"findings": FINDINGS})


@contextlib.contextmanager
def serving(client: Client, dashboard: str, progress: Progress) -> Iterator[None]:
    """Keep the run on the page beside the `dashboard`'s status page, and print its address."""

    def send(**message: Any) -> None:
        # A lost scheduler has its own error on the way, and must not hold up the end of the run.
        with contextlib.suppress(Exception):
            if client.status == "running" and client.scheduler is not None:
                event = {"topic": progress.topic, "msg": message}
                client.sync(client.scheduler.log_event, **event, callback_timeout=_PATIENCE)

    def record() -> dict[str, Any]:
        plain: dict[str, Any] = msgspec.to_builtins(progress.record())
        return plain

    # A file name may hold bytes that are no text.
    name = progress.place.encode(errors="replace").decode()
    try:
        client.register_plugin(Board(progress.topic, client.id, name, record()))
    except Exception:  # Someone else's scheduler may refuse plugins. The run needs no page.
        taken = False
    else:
        taken = True
    if not taken:
        yield
        return
    if dashboard:
        progress.page = f"{dashboard.rpartition('/')[0]}/{_PATH}"
        progress.say(f"Progress: {progress.page}")
    try:
        with every(_SEND_SECONDS, lambda: send(record=record())):
            yield
    finally:
        send(ended=True)
