"""What samplers compute ahead and store: weight tables and neighbour plans."""
