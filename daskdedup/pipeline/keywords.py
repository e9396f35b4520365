"""Keywords that several public functions share: where work runs, and names of columns."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from daskdedup.errors import InputError
from daskdedup.paths import Path

if TYPE_CHECKING:
    from distributed import Client

    from daskdedup.execute.cluster import Where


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


def require_known(method: str, keywords: Mapping[str, object], known: type) -> None:
    """Refuse a misspelt keyword as Python would, in the name of the method that was called."""
    if unknown := keywords.keys() - known.__annotations__.keys():
        raise TypeError(f"{method}() got an unexpected keyword argument {min(unknown)!r}")


def where_of(method: str, keywords: WhereKeywords) -> "Where":
    from daskdedup.execute.cluster import Where

    require_known(method, keywords, WhereKeywords)
    return Where(**keywords)


def listed(value: Any) -> list[Any]:
    """A keyword that takes one value or several, as a list. None gives an empty one."""
    if value is None:
        return []
    single = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return list(value) if isinstance(value, Iterable) and not single else [value]


def column_names(keyword: str, value: Any) -> list[str]:
    names = listed(value)
    if not all(isinstance(name, str) for name in names):
        raise InputError(
            f"{keyword} is {value!r:.80}: give the name of a column, or a list of names"
        )
    return names
