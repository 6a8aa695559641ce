"""Defines the xDSL dialects, and reads and writes them as text."""
