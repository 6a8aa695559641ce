"""Several schedulers share these analyses and pieces of schedules."""
