"""Rewrites of the `fuser` dialect."""
