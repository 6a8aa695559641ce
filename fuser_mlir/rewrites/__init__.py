"""These passes and primitives rewrite the `fuser` dialect."""
