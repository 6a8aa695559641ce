"""Runs and validates a fusion that has a device mesh."""
