"""Makes a traced function an op of torch or of JAX. Neither is imported before the caller has."""
