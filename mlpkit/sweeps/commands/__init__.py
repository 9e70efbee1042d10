"""`mlpkit train`, `rerun` and `diagnose`."""
