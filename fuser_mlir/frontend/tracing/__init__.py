"""`jit` builds a definition by tracing a plain function of tensors."""
