"""Semantic deduplication on Dask, and index streams for distributed PyTorch training."""
