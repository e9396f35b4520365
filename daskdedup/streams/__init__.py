"""Index streams."""
