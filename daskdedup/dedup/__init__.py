"""The deduplication algorithm. `stages.deduplicate` lists its stages in order."""
