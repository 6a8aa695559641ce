"""The description of the GPU that a fusion is compiled for."""
