"""Lowers the `loop` ops that combine values across threads."""
