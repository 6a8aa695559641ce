"""The automatic schedulers, one to a file."""
