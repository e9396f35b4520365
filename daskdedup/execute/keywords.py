"""Keywords that several public functions share: where work runs, and names of columns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from daskdedup.arguments import require_known
from daskdedup.paths import Path

if TYPE_CHECKING:
    from distributed import Client

    from daskdedup.execute.clusters.choice import Where


class WorkerKeywords(TypedDict, total=False):
    """Which workers to use: all that copying records needs."""

    client: "Client | str | None"
    workers: int | None
    memory_limit: str | int | None
    slurm: Path | Mapping[str, Any] | None
    performance_report: Path | None


class WhereKeywords(WorkerKeywords, total=False):
    """The fields of `Where`, for signatures that must not wait for Dask's import."""

    device: str


def where_of(method: str, keywords: WhereKeywords) -> "Where":
    from daskdedup.execute.clusters.choice import Where

    require_known(method, keywords, WhereKeywords)
    return Where(**keywords)
