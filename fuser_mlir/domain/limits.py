"""How large a fusion and its text may be. docs/limits.md states these for users."""

MAX_DENSE_ELEMENTS = 1 << 16
"""In all the `dense` attributes of a file, each of which may repeat one value many times."""
MAX_FACTORS = 256
"""In a product in the text of a symbolic integer."""
MAX_FILE_BYTES = 16 << 20
MAX_NESTING = 100
"""Of brackets in a file, and of divisions, minima and maxima in a symbolic integer."""
MAX_OPS = 50_000
MAX_RANK = 32
MAX_TERMS = 4096
"""In a symbolic integer, once it is multiplied out."""
MAX_EXPRESSION_CHARACTERS = 1 << 20
LONG_SIZE = 200
"""The characters from which the builder gives a size a name, so that later sizes stay short."""
