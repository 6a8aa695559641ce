"""A recorded fusion, and what derives from it alone."""
