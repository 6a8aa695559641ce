"""Manual scheduling from Python, with nvFuser's names. Each call edits the recorded IR at once."""
