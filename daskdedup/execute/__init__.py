"""Clusters, and running units on them with retries and progress."""
