"""Models symbolic integers, axes, domains and replay as immutable values and pure functions."""
