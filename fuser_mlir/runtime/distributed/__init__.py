"""Connects the processes of a multi-device job, and runs its collectives."""
