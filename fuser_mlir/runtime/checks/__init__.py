"""Checks a run: its results against reference values, and its indices against their bounds."""
