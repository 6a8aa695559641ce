"""The handles that a script holds on scalars, tensors and axes."""
