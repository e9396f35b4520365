"""What a split is asked for, checked once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from daskdedup.arguments import require_choice, require_share, require_whole
from daskdedup.errors import InputError
from daskdedup.results.result import Result

SEARCHES = ("auto", "exact", "probe")
_MOST_PARTS = 100


@dataclass(frozen=True)
class SplitOptions:
    """How to split. `Run.split` explains each option."""

    #: Parts are numbered in this order: the largest first, and equal ones by name.
    shares: dict[str, float]
    eps: float
    seed: int
    duplicates: bool
    search: str


def split_options(
    result: Result, sizes: Any, eps: Any, seed: Any, duplicates: Any, search: Any
) -> SplitOptions:
    if result.manifest.kind == "none":
        raise InputError(
            f"the run in {result.root.path} has no vectors by which to tell duplicates: "
            "add an embed step"
        )
    return SplitOptions(
        _shares(sizes),
        _own_eps(result) if eps is None else require_share("eps", eps),
        require_whole("seed", seed, 0),
        # Steps after the last dedup, such as a filter, never saw its duplicates.
        bool(duplicates) and result.manifest.ends_with_dedup,
        require_choice("search", search, SEARCHES),
    )


def _shares(sizes: Any) -> dict[str, float]:
    named = isinstance(sizes, Mapping) and all(isinstance(name, str) and name for name in sizes)
    if not named or not 1 <= len(sizes) <= _MOST_PARTS:
        raise InputError(
            f"sizes is {sizes!r:.80}: give 1 to {_MOST_PARTS} names, each with its share, "
            'such as {"train": 0.9, "validation": 0.1}'
        )
    shares = {str(n): require_share(f'the share of "{n}"', share) for n, share in sizes.items()}
    if not shares[least := min(shares, key=shares.__getitem__)]:
        raise InputError(f'the share of "{least}" is 0: give it more, or leave it out')
    if abs((total := math.fsum(shares.values())) - 1) > 1e-6:
        raise InputError(f"the shares add up to {total:.7g}: make them add up to 1")
    return dict(sorted(shares.items(), key=lambda item: (-item[1], item[0])))


def _own_eps(result: Result) -> float:
    manifest, dedup = result.manifest, result.dedup
    if dedup is None or (dedup.arrays and _is_later(result, manifest.vectors.path)):
        raise InputError(
            f"the run in {result.root.path} has not deduplicated its last vectors, so it has no "
            "eps of its own: give eps (--eps)"
        )
    return dedup.own_eps


def _is_later(result: Result, path: str) -> bool:
    """Whether an array was made after the scores of the last dedup."""
    assert result.dedup is not None
    stages = [stage.path for stage in result.manifest.stages]
    own, scores = (one.rpartition("/")[0] for one in (path, result.dedup.arrays["score"].path))
    return stages.index(own) > stages.index(scores)
