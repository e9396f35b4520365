"""Pack neighbouring clusters together, so that a row's visits fall in few buckets."""

import numpy as np

from daskdedup.kernels.arrays import Array

_POWER_STEPS = 8


def bisect(points: Array, weights: Array, buckets: int) -> list[Array]:
    """Divide points into at most `buckets` compact groups of about equal weight.

    Each cut is across the group's principal direction. A point heavier than a share of the
    whole tends to end up alone.
    """
    groups, pending = [], [(np.arange(len(points)), buckets)]
    while pending:
        members, count = pending.pop()
        if count <= 1 or len(members) <= 1:
            groups.append(np.sort(members))
            continue
        members = members[np.argsort(_along_spread(points[members]), kind="stable")]
        shares = count * np.cumsum(weights[members]) / weights[members].sum()
        cut = int(np.abs(shares[:-1] - count // 2).argmin())
        left = int(np.clip(round(shares[cut]), 1, count - 1))
        pending += [(members[cut + 1 :], count - left), (members[: cut + 1], left)]
    return groups


def _along_spread(points: Array) -> Array:
    centred = points - points.mean(axis=0)
    direction = centred[np.square(centred).sum(axis=1).argmax()]
    for _ in range(_POWER_STEPS):
        direction = (centred @ direction) @ centred
        direction /= max(float(np.linalg.norm(direction)), 1e-30)
    along: Array = centred @ direction
    return along
