"""Getting an input's vectors, ids and columns into the run folder."""
