"""These limits bound a fusion and its text. docs/limits.md states them for users."""

MAX_DENSE_ELEMENTS = 1 << 16
"""This bounds all the `dense` attributes of a file, each of which may repeat a value many times."""
MAX_FACTORS = 256
"""This bounds a product in the text of a symbolic integer."""
MAX_FILE_BYTES = 16 << 20
MAX_NESTING = 100
"""This bounds brackets in a file, and divisions, minima and maxima in a symbolic integer."""
MAX_OPS = 50_000
MAX_RANK = 32
MAX_TERMS = 4096
"""This bounds a symbolic integer, once it is multiplied out."""
MAX_EXPRESSION_CHARACTERS = 1 << 20
LONG_SIZE = 200
"""From this many characters on, the builder names a size, so that later sizes stay short."""
