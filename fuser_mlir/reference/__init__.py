"""Evaluates an unscheduled fusion with NumPy. It shares no code with the lowering."""
