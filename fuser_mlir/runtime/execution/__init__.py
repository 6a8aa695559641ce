"""Takes a call from its inputs to a plan, and runs that plan."""
