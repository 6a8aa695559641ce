"""Divides a fusion into segments that one scheduler each accepts."""
