"""Reads and makes the arrays of each library."""
