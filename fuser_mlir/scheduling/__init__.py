"""Divides a fusion into segments, and chooses how each of them runs."""
