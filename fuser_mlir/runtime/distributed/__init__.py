"""A job of several processes, and its collectives."""
