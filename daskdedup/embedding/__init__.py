"""Turning texts and images into vectors, in a run or in a store."""
