"""The schedulers of matrix products share these analyses and pieces of schedules."""
