"""The `probe` search: it cuts the rows' codes in several ways, and rechecks what they nominate."""
