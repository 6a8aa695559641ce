"""Element types, elementwise ops and combiners, as plain data."""
