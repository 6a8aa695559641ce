"""`FusionDefinition`, and the functions that take one."""
