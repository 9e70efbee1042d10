"""TensorBoard runs and figures. docs/tensorboard.md says what they show."""
