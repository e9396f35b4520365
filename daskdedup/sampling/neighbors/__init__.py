"""Plans of batches of similar rows."""
