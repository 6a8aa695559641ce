"""Represents compiled fusions as plain data, and caches them."""
