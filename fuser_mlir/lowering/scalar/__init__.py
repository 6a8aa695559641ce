"""The scalar code of elementwise ops and of combiners."""
