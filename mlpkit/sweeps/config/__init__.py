"""From overrides to trials, each with a checked and settled config. Nothing here imports torch."""
