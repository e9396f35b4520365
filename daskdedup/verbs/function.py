"""What the verbs that call a function of the user's have in common."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from daskdedup.errors import InputError
from daskdedup.execute.stage import Runner, Stage
from daskdedup.verbs.base import Underway, Verb


@dataclass(frozen=True)
class FunctionVerb(Verb):
    """A function, with the user's word for its `version`. The verb is named by its class."""

    function: Callable[[Any], Any]
    version: str | None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"{self.function!r} is not a function")

    def __str__(self) -> str:
        return f"{self._name}({getattr(self.function, '__name__', '...')})"

    @property
    def _name(self) -> str:
        return type(self).__name__.lower()

    def stage(self, run: Underway, *key: Any) -> Stage:
        """The stage of a function that is given the rows' columns."""
        table = run.source.table
        seen = table and table.identity, run.ids.key, run.keep_invalid
        return run.runner.stage(self._name, run.dataset.key, self.key(run.runner), seen, *key)

    def key(self, runner: Runner) -> str:
        """What stands for the function in a stage's key. Without a version it is new every time.

        Two steps may share a version and, if the first changes nothing, their input too.
        """
        if self.version is None:
            return uuid.uuid4().hex
        earlier = sum(stage["name"] == self._name for stage in runner.stages.values())
        return f"{earlier} {getattr(self.function, '__qualname__', '')} {self.version}"
