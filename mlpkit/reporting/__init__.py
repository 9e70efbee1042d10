"""TensorBoard runs, figures and report.html. docs/tensorboard.md and docs/report.md say what they show."""
