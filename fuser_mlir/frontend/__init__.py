"""The Python builder API, spelled as nvFuser spells it."""
