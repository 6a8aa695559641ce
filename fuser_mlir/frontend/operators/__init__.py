"""What Python's operators and subscripts mean on scalars and tensors."""
