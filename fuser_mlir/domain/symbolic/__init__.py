"""Defines symbolic integers, conditions on them, and what can be proved about both."""
