"""Compiled fusions as plain data, and their caches."""
