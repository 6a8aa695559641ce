"""Emits the scalar code of elementwise ops and of combiners."""
