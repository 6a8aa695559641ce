"""Checks a call's arguments, picks their device, and adapts them to the backend."""
