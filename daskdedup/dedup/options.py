"""The options of a deduplication, checked once."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from daskdedup.arguments import require_choice, require_share, require_whole
from daskdedup.errors import InputError
from daskdedup.results.selected import Size

PRIORITIES = ("hard", "easy", "random", "first")
RULES = ("earlier", "greedy")
DEFAULT_EPS = 0.05
SEARCHES = ("auto", "exact", "probe", "cluster")


class SortKey(NamedTuple):
    column: str
    descending: bool


@dataclass(frozen=True, eq=False)
class Options:
    """How to deduplicate. `Pipeline.dedup` explains each option."""

    eps: float = DEFAULT_EPS
    keep: str = "hard"
    within: str | None = None
    seed: int = 0
    search: str = "auto"
    recall: float = 0.99
    clusters: int | None = None
    #: An array, or the absolute path of a .npy file.
    centroids: Any = None
    rule: str = "earlier"
    #: Overrides `eps`.
    size: Size | None = None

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
    def side_files(self) -> tuple[str, ...]:
        return (self.centroids,) if isinstance(self.centroids, str) else ()

    @property
    def columns(self) -> list[str]:
        """The metadata columns that the options name."""
        label = [] if self.within is None else [self.within]
        return label + [key.column for key in sort_keys(self.keep)]


def require_search(search: str | None, kind: str) -> None:
    """Refuse a search that vectors of that kind do not have."""
    if (search, kind) == ("cluster", "signs"):
        raise InputError(
            'search is "cluster", and MinHash vectors form no clusters: choose auto, exact or probe'
        )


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
