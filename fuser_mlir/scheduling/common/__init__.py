"""The analyses and the pieces of schedules that several schedulers use."""
