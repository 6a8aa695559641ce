"""Runs compiled fusions on a GPU or on the simulator, and checks their results."""
