"""The verbs of a pipeline. Each holds its own value, check, estimate and effect."""
