"""A source that knows which model made its vectors, and from which records."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from daskdedup.ingest.source import Source

if TYPE_CHECKING:
    from daskdedup.embedding.stage import Job


@dataclass(frozen=True)
class Embedded(Source):
    """With a `job`, the vectors are yet to be made; without, they are in stores.

    `fault` names the first of a store's `invalid` rows.
    """

    model: str | None = None
    records: dict[str, Any] | None = None
    warnings: tuple[str, ...] = ()
    job: "Job | None" = None
    fault: str | None = None
    invalid: int = 0
