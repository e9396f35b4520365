"""A selection, written out as decisions or as the original records."""
