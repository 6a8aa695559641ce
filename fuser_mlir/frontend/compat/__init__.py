"""nvFuser's older spellings and its quirks, translated into the builder's own calls."""
