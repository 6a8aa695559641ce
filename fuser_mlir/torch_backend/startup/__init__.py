"""Shortens the start of a process: by compiling early, or by bringing plans from another one."""
