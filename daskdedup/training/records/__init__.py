"""A run's own records, read by row number."""
