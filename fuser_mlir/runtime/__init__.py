"""Running compiled fusions on a GPU or on the simulator, and checking their results."""
