"""Embedding images and clips."""
