"""`jit`: a definition from a plain function of tensors."""
