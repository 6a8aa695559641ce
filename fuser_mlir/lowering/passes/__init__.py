"""The passes that refine a kernel in the `loop` dialect."""
