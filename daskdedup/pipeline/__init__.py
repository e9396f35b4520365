"""The chain of verbs, runs and selections."""
