"""mlpkit beside its peers. Run each from a checkout: `python -m benchmarks.NAME --help`."""
