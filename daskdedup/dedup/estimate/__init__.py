"""What stages cost in time and memory, worked out from shapes alone."""
