"""Placing each row in a cluster, and in the order of priority."""
