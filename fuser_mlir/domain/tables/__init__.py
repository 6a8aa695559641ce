"""Lists element types, elementwise ops and combiners, as plain data."""
