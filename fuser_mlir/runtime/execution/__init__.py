"""The executors, which take a call from its inputs to a plan and run that plan."""
