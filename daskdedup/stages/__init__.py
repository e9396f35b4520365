"""One module a stage: plan the units, do one unit."""
