"""Immutable values and pure functions: symbolic integers, axes, domains and replay."""
