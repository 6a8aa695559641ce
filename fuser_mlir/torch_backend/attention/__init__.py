"""Keeps attention, and any other chain of products, in one fusion for each pass."""
