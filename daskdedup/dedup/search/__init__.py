"""Comparing rows, and keeping each row's best match."""
