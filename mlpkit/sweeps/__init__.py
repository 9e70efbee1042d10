"""From a command line to a run folder: trials, populations, jobs, records, tables.

Only `app`, `overrides`, `grid`, `repeat` and `sweeper` need Hydra. `driver.conduct` runs a sweep without it.
"""
