"""Random fusions, schedules and programs. Each runs alone at length, and briefly as a test."""
