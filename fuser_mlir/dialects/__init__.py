"""The xDSL dialects, and reading and writing them as text."""
