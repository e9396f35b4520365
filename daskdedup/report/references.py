"""What the rows of a reference look like."""

from collections.abc import Collection, Sequence
from typing import Any

from daskdedup.report.items import Item


def reference_items(
    reference: dict[str, Any], rows: Collection[int], show: Sequence[str]
) -> dict[int, Item]:
    return {row: Item(row) for row in rows}
