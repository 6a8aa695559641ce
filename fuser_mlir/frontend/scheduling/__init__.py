"""Offers nvFuser's modules `schedule` and `idm`. Each primitive edits the recorded IR at once."""
