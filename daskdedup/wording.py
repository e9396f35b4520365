"""Amounts as plans and summaries word them."""

NO_ROWS = "the input has no rows: check that these are the right files, and that they are whole"


def clusters_text(count: int) -> str:
    """A number of clusters, in words.

    >>> clusters_text(1), clusters_text(2000)
    ('1 cluster', '2,000 clusters')
    """
    return f"{count:,} cluster" + "s" * (count != 1)


def rows_text(count: int) -> str:
    """A number of rows, in words.

    >>> rows_text(1), rows_text(2000)
    ('1 row', '2,000 rows')
    """
    return f"{count:,} row" + "s" * (count != 1)
