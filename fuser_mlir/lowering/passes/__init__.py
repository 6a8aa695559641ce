"""These passes refine a kernel in the `loop` dialect."""
