"""Turns the scheduled stages of one launch into a loop nest."""
