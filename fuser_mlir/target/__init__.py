"""Describes the GPU that a fusion is compiled for."""
