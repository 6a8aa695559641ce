"""Builds the allocations, launches and library calls that replace a segment's call."""
