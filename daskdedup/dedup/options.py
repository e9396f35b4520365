"""The options of a deduplication, checked once."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from daskdedup.arguments import require_choice, require_share, require_whole
from daskdedup.errors import InputError

PRIORITIES = ("hard", "easy", "random", "first")
RULES = ("earlier", "greedy")
PRUNINGS = ("prototypes", "outliers", "even")
DEFAULT_EPS = 0.05
SEARCHES = ("auto", "exact", "probe", "cluster")


class SortKey(NamedTuple):
    column: str
    descending: bool


@dataclass(frozen=True, eq=False)
class Options:
    """`centroids` is an array, or the absolute path of a .npy file. A `size` overrides `eps`."""

    eps: float = DEFAULT_EPS
    keep: str = "hard"
    within: str | None = None
    seed: int = 0
    search: str = "auto"
    recall: float = 0.99
    clusters: int | None = None
    centroids: Any = None
    rule: str = "earlier"
    size: "Size | None" = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "eps", require_share("eps", self.eps))
        object.__setattr__(self, "recall", require_share("recall", self.recall))
        object.__setattr__(self, "seed", require_whole("seed", self.seed, 0))
        require_choice("search", self.search, SEARCHES)
        require_choice("rule", self.rule, RULES)
        sort_keys(self.keep)
        if self.size is not None and self.rule == "greedy":
            raise InputError(
                f"the greedy rule cannot meet {self.size}, since its survivors change with eps: "
                'give an eps, or use the rule "earlier"'
            )
        if self.recall == 0:
            raise InputError("recall is 0: give a share above 0, such as 0.99")
        if self.within is not None and not isinstance(self.within, str):
            raise InputError(f"within is {self.within!r}: give the name of a column")
        if self.clusters is not None:
            if self.centroids is not None:
                raise InputError("give clusters or centroids, not both")
            object.__setattr__(self, "clusters", require_whole("clusters", self.clusters, 1))

    @property
    def columns(self) -> list[str]:
        """The metadata columns that the options name."""
        label = [] if self.within is None else [self.within]
        return label + [key.column for key in sort_keys(self.keep)]


@dataclass(frozen=True)
class Size:
    """How much of the whole input to keep: a `count` or a `fraction`, never both."""

    count: int | None
    fraction: float | None

    def __str__(self) -> str:
        return f"count={self.count}" if self.fraction is None else f"fraction={self.fraction}"

    def of(self, rows: int) -> int:
        """A fraction is rounded to the nearest row."""
        return (self.count or 0) if self.fraction is None else round(self.fraction * rows)


@dataclass(frozen=True, eq=False)
class Pruning:
    """Of `clustering`, only the seed and the clusters or centroids count."""

    keep_fraction: float
    method: str
    clustering: Options

    def __post_init__(self) -> None:
        share = require_share("keep_fraction", self.keep_fraction)
        object.__setattr__(self, "keep_fraction", share)
        require_choice("method", self.method, PRUNINGS)


def choose_size(eps: Any, count: Any, fraction: Any) -> Size | None:
    """The size asked for, if any. At most one of the three may be given."""
    values = {"eps": eps, "count": count, "fraction": fraction}
    if len(given := [name for name, value in values.items() if value is not None]) > 1:
        raise InputError(f"give one of eps, count and fraction, not {' and '.join(given)}")
    if count is not None:
        return Size(require_whole("count", count, 0), None)
    return None if fraction is None else Size(None, require_share("fraction", fraction))


def sort_keys(keep: str) -> list[SortKey]:
    """The columns of a priority; none for the built-in ones.

    >>> sort_keys("quality:desc, date")
    [SortKey(column='quality', descending=True), SortKey(column='date', descending=False)]
    """
    if keep in PRIORITIES:
        return []
    keys = []
    for term in keep.split(",") if isinstance(keep, str) else [""]:
        column, direction = term.rsplit(":", 1) if ":" in term else (term, "asc")
        direction = direction.strip().lower()
        if not column.strip() or direction not in ("asc", "desc"):
            raise InputError(
                f"keep is {keep!r}: choose from {', '.join(PRIORITIES)}, "
                'or give columns such as "quality:desc,date:asc"'
            )
        keys.append(SortKey(column.strip(), direction == "desc"))
    return keys
